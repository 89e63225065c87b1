package ration_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

// These tests use sockets, which do not work in virtual time. None of them sleeps.

type served struct {
	*httptest.Server
	t           *testing.T
	limiter     *ration.Limiter
	transport   *ration.Transport
	connections atomic.Int64
}

func serve(t *testing.T, http2 bool, handler http.HandlerFunc) *served {
	s := &served{Server: httptest.NewUnstartedServer(handler), t: t, limiter: ration.NewLimiter(1)}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	if s.EnableHTTP2 = http2; http2 {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	s.transport = &ration.Transport{Base: s.Client().Transport, Limiter: s.limiter, Retry: ration.RetryPolicy{Backoff: ration.Fixed(0), Timeout: time.Minute}}
	return s
}

func (s *served) send(method, path string, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+path, body)
	require.NoError(s.t, err)
	return (&http.Client{Transport: s.transport, Timeout: time.Minute}).Do(req)
}

func (s *served) must(method, path string, body io.Reader) *http.Response {
	resp, err := s.send(method, path, body)
	require.NoError(s.t, err)
	return resp
}

func readAll(t *testing.T, r io.Reader) string {
	all, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(all)
}

func eachProtocol(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}

func TestServerRetriesAndRedirectsOnOneSlotAndOneConnection(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		var requests atomic.Int64
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request) {
			switch requests.Add(1) {
			case 1:
				http.Error(w, strings.Repeat("slow down ", 1000), http.StatusTooManyRequests)
			case 2:
				http.Redirect(w, r, "/moved", http.StatusTemporaryRedirect)
			default:
				w.Header().Set("Trailer", "Checksum")
				fmt.Fprint(w, r.ProtoMajor == 2, r.URL.Path, readAll(t, r.Body))
				w.Header().Set("Checksum", "abc")
			}
		})
		resp := s.must("POST", "/", strings.NewReader(" data"))
		assert.Equal(t, fmt.Sprint(http2, "/moved data"), readAll(t, resp.Body))
		assert.Equal(t, "abc", resp.Trailer.Get("Checksum"))
		assert.Zero(t, s.limiter.Stats().Running)
		assert.EqualValues(t, 1, s.connections.Load())
	})
}

func TestServerEmptyBodiesNeedNoClose(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(map[string]int{"/empty": 200, "/head": 200, "/204": 204, "/304": 304}[r.URL.Path])
			if r.Method == "HEAD" {
				fmt.Fprint(w, "not sent")
			}
		})
		for path, method := range map[string]string{"/empty": "GET", "/head": "HEAD", "/204": "GET", "/304": "GET"} {
			resp := s.must(method, path, nil)
			assert.Zero(t, s.limiter.Stats().Running, path)
			assert.Empty(t, readAll(t, resp.Body))
		}
	})
}

func TestServerDroppedConnection(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		for method, want := range map[string]int64{"PUT": 6, "POST": 1} {
			var requests atomic.Int64
			s := serve(t, http2, func(http.ResponseWriter, *http.Request) { requests.Add(1); panic(http.ErrAbortHandler) })
			assert.Error(t, errOf(s.send(method, "/", strings.NewReader("data"))))
			assert.Equal(t, want, requests.Load(), method)
			assert.Zero(t, s.limiter.Stats().Running)
		}
	})
}

type zeros struct{ read atomic.Int64 }

func (z *zeros) Read(p []byte) (int, error) { z.read.Add(int64(len(p))); return len(p), nil }

func TestServerUploadIsNotBuffered(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		var requests atomic.Int64
		s := serve(t, http2, func(w http.ResponseWriter, _ *http.Request) { requests.Add(1); w.WriteHeader(503) })
		var upload zeros
		if resp, err := s.send("PUT", "/", io.LimitReader(&upload, 1<<30)); err == nil { // HTTP/1 may see the reset first
			assert.Equal(t, 503, resp.StatusCode)
		}
		assert.EqualValues(t, 1, requests.Load())
		assert.Less(t, upload.read.Load(), int64(1<<28))
	})
}

