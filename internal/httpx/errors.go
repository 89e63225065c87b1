package httpx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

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
	return IsTimeout(err) || isA[http2StreamError](err) ||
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

// IsTimeout reports whether err says that it is one.
func IsTimeout(err error) bool {
	var timeout interface{ Timeout() bool }
	return errors.As(err, &timeout) && timeout.Timeout()
}

func isA[E error](err error) bool {
	_, found := errors.AsType[E](err)
	return found
}

// WithoutURL returns what may be logged of a user's error. One from an http.Client quotes the URL, which may hold secrets.
func WithoutURL(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return errors.New(strings.ReplaceAll(err.Error(), strconv.Quote(withURL.URL), "request"))
	}
	return err
}

// Redact returns what may be logged of a request's failure. Errors of unknown types may quote the request.
func Redact(err error) error {
	if err == nil || err == context.Canceled || err == context.DeadlineExceeded {
		return err
	}
	if safe := socketError(err); safe != nil {
		return safe
	}
	if i := slices.IndexFunc(brokenConnection, func(target error) bool { return errors.Is(err, target) }); i >= 0 {
		return brokenConnection[i]
	}
	return fmt.Errorf("ration: request failed with a %T", err)
}
