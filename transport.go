package ration

import (
	"cmp"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
)

// A Transport is an [http.RoundTripper] that limits and retries requests, and learns each host's limit from its
// pushback. The zero value is ready. Its fields must not change once it is in use.
//
// A request waits at its context's priority, and holds its slot until the response body is over: read to the end,
// failed, closed, or its context ended. Bodies are never buffered.
//
// It retries transient network errors, 408, 429, 500, 502, 503, 504 and a rate-limit 403, if the request is
// idempotent and its body can be replayed. Any other replayable request is retried only after a 429 or a failure to
// connect. When it stops retrying, the last response is returned, unread, with a nil error.
type Transport struct {
	Base    http.RoundTripper // nil: like http.DefaultTransport, with enough idle connections per host
	Limiter *Limiter          // nil: its own, with no fixed limit, which still learns from pushback

	// Retry's If can only rule out retries. It and OnRetry see a response as a [*StatusError]. If and Backoff run
	// while that response still holds its slot. Timeout covers reading the body too.
	Retry RetryPolicy

	// Key says which requests share a key's limits, pauses and lessons. It appears in events and logs, so it must
	// not be a secret. nil: Limiter's key if that is a Key view, and otherwise lower-case "host:port".
	Key func(*http.Request) string

	once     sync.Once
	base     http.RoundTripper
	limiter  *Limiter
	lastHost atomic.Pointer[hostView]
}

// A hostView spares a run of requests to one host the making of its key.
type hostView struct {
	scheme, host string
	limiter      *Limiter
}

func (t *Transport) init() {
	if t.base, t.limiter = t.Base, t.Limiter; t.limiter == nil {
		t.limiter = NewLimiter(Unlimited)
	}
	if t.base == nil {
		t.base = defaultBase()
	}
}

// CloseIdleConnections calls Base's method of that name, if it has one.
func (t *Transport) CloseIdleConnections() {
	t.once.Do(t.init)
	closeIdleConnections(t.base)
}

// RoundTrip implements [http.RoundTripper]. If the request's context ends while it waits or backs off, the error
// matches the context's and the last failure, if there was one.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.once.Do(t.init)
	if d, ok := t.base.(*replacedDefault); ok && d.cameBack(req) {
		return d.RoundTrip(req)
	}
	x := exchange{base: t.base, req: req, body: req.Body}
	defer x.cleanUp()
	if err := cmp.Or(t.Retry.check(), checkNotNil("the request's URL", req.URL == nil)); err != nil {
		return nil, err
	}
	x.attempts = attempts{policy: &t.Retry, limiter: t.limiterFor(req), private: t.Limiter == nil}
	_, err := loop(req.Context(), &x.attempts, x.try, x.prepareRetry)
	switch resp := x.resp; {
	case resp != nil && (err == nil || !x.refused):
		x.resp = nil
		return resp, nil
	case x.unretried != nil && !x.refused:
		return nil, x.unretried // as it is, since http.Client looks for some errors by type
	}
	return nil, err
}

func (t *Transport) limiterFor(req *http.Request) *Limiter {
	switch {
	case t.Key != nil:
		return t.limiter.Key(t.Key(req))
	case t.limiter.view.keyed:
		return t.limiter
	}
	last := t.lastHost.Load()
	if last == nil || last.host != req.URL.Host || last.scheme != req.URL.Scheme {
		last = &hostView{req.URL.Scheme, req.URL.Host, t.limiter.Key(hostKey(req))}
		t.lastHost.Store(last)
	}
	return last.limiter
}

func hostKey(req *http.Request) string {
	u := req.URL
	host, port := strings.ToLower(strings.TrimSuffix(u.Hostname(), ".")), strings.TrimLeft(u.Port(), "0")
	if port == "" {
		if port = "80"; strings.EqualFold(u.Scheme, "https") {
			port = "443"
		}
	}
	if strings.Contains(host, ":") {
		return "[" + host + "]:" + port
	}
	return host + ":" + port
}
