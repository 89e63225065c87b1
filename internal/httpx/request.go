package httpx

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
)

// HasBody reports whether req has one to send.
func HasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// IsReplayable reports whether req could be sent again.
func IsReplayable(req *http.Request) bool { return !HasBody(req) || req.GetBody != nil }

// MayRepeat reports whether req is safe to send again, whatever became of it.
func MayRepeat(req *http.Request) bool { return isIdempotent(req) && IsReplayable(req) }

func isIdempotent(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	// As in net/http, the entry counts even if it is nil, which keeps it off the wire.
	_, keyed := req.Header["Idempotency-Key"]
	_, xKeyed := req.Header["X-Idempotency-Key"]
	return keyed || xKeyed
}

// A Progress tells whether any of a request was written.
type Progress struct{ isTraced, hasWritten atomic.Bool }

// NeedsProgress reports whether it matters to a retry of req.
func NeedsProgress(req *http.Request) bool { return !isIdempotent(req) && IsReplayable(req) }

// Watch returns the context to send the request with.
func (p *Progress) Watch(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:      func(string) { p.isTraced.Store(true) },
		WroteHeaders: func() { p.hasWritten.Store(true) },
		WroteRequest: func(httptrace.WroteRequestInfo) { p.hasWritten.Store(true) },
	})
}

// IsUnsent is false for a transport that does not report its progress. p may be nil.
func (p *Progress) IsUnsent() bool { return p != nil && p.isTraced.Load() && !p.hasWritten.Load() }

// HostKey is u's lower-case host and port, in one spelling.
func HostKey(u *url.URL) string {
	host, port := strings.ToLower(strings.TrimSuffix(u.Hostname(), ".")), strings.TrimLeft(u.Port(), "0")
	if port == "" && strings.EqualFold(u.Scheme, "https") {
		port = "443"
	} else if port == "" {
		port = "80"
	}
	if strings.Contains(host, ":") {
		return "[" + host + "]:" + port
	}
	return host + ":" + port
}
