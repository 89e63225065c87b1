package ration_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

type base func(*http.Request) (*http.Response, error)

func (f base) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A countedBody notes how often it is closed.
type countedBody struct {
	io.Reader
	closes atomic.Int32
}

func (b *countedBody) Close() error {
	b.closes.Add(1)
	if closer, ok := b.Reader.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

func text(s string) *countedBody { return &countedBody{Reader: strings.NewReader(s)} }

// reply takes header lines as "Name: value".
func reply(status int, body io.ReadCloser, lines ...string) *http.Response {
	resp := &http.Response{StatusCode: status, Body: body, Header: http.Header{}}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		resp.Header.Add(name, strings.TrimSpace(value))
	}
	return resp
}

func request(ctx context.Context, method string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, "http://api.test/items", body)
	if err != nil {
		panic(err)
	}
	return req
}

// viaTransport runs fn as the Base of a request, so that a Transport can be tested like the other doors.
func viaTransport(ctx context.Context, l *ration.Limiter, p ration.RetryPolicy, fn work) error {
	tr := &ration.Transport{Limiter: l, Retry: p, Base: base(func(req *http.Request) (*http.Response, error) {
		return reply(http.StatusOK, nil), fn(req.Context())
	})}
	return errOf(tr.RoundTrip(request(ctx, http.MethodGet, nil)))
}

func TestTransportRetryRules(t *testing.T) {
	var (
		refused = &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
		reset   = &net.OpError{Op: "read", Err: os.NewSyscallError("read", syscall.ECONNRESET)}
	)
	const never, ifIdempotent, ifReplayable = 0, 1, 2
	for _, c := range []struct {
		status int
		header string
		err    error
		when   int
	}{
		{status: 200}, {status: 400}, {status: 403}, {status: 404}, {status: 501},
		{status: 403, header: "X-RateLimit-Remaining: 5"},
		{status: 403, header: "X-RateLimit-Remaining: 0", when: ifIdempotent},
		{status: 403, header: "Retry-After: 1", when: ifIdempotent},
		{status: 408, when: ifIdempotent}, {status: 500, when: ifIdempotent}, {status: 502, when: ifIdempotent},
		{status: 503, when: ifIdempotent}, {status: 504, when: ifIdempotent},
		{status: 429, when: ifReplayable},
		{err: refused, when: ifReplayable},
		{err: &net.OpError{Op: "proxyconnect", Err: refused}, when: ifReplayable},
		{err: &net.OpError{Op: "dial", Err: &net.DNSError{IsTemporary: true}}, when: ifReplayable},
		{err: reset, when: ifIdempotent}, {err: io.EOF, when: ifIdempotent}, {err: io.ErrUnexpectedEOF, when: ifIdempotent},
		{err: context.DeadlineExceeded, when: ifIdempotent},
		{err: &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}},
		{err: &net.OpError{Op: "dial", Err: &net.AddrError{Err: "invalid port"}}},
		{err: &net.OpError{Op: "remote error", Err: tls.AlertError(42)}},
		{err: tls.RecordHeaderError{Msg: "not TLS"}},
		{err: errors.New("unsupported protocol scheme")},
	} {
		bubble(t, fmt.Sprint(c.status, c.header, c.err), func(t *testing.T) {
			ctx := t.Context()
			keyed, broken := request(ctx, "POST", strings.NewReader("data")), request(ctx, "PUT", strings.NewReader("data"))
			keyed.Header["Idempotency-Key"] = nil
			broken.GetBody = func() (io.ReadCloser, error) { return nil, errOther }
			for req, needs := range map[*http.Request]int{
				request(ctx, "GET", nil): ifIdempotent, request(ctx, "PUT", strings.NewReader("data")): ifIdempotent, keyed: ifIdempotent,
				request(ctx, "POST", strings.NewReader("data")): ifReplayable, request(ctx, "PATCH", nil): ifReplayable,
				request(ctx, "PUT", text("data")): ifReplayable + 1, broken: ifReplayable + 1,
			} {
				sent, original := 0, req.Body
				tr := &ration.Transport{Retry: ration.RetryPolicy{Attempts: 3}, Base: base(func(r *http.Request) (*http.Response, error) {
					if sent++; r.Body != nil {
						assert.NoError(t, iotest.TestReader(r.Body, []byte("data")))
					}
					if c.err != nil {
						return nil, c.err
					}
					return reply(c.status, text("busy"), c.header), nil
				})}
				resp, err := tr.RoundTrip(req)
				assert.Equal(t, map[bool]int{true: 3, false: 1}[c.when >= needs], sent, req.Method)
				assert.True(t, original == req.Body, "the request is unchanged")
				switch {
				case c.err == nil:
					require.NoError(t, err)
					assert.Same(t, req, resp.Request)
					assert.NoError(t, iotest.TestReader(resp.Body, []byte("busy")))
				case c.when == never:
					assert.Equal(t, c.err, err, "it is not wrapped")
				default:
					assert.ErrorIs(t, err, c.err)
				}
			}
		})
	}
}

