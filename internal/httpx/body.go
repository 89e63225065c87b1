package httpx

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// A BodyWatcher hears what becomes of a response's body.
type BodyWatcher interface {
	// ToggleIdle is called when the body is ready for the caller, and before and after each read.
	ToggleIdle()
	// BodyEnded is called once: at the end of the body, a read error, Close or the context's end.
	BodyEnded(err error)
}

// A WatchedBody is a response body that says when it is over. The zero value is ready for Wrap.
type WatchedBody struct {
	body         io.ReadCloser
	watcher      BodyWatcher
	stopWatching func() bool
	over         atomic.Bool
}

// Wrap replaces resp's body with b. An empty body is over at once.
func (b *WatchedBody) Wrap(ctx context.Context, resp *http.Response, watcher BodyWatcher) {
	b.watcher = watcher
	if isEmpty(resp) {
		if resp.Body != nil {
			resp.Body.Close()
		}
		resp.Body = http.NoBody
		b.end(nil)
		return
	}
	b.body, resp.Body = resp.Body, b
	if conn, ok := b.body.(io.Writer); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		resp.Body = &watchedStream{b, conn}
	}
	watcher.ToggleIdle()
	if ctx.Done() != nil {
		b.stopWatching = context.AfterFunc(ctx, func() { b.end(ctx.Err()) })
	}
}

// isEmpty trusts a length of 0 only from HTTP/2 on. HTTP/1 gives NoBody, and test doubles leave the length unset.
// HTTP/2 may still send trailers that it has not declared, so it reads to the end.
func isEmpty(resp *http.Response) bool {
	switch {
	case hasNoBody(resp):
		return true
	case resp.StatusCode == http.StatusSwitchingProtocols || len(resp.Trailer) > 0:
		return false
	}
	mustBeEmpty := resp.Request.Method == http.MethodHead || resp.StatusCode == http.StatusNoContent || resp.StatusCode == http.StatusNotModified
	if resp.ProtoMajor >= 2 {
		return (mustBeEmpty || resp.ContentLength == 0) && endsAtOnce(resp)
	}
	return mustBeEmpty
}

func (b *WatchedBody) Read(p []byte) (int, error) {
	b.watcher.ToggleIdle()
	n, err := b.body.Read(p)
	b.watcher.ToggleIdle()
	if err == io.EOF {
		b.finish(nil)
	} else if err != nil {
		b.finish(err)
	}
	return n, err
}

func (b *WatchedBody) Close() error {
	defer b.finish(nil)
	return b.body.Close()
}

// finish is end, for the caller's side.
func (b *WatchedBody) finish(err error) {
	if b.stopWatching != nil && !b.over.Load() {
		b.stopWatching()
	}
	b.end(err)
}

func (b *WatchedBody) end(err error) {
	if !b.over.Swap(true) {
		b.watcher.BodyEnded(err)
	}
}

// A watchedStream is the body of a 101, which is the connection itself.
type watchedStream struct {
	*WatchedBody
	io.Writer
}

func (s *watchedStream) CloseWrite() error {
	if conn, ok := s.Writer.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return fmt.Errorf("CloseWrite: %w", http.ErrNotSupported)
}

// Discard closes a response. It first reads a short body to its end, so that an HTTP/1 connection can be used again.
func Discard(resp *http.Response) {
	const mostBytes, mostTime = 256 << 10, 100 * time.Millisecond
	body := resp.Body
	if body != http.NoBody && resp.ContentLength <= mostBytes {
		giveUp := time.AfterFunc(mostTime, func() { body.Close() })
		_, _ = io.CopyN(io.Discard, body, mostBytes+1)
		if !giveUp.Stop() {
			return
		}
	}
	body.Close()
}