func TestServerCancellationMatchesContextAndCause(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		ctx, cancel := context.WithCancelCause(t.Context())
		s := serve(t, http2, func(_ http.ResponseWriter, r *http.Request) { cancel(errOther); <-r.Context().Done() })
		req, err := http.NewRequestWithContext(ctx, "GET", s.URL, nil)
		require.NoError(t, err)
		_, err = s.transport.RoundTrip(req)
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, errOther)
	})
}

func TestServerConfigurationErrorsAreNotRetried(t *testing.T) {
	plain, secure := serve(t, false, http.NotFound), serve(t, true, http.NotFound)
	client := &http.Client{Transport: &ration.Transport{Retry: ration.RetryPolicy{OnRetry: func(_ int, err error, _ time.Duration) { t.Error("retried", err) }}}}
	assert.ErrorIs(t, errOf(client.Get(strings.Replace(plain.URL, "http:", "https:", 1))), http.ErrSchemeMismatch)
	var certificate *tls.CertificateVerificationError
	assert.ErrorAs(t, errOf(client.Get(secure.URL)), &certificate)
}

func TestServerDefaultBaseKeepsItsConnections(t *testing.T) {
	var wave sync.WaitGroup
	s := serve(t, false, func(w http.ResponseWriter, _ *http.Request) { wave.Done(); wave.Wait(); fmt.Fprint(w, "ok") })
	client := &http.Client{Transport: &ration.Transport{}}
	sendWave := func() {
		wave.Add(16)
		require.NoError(t, errOf(ration.Map(t.Context(), upTo(16), 16, valued(func(context.Context, int) error {
			resp, err := client.Get(s.URL)
			if err != nil {
				return err
			}
			return errOf(io.ReadAll(resp.Body))
		}))))
	}
	for range 5 {
		sendWave()
	}
	assert.EqualValues(t, 16, s.connections.Load())
	client.CloseIdleConnections()
	sendWave()
	assert.EqualValues(t, 32, s.connections.Load())
	client.CloseIdleConnections()
}

// directAndProxied runs a test against s, and again through a ReverseProxy that uses s's transport.
func directAndProxied(t *testing.T, s *served, test func(t *testing.T, address string, via http.RoundTripper)) {
	target, err := url.Parse(s.URL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = s.transport
	front := httptest.NewServer(proxy)
	defer front.Close()
	for name, route := range map[string]func(*testing.T){
		"direct":  func(t *testing.T) { test(t, s.URL, s.transport) },
		"proxied": func(t *testing.T) { test(t, front.URL, front.Client().Transport) },
	} {
		t.Run(name, route)
		require.NoError(t, do(patient(t), s.limiter, succeed), "the slot comes back")
	}
}

func TestServerStreaming(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		more := make(chan struct{})
		s := serve(t, http2, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintln(w, "first")
			w.(http.Flusher).Flush()
			<-more
			fmt.Fprintln(w, "last")
		})
		directAndProxied(t, s, func(t *testing.T, address string, via http.RoundTripper) {
			resp, err := (&http.Client{Transport: via}).Get(address)
			require.NoError(t, err)
			lines := bufio.NewReader(resp.Body)
			first, _ := lines.ReadString('\n')
			assert.Equal(t, "first\n", first)
			assert.Equal(t, 1, s.limiter.Stats().Running)
			more <- struct{}{}
			assert.Equal(t, "last\n", readAll(t, lines))
		})
	})
}

func TestServerUpgrade(t *testing.T) {
	s := serve(t, false, func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		require.NoError(t, err)
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: shout\r\n\r\n")
		fmt.Fprint(conn, strings.ToUpper(readAll(t, buffered)))
	})
	directAndProxied(t, s, func(t *testing.T, address string, via http.RoundTripper) {
		req, err := http.NewRequestWithContext(t.Context(), "GET", address, nil)
		require.NoError(t, err)
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"shout"}}
		resp, err := via.RoundTrip(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, 1, s.limiter.Stats().Running)
		fmt.Fprint(resp.Body.(io.Writer), "hello")
		require.NoError(t, resp.Body.(interface{ CloseWrite() error }).CloseWrite())
		assert.Equal(t, "HELLO", readAll(t, resp.Body))
	})
}
