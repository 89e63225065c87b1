package integration

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

// dummySecret stands for every credential. No client reads one from the environment.
const dummySecret = "dummy"

// A server counts the requests that reach it.
type server struct {
	url      string
	requests atomic.Int64
}

func serve(t *testing.T, handler http.HandlerFunc) *server {
	s := new(server)
	loopback := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		handler(w, r)
	}))
	t.Cleanup(loopback.Close)
	s.url = loopback.URL
	return s
}

func reply(status int, contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		io.WriteString(w, body)
	}
}

func replyJSON(status int, body string) http.HandlerFunc {
	return reply(status, "application/json", body)
}

func withHeader(name, value string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(name, value)
		next(w, r)
	}
}

// refuseFirst gives the first n requests to refuse, and the rest to accept.
func refuseFirst(n int64, refuse, accept http.HandlerFunc) http.HandlerFunc {
	var seen atomic.Int64
	return func(w http.ResponseWriter, r *http.Request) {
		if seen.Add(1) <= n {
			refuse(w, r)
		} else {
			accept(w, r)
		}
	}
}

// roundUp is for the vendors that state times in whole seconds.
func roundUp(t time.Time) time.Time {
	return t.Add(time.Second - 1).Truncate(time.Second)
}
