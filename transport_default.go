package ration

import (
	"context"
	"net/http"
	"sync/atomic"
)

// originalDefault is http.DefaultTransport from before any package that imports this one could replace it.
var originalDefault = http.DefaultTransport

// defaultBase is what a nil Base stands for.
func defaultBase() http.RoundTripper {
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
	return d.replacement.RoundTrip(req.WithContext(context.WithValue(req.Context(), d, true)))
}

// cameBack reports whether req is one that d sent to the replacement. From then on d sends to the original.
func (d *replacedDefault) cameBack(req *http.Request) bool {
	if req.Context().Value(d) == nil {
		return false
	}
	d.loops.Store(true)
	return true
}

func (d *replacedDefault) CloseIdleConnections() {
	closeIdleConnections(d.original) // the replacement might call back here
}

func closeIdleConnections(base http.RoundTripper) {
	if closer, ok := base.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}
