package httpx

import (
	"net/http"
	"net/url"
	"strings"
)

// HasBody reports whether req has one to send.
func HasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

func isReplayable(req *http.Request) bool { return !HasBody(req) || req.GetBody != nil }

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
