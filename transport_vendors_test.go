package ration_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

// answering sends one request through tr to a service that always gives one answer. It returns when each attempt came.
func answering(t *testing.T, tr *ration.Transport, method string, status int, body string, headers ...string) []time.Duration {
	var starts journal[time.Duration]
	note := timing(&starts)
	tr.Retry = ration.RetryPolicy{Attempts: 2, Backoff: ration.Fixed(0)}
	tr.Base = base(func(req *http.Request) (*http.Response, error) {
		return reply(status, io.NopCloser(iotest.HalfReader(strings.NewReader(body))), headers...), note(req.Context())
	})
	resp, err := tr.RoundTrip(request(t.Context(), method, strings.NewReader("data")))
	require.NoError(t, err)
	assert.Equal(t, body, readAll(t, resp.Body))
	return starts.all()
}

func TestVendorsErrors(t *testing.T) {
	const once = -1
	for _, c := range []struct {
		method       string
		status       int
		header, body string
		retryAfter   time.Duration
	}{
		{"POST", 429, "", `{"error": {"type": "insufficient_quota"}}` + strings.Repeat(" ", 100_000), once},
		{"POST", 429, "x-should-retry: false", "", once},
		{"GET", 500, "Stripe-Should-Retry: false", "", once},
		{"POST", 409, "x-should-retry: true", "", 0},
		{"POST", 500, "X-Should-Retry: True", "", 0},
		{"POST", 529, "", "", 0},
		{"GET", 520, "", "", 0}, {"GET", 524, "", "", 0}, {"POST", 522, "", "", once}, {"GET", 525, "", "", once},
		{"GET", 429, "", `{"message": "You have exceeded a secondary rate limit."}`, time.Minute},
		{"POST", 403, "Retry-After: 5", `{"message": "You have exceeded a secondary rate limit."}`, 5 * time.Second},
		{"POST", 403, "", `{"error": {"errors": [{"reason": "userRateLimitExceeded"}]}}`, 0},
		{"GET", 403, "", `{"error": {"errors": [{"reason": "forbidden"}]}}`, once},
		{"POST", 400, "", `{"__type": "ThrottlingException"}`, 0},
		{"POST", 400, "x-amzn-ErrorType: ThrottlingException:http://internal", "", 0},
		{"POST", 503, "X-Amz-Retry-After: 1500", `<Error><Code>SlowDown</Code></Error>`, 1500 * ms},
		{"GET", 404, "", `no page is called ThrottlingException`, once},
		{"GET", 500, "Retry-After: 2\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 60", "", 2 * time.Second},
	} {
		bubble(t, fmt.Sprintf("%s %d %s %.40s", c.method, c.status, c.header, c.body), func(t *testing.T) {
			starts := answering(t, &ration.Transport{}, c.method, c.status, c.body, strings.Split(c.header, "\n")...)
			if c.retryAfter == once {
				assert.Len(t, starts, 1)
				return
			}
			require.Len(t, starts, 2)
			assert.InDelta(t, c.retryAfter*21/20, starts[1], float64(c.retryAfter/20))
		})
	}
}

func TestClassifyReplacesTheVerdict(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	for name, c := range map[string]struct {
		status   int
		verdict  func(ours error) error
		attempts int
		wait     time.Duration
	}{
		"agreeing":  {429, func(ours error) error { return ours }, 2, 0},
		"nil":       {429, func(error) error { return nil }, 1, 0},
		"permanent": {429, ration.Permanent, 1, 0},
		"failure":   {404, func(error) error { return errBoom }, 2, 0},
		"throttled": {200, func(error) error { return ration.Throttled(nil, time.Minute) }, 2, time.Minute},
	} {
		bubble(t, name, func(t *testing.T) {
			starts := answering(t, &ration.Transport{Classify: func(resp *http.Response, verdict error) error {
				defer resp.Body.Close()
				assert.Len(t, readAll(t, resp.Body), map[bool]int{true: 64 << 10}[c.status >= 400])
				_, isStatus := errors.AsType[*ration.StatusError](verdict)
				assert.Equal(t, c.status == 429, isStatus)
				return c.verdict(verdict)
			}}, "POST", c.status, long)
			assert.Len(t, starts, c.attempts)
			assert.InDelta(t, c.wait, starts[len(starts)-1], float64(c.wait/10))
		})
	}
}

func TestAnErrorWhoseBodyStallsIsStillReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, server := io.Pipe()
		go func() {
			fmt.Fprint(server, "the start, ")
			time.Sleep(time.Hour)
			fmt.Fprint(server, "and the end")
			server.Close()
		}()
		start := time.Now()
		resp, err := (&ration.Transport{Base: base(func(*http.Request) (*http.Response, error) { return reply(400, body), nil })}).RoundTrip(item(t.Context(), 1))
		require.NoError(t, err)
		assert.Less(t, time.Since(start), time.Second)
		assert.Equal(t, "the start, and the end", readAll(t, resp.Body))
	})
}

func TestAPostThatWasNeverWrittenIsRetried(t *testing.T) {
	for name, c := range map[string]struct {
		progress func(*httptrace.ClientTrace)
		attempts int
	}{
		"unwritten": {func(trace *httptrace.ClientTrace) { trace.GetConn("") }, 2},
		"written":   {func(trace *httptrace.ClientTrace) { trace.GetConn(""); trace.WroteHeaders() }, 1},
		"unknown":   {func(*httptrace.ClientTrace) {}, 1},
	} {
		bubble(t, name, func(t *testing.T) {
			attempts := 0
			tr := &ration.Transport{Retry: ration.RetryPolicy{Attempts: 2}, Base: base(func(req *http.Request) (*http.Response, error) {
				attempts++
				c.progress(httptrace.ContextClientTrace(req.Context()))
				return nil, io.EOF
			})}
			assert.ErrorIs(t, errOf(tr.RoundTrip(request(t.Context(), "POST", strings.NewReader("data")))), io.EOF)
			assert.Equal(t, c.attempts, attempts)
		})
	}
}

func TestACachedResponseStatesNoQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, pause := waitsAfter(t, 200, "Age: 3600\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 60", 0)
		assert.Zero(t, pause)
	})
}

func TestServerUndeclaredTrailersAfterAnEmptyBodyAreKept(t *testing.T) {
	s := serve(t, true, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "0")
		w.(http.Flusher).Flush()
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "5")
	})
	resp := s.must("GET", "/", nil)
	assert.Empty(t, readAll(t, resp.Body))
	assert.Equal(t, "5", resp.Trailer.Get("Grpc-Status"))
}

func TestServerARedirectThatBaseFollowedKeepsItsURL(t *testing.T) {
	s := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/old" {
			http.Redirect(w, r, "/new", http.StatusFound)
		}
	})
	req, err := http.NewRequestWithContext(t.Context(), "GET", s.URL+"/old", nil)
	require.NoError(t, err)
	resp, err := (&ration.Transport{Base: base(s.Client().Do)}).RoundTrip(req)
	require.NoError(t, err)
	assert.Equal(t, "/new", resp.Request.URL.Path)
}
