package ration

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
)

// A heldBody is a response body that ends its attempt when it is over.
type heldBody struct {
	io.ReadCloser
	attempt      attempt
	outcome      error // the response's, for observers
	stopWatching func() bool
	over         atomic.Bool
}

func (b *heldBody) wrap(ctx context.Context, resp *http.Response) {
	if isEmpty(resp) {
		if resp.Body != nil {
			resp.Body.Close()
		}
		resp.Body = http.NoBody
		b.end(b.outcome)
		return
	}
	b.ReadCloser, resp.Body = resp.Body, b
	if stream, ok := b.ReadCloser.(io.Writer); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		resp.Body = &heldStream{b, stream}
	}
	if ctx.Done() != nil {
		b.stopWatching = context.AfterFunc(ctx, func() { b.end(ctx.Err()) })
	}
}

// isEmpty trusts a length of 0 only from HTTP/2 on. HTTP/1 gives NoBody, and test doubles leave the length unset.
func isEmpty(resp *http.Response) bool {
	switch {
	case resp.Body == nil || resp.Body == http.NoBody:
		return true
	case resp.StatusCode == http.StatusSwitchingProtocols || len(resp.Trailer) > 0:
		return false
	}
	return resp.Request.Method == http.MethodHead || resp.StatusCode == http.StatusNoContent ||
		resp.StatusCode == http.StatusNotModified || resp.ContentLength == 0 && resp.ProtoMajor >= 2
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.finish(b.outcome)
	} else if err != nil {
		b.finish(err)
	}
	return n, err
}

func (b *heldBody) Close() error {
	defer b.finish(b.outcome)
	return b.ReadCloser.Close()
}

func (b *heldBody) finish(err error) {
	if b.stopWatching != nil && !b.over.Load() {
		b.stopWatching()
	}
	b.end(err)
}

func (b *heldBody) end(err error) {
	if !b.over.Swap(true) {
		b.attempt.end(redacted(err), nil)
	}
}

// A heldStream is the body of a 101, which is the connection itself.
type heldStream struct {
	*heldBody
	io.Writer
}

func (s *heldStream) CloseWrite() error {
	if conn, ok := s.Writer.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return fmt.Errorf("CloseWrite: %w", http.ErrNotSupported)
}