func TestTheLastResponseIsReturnedAndTheOthersClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1)
		endless, _ := io.Pipe()
		bodies := []*countedBody{text("busy"), {Reader: endless}, text("busy")}
		var statuses []int
		note := func(err error) {
			status, _ := errors.AsType[*ration.StatusError](err)
			statuses = append(statuses, status.StatusCode)
		}
		sent := 0
		resp, err := (&ration.Transport{
			Limiter: l,
			Retry:   ration.RetryPolicy{Attempts: 3, OnRetry: func(_ int, err error, _ time.Duration) { note(err) }, If: func(err error) bool { note(err); return true }},
			Base:    base(func(*http.Request) (*http.Response, error) { sent++; return reply(503, bodies[sent-1]), nil }),
		}).RoundTrip(request(t.Context(), "GET", nil))
		require.NoError(t, err)
		assert.Equal(t, []int{503, 503, 503, 503, 503}, statuses)
		assert.Equal(t, []int32{1, 1, 0}, []int32{bodies[0].closes.Load(), bodies[1].closes.Load(), bodies[2].closes.Load()})
		assert.Equal(t, 1, l.Stats().Running)
		assert.NoError(t, iotest.TestReader(resp.Body, []byte("busy")))
		assertIdle(t, l)
	})
}

func TestAWaitThatCannotBeKeptReturnsTheResponseAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		for _, wait := range []string{"3600", "9999999999", "10"} {
			sent, start := 0, time.Now()
			resp, err := (&ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
				sent++
				return reply(429, nil, "Retry-After: "+wait), nil
			})}).RoundTrip(request(ctx, "GET", nil))
			require.NoError(t, err)
			assert.Equal(t, []int{429, 1}, []int{resp.StatusCode, sent})
			assert.Zero(t, time.Since(start))
		}
	})
}

func TestASlotIsHeldUntilTheBodyIsOverAndFreedOnce(t *testing.T) {
	for name, end := range map[string]func(body io.ReadCloser, server *io.PipeWriter, cancel func()){
		"EOF":   func(body io.ReadCloser, server *io.PipeWriter, _ func()) { server.Close(); _, _ = io.ReadAll(body) },
		"Close": func(body io.ReadCloser, _ *io.PipeWriter, _ func()) { body.Close() },
		"read error": func(body io.ReadCloser, server *io.PipeWriter, _ func()) {
			server.CloseWithError(errBoom)
			_, _ = io.ReadAll(body)
		},
		"cancellation": func(_ io.ReadCloser, _ *io.PipeWriter, cancel func()) { cancel() },
		"Timeout":      func(io.ReadCloser, *io.PipeWriter, func()) { time.Sleep(time.Hour) },
	} {
		bubble(t, name, func(t *testing.T) {
			l := ration.NewLimiter(1)
			stream, server := io.Pipe()
			var attemptCtx context.Context
			tr := &ration.Transport{Limiter: l, Retry: ration.RetryPolicy{Timeout: time.Hour}, Base: base(func(req *http.Request) (*http.Response, error) {
				attemptCtx = req.Context()
				return reply(200, stream), nil
			})}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			resp, err := tr.RoundTrip(request(ctx, "GET", nil))
			require.NoError(t, err)
			time.Sleep(time.Minute)
			_, free := l.TryAcquire()
			assert.False(t, free)
			assert.NoError(t, attemptCtx.Err())

			end(resp.Body, server, cancel)
			synctest.Wait()
			assert.Error(t, attemptCtx.Err())
			occupy(t, l)
			resp.Body.Close()
			cancel()
			synctest.Wait()
			assert.Equal(t, 1, l.Stats().Running)
		})
	}
}

