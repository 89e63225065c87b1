package ration

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/httpx"
	"github.com/ration/ration/internal/sched"
)

// A Transport is an [http.RoundTripper] that limits and retries requests, and learns each host's limit from its
// pushback. The zero value is ready. Its fields must not change once it is in use.
//
// Under the default key, pushback holds back only the requests that it is about: one, then those with its route or
// credential, and then the host's. With the default Attempts, some retries are held through an outage, and other
// requests get one attempt. See docs/learning.md.
//
// A request waits at its context's priority, and holds its slot until the response body is over: read to the end,
// failed, closed, or its context ended. Only the start of an error's body is ever buffered.
//
// It keeps within the quotas that responses state, for requests and for tokens. See docs/quotas.md.
//
// It retries transient network errors, 408, 500, 502 to 504, 520 to 524 and throttling, if the request is idempotent and
// its body can be replayed. Any other replayable request is retried only if it was never sent, or the service says that it
// did not act on it, as with a 429. When it stops retrying, the last response is returned, whole, with a nil error.
type Transport struct {
	Base    http.RoundTripper // nil: http.DefaultTransport as of the first request, with more idle connections
	Limiter *Limiter          // nil: its own, with no fixed limit, which still learns from pushback

	// Retry's If can only rule out retries. It and OnRetry see a response as a [*StatusError]. If and Backoff run
	// while that response still holds its slot. Timeout covers reading the body too.
	Retry RetryPolicy

	// Key says which requests share a key's limits, pauses and lessons. It appears in events and logs, so it must
	// not be a secret. nil: Limiter's key if that is a Key view, and otherwise lower-case "host:port".
	Key func(*http.Request) string

	// Classify may replace ration's verdict on a response. nil: return it. [Throttled]: pushback. [Permanent]: return it
	// unretried. Any other error: retry it, if the request can be replayed. To agree, return verdict. Classify may read
	// the body of a status of 400 or more, up to 64 KiB, and the caller still gets the whole body.
	Classify func(resp *http.Response, verdict error) error

	once     sync.Once
	base     http.RoundTripper
	limiter  *Limiter
	lastHost atomic.Pointer[hostKey]
}

// A hostKey spares a run of requests to one host the making of its key.
type hostKey struct{ scheme, host, key string }

// A StatusError stands for a response that a [Transport] may retry, in [RetryPolicy]'s functions and in events.
type StatusError struct{ StatusCode int }

// Error quotes nothing from the request or the response but the code.
func (e *StatusError) Error() string {
	return fmt.Sprintf("ration: HTTP %d %s", e.StatusCode, http.StatusText(e.StatusCode))
}

func (t *Transport) init() {
	t.base, t.limiter = t.Base, t.Limiter
	if t.base == nil {
		t.base = httpx.DefaultBase()
	}
	if t.limiter == nil {
		t.limiter = NewLimiter(Unlimited)
	}
}

// CloseIdleConnections calls Base's method of that name, if it has one.
func (t *Transport) CloseIdleConnections() {
	t.once.Do(t.init)
	httpx.CloseIdleConnections(t.base)
}

// Keys is [Limiter.Keys] for t's limiter, which may be its own.
func (t *Transport) Keys() iter.Seq2[string, Stats] {
	t.once.Do(t.init)
	return t.limiter.Keys()
}

// RoundTrip implements [http.RoundTripper]. If the request's context ends while it waits or backs off, the error
// matches the context's and the last failure, if there was one.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.once.Do(t.init)
	if httpx.CameBack(req, t.base) {
		return t.base.RoundTrip(req)
	}
	x := exchange{base: t.base, req: req, body: req.Body, lends: t.Limiter != nil, classify: t.Classify}
	x.init(req.Context(), t.limiter, &t.Retry)
	defer x.cleanUp()
	if err := cmp.Or(t.Retry.check(), checkNotNil("the request's URL", req.URL == nil)); err != nil {
		return nil, err
	}
	x.request.Holder = sched.Response
	x.request.Traits = control.Traits{
		IsRequest: true, Route: httpx.Route(req), Family: httpx.Family(req), Credential: httpx.Credential(req),
		Size: int(min(req.ContentLength, math.MaxInt32)), MaxWait: cmp.Or(t.Retry.MaxWait, defaultMaxWait),
		RidesOutages: t.Retry.Attempts == 0,
	}
	if t.Retry.Hedge > 0 && httpx.MayRepeat(req) {
		x.request.Traits.Hedge = t.Retry.Hedge
	}
	switch {
	case t.Key != nil:
		x.request.Key = t.Key(req)
	case !x.request.Keyed:
		x.request.Key, x.request.Traits.Scoped = t.hostKey(req), true
	}
	x.request.Keyed = true
	return x.roundTrip()
}

func (t *Transport) hostKey(req *http.Request) string {
	last := t.lastHost.Load()
	if last == nil || last.host != req.URL.Host || last.scheme != req.URL.Scheme {
		last = &hostKey{req.URL.Scheme, req.URL.Host, httpx.HostKey(req.URL)}
		t.lastHost.Store(last)
	}
	return last.key
}
