package ration

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
)

// A StatusError stands for a response that a [Transport] may retry, in [RetryPolicy]'s functions and in events.
type StatusError struct{ StatusCode int }

// Error quotes nothing from the request or the response but the code.
func (e *StatusError) Error() string {
	return fmt.Sprintf("ration: HTTP %d %s", e.StatusCode, http.StatusText(e.StatusCode))
}

func isPushback(resp *http.Response, quotaSpent bool) bool {
	switch resp.StatusCode {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return true
	case http.StatusForbidden:
		return quotaSpent || resp.Header["Retry-After"] != nil || retryAfter(resp.Header) > 0
	}
	return false
}

func isTransientStatus(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusInternalServerError, http.StatusBadGateway, http.StatusGatewayTimeout:
		return true
	}
	return false
}

func isReplayable(req *http.Request) bool {
	return req.Body == nil || req.Body == http.NoBody || req.GetBody != nil
}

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

// failedToConnect reports a passing failure that came before anything was sent.
func failedToConnect(err error) bool {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return !dns.IsNotFound && (dns.IsTemporary || dns.IsTimeout)
	}
	op := socketError(err)
	if op != nil && op.Op == "proxyconnect" {
		return failedToConnect(op.Err)
	}
	if op != nil {
		return op.Op == "dial" && !isA[*net.AddrError](err) && !isA[*net.ParseError](err) && !isA[net.UnknownNetworkError](err)
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// isTransient lists what is worth retrying, because errors of configuration have no type to tell them by.
func isTransient(err error) bool {
	if isA[*net.DNSError](err) {
		return false
	}
	if op := socketError(err); op != nil && isA[*os.SyscallError](op) { // the codes differ from one system to the next
		return true
	}
	return isTimeout(err) || isA[http2StreamError](err) ||
		slices.ContainsFunc(brokenConnection, func(target error) bool { return errors.Is(err, target) }) ||
		slices.ContainsFunc(untypedTransient, func(text string) bool { return strings.Contains(err.Error(), text) })
}

var (
	brokenConnection = []error{io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, net.ErrClosed, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE}
	untypedTransient = []string{"server closed idle connection", "GOAWAY", "http2: client connection lost"}
)

// http2StreamError has the fields of net/http's unexported type, which converts itself to any such struct.
type http2StreamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (e http2StreamError) Error() string { return fmt.Sprint("HTTP/2 stream error ", e.Code) }

func socketError(err error) *net.OpError {
	op, _ := errors.AsType[*net.OpError](err)
	return op
}
