package httpx

import (
	"context"
	"net/http"
	"sync/atomic"
)

// originalDefault is http.DefaultTransport from before any package that imports this one could replace it.
var originalDefault = http.DefaultTransport

// DefaultBase is what a Transport's nil Base stands for.
func DefaultBase() http.RoundTripper {
	if _, standard := http.DefaultTransport.(*http.Transport); standard {
		return withMoreIdleConnections(http.DefaultTransport)
	}
	return &replacedDefault{replacement: http.DefaultTransport, original: withMoreIdleConnections(originalDefault)}
}

func withMoreIdleConnections(base http.RoundTripper) http.RoundTripper {
	standard, ok := base.(*http.Transport)
	if !ok {
		return base
	}
	clone := standard.Clone()
	clone.MaxIdleConns, clone.MaxIdleConnsPerHost = 1024, 1024
	return clone
}

// A replacedDefault sends requests to what a program has put in http.DefaultTransport. That may be a mock, or it
// may lead back to the Transport that is sending. Only a request that comes back shows which.
type replacedDefault struct {
	replacement, original http.RoundTripper
	loops                 atomic.Bool
}

func (d *replacedDefault) RoundTrip(req *http.Request) (*http.Response, error) {
	if d.loops.Load() {
		return d.original.RoundTrip(req)
	}
	outer, _ := req.Context().Value(d).(sending)
	return d.replacement.RoundTrip(req.WithContext(context.WithValue(req.Context(), d, sending{req, outer.depth + 1})))
}

// sending is in the context of a request that is on its way through a replacement.
type sending struct {
	req   *http.Request
	depth int
}

// CameBack reports whether req is one that base has sent to http.DefaultTransport, and not another that a mock makes
// meanwhile. If so, base sends it and all later requests to the original instead.
func CameBack(req *http.Request, base http.RoundTripper) bool {
	const mostDepth = 3 // for a wrapper that changes the URL every time
	d, ok := base.(*replacedDefault)
	if !ok {
		return false
	}
	sent, ok := req.Context().Value(d).(sending)
	if !ok || sent.depth < mostDepth && (sent.req.Method != req.Method || sent.req.URL.Path != req.URL.Path) {
		return false
	}
	d.loops.Store(true)
	return true
}

func (d *replacedDefault) CloseIdleConnections() {
	CloseIdleConnections(d.original) // the replacement might call back here
}

// CloseIdleConnections calls base's method of that name, if it has one.
func CloseIdleConnections(base http.RoundTripper) {
	if closer, ok := base.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}