func TestTheRequestBodyIsClosedIfItIsNeverSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full, paused := ration.NewLimiter(1, ration.MaxQueue(0)), ration.NewLimiter(1)
		occupy(t, full)
		paused.Pause()
		for want, tr := range map[error]*ration.Transport{
			ration.ErrQueueFull:      {Limiter: full},
			context.DeadlineExceeded: {Limiter: paused},
			ration.ErrInvalid:        {Retry: ration.RetryPolicy{Attempts: -2}},
		} {
			tr.Base = base(func(*http.Request) (*http.Response, error) { return nil, errBoom })
			ctx, cancel := context.WithTimeout(t.Context(), ms)
			defer cancel()
			body := text("data")
			assert.ErrorIs(t, errOf(tr.RoundTrip(request(ctx, "POST", body))), want)
			assert.EqualValues(t, 1, body.closes.Load())
		}
	})
}

func TestClientTimeoutDuringBackOffIsATimeoutAndKeepsTheStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1)
		time.AfterFunc(ms, l.Pause)
		client := &http.Client{Transport: &ration.Transport{Limiter: l, Base: base(func(*http.Request) (*http.Response, error) { return reply(500, nil), nil })}}
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, errOther)
		defer cancel()
		_, err := client.Do(request(ctx, "GET", nil))
		assert.True(t, err.(*url.Error).Timeout())
		assert.ErrorIs(t, err, errOther)
		assert.ErrorContains(t, err, "HTTP 500 Internal Server Error")
	})
}

func TestABrokenBaseLosesNoSlot(t *testing.T) {
	l := ration.NewLimiter(1)
	assert.Panics(t, func() {
		_ = viaTransport(t.Context(), l, everySecond, func(context.Context) error { explode(); return nil })
	})
	_, err := (&ration.Transport{Limiter: l, Base: base(func(*http.Request) (*http.Response, error) { return nil, nil })}).RoundTrip(request(t.Context(), "GET", nil))
	assert.ErrorContains(t, err, "neither a response nor an error")
	assert.Zero(t, l.Stats().Running)
}

func TestTransportNestsBothWays(t *testing.T) {
	eachNesting(t, func(t *testing.T, outer, inner door) {
		l := ration.NewLimiter(1, ration.KeyLimit(1))
		assert.NoError(t, outer.call(patient(t), l, func(ctx context.Context) error {
			return viaTransport(ctx, l, everySecond, inner.nested(l, succeed))
		}))
	})
}

func TestTransportWaitsAtTheRequestsPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1)
		held := occupy(t, l)
		var order journal[int]
		c := crowd{t: t, door: door{call: func(ctx context.Context, l *ration.Limiter, fn work) error {
			return viaTransport(ctx, l, everySecond, fn)
		}}}
		for _, priority := range []int{1, 3, 2} {
			c.start(ration.WithPriority(t.Context(), priority), l, order.noting(priority))
		}
		held.Release()
		c.Wait()
		assert.Equal(t, []int{3, 2, 1}, order.all())
	})
}

func TestTransportKeys(t *testing.T) {
	var key string
	l := ration.NewLimiter(1, ration.Observe(func(e ration.Event) { key = e.Key }))
	ok := base(func(*http.Request) (*http.Response, error) { return reply(200, nil), nil })
	keyOf := func(tr *ration.Transport, address string) string {
		require.NoError(t, errOf((&http.Client{Transport: tr}).Get(address)))
		return key
	}
	byHost := &ration.Transport{Limiter: l, Base: ok}
	for address, want := range map[string]string{
		"https://api.test/a": "api.test:443", "https://user:pw@API.Test.:443/b?q": "api.test:443", "http://api.test": "api.test:80",
		"HTTP://api.test:080": "api.test:80", "http://api.test:": "api.test:80", "http://[::1]:8080": "[::1]:8080",
	} {
		assert.Equal(t, want, keyOf(byHost, address))
	}
	assert.Equal(t, "mine", keyOf(&ration.Transport{Limiter: l.Key("mine"), Base: ok}, "http://api.test"))
	assert.Equal(t, "/route", keyOf(&ration.Transport{Limiter: l, Base: ok, Key: func(r *http.Request) string { return r.URL.Path }}, "http://api.test/route"))
}

func TestNoSecretReachesAnErrorEventOrLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		l := ration.NewLimiter(1, ration.Log(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))))
		sent := 0
		tr := &ration.Transport{Limiter: l, Base: base(func(req *http.Request) (*http.Response, error) {
			if sent++; sent == 1 {
				resp := reply(429, text("SECRET"), "Set-Cookie: SECRET", "Retry-After: SECRET")
				resp.Status = "429 SECRET"
				return resp, nil
			}
			return nil, &url.Error{Op: "Get", URL: req.URL.String(), Err: io.EOF}
		})}
		tr.Retry.OnRetry = func(_ int, err error, _ time.Duration) { fmt.Fprintf(&out, "%+v\n", err) }
		req, err := http.NewRequestWithContext(t.Context(), "GET", "https://SECRET:SECRET@api.test/?token=SECRET", nil)
		require.NoError(t, err)
		req.Header.Set("Authorization", "SECRET")
		fmt.Fprintf(&out, "%+v\n", errOf(tr.RoundTrip(req)))
		assert.Error(t, viaTransport(t.Context(), l, everySecond, func(context.Context) error { return errors.New("bad path /?SECRET") }))
		assert.Contains(t, out.String(), "HTTP 429")
		assert.Contains(t, out.String(), "gave up after 6 attempts")
		assert.NotContains(t, out.String(), "SECRET")
	})
}

func TestALearnedLimitOnlyDelaysACallerThatKeepsResponsesOpen(t *testing.T) {
	for _, wait := range []string{"", "1"} {
		bubble(t, "Retry-After "+wait, func(t *testing.T) {
			var running atomic.Int64
			client := &http.Client{Transport: &ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
				if running.Add(1) > 2 {
					running.Add(-1)
					return reply(429, text("busy"), "Retry-After: "+wait), nil
				}
				defer running.Add(-1)
				time.Sleep(20 * ms)
				return reply(200, text("ok")), nil
			})}}
			ctx, start := patient(t), time.Now()
			responses, err := ration.Map(ctx, upTo(30), 8, func(context.Context, int) (*http.Response, error) { return client.Do(request(ctx, "GET", nil)) })
			require.NoError(t, err)
			for _, resp := range responses {
				assert.Equal(t, 200, resp.StatusCode)
				resp.Body.Close()
			}
			assert.Less(t, time.Since(start), 2*time.Minute)
		})
	}
}

func TestTransportOnRetryMayCallBackIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		tr := &ration.Transport{Limiter: ration.NewLimiter(1), Base: base(func(*http.Request) (*http.Response, error) {
			if calls.Add(1) == 1 {
				return reply(500, text("oops")), nil
			}
			return reply(200, nil), nil
		})}
		tr.Retry.OnRetry = func(int, error, time.Duration) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			assert.NoError(t, errOf(getStatus(ctx, tr)))
		}
		require.NoError(t, errOf(getStatus(t.Context(), tr)))
	})
}
