package httpx

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"
)

var errUploadStopped = errors.New("ration: the upload was stopped, to be sent again")

// An Upload is a request body that can be taken back from the transport that is sending it. After an early
// response, a transport may go on reading the body, while GetBody may rewind that same reader for the retry.
type Upload struct {
	body io.ReadCloser

	mu       sync.Mutex
	reading  bool
	stopped  bool
	readDone chan struct{} // made by Stop, if it finds a Read in progress

	closeOnce sync.Once
	closed    chan struct{}
}

// NewUpload returns an Upload that reads body.
func NewUpload(body io.ReadCloser) *Upload { return &Upload{body: body, closed: make(chan struct{})} }

func (u *Upload) Read(p []byte) (int, error) {
	u.mu.Lock()
	if u.stopped {
		u.mu.Unlock()
		return 0, errUploadStopped
	}
	u.reading = true
	u.mu.Unlock()
	defer u.endRead()
	return u.body.Read(p)
}

func (u *Upload) endRead() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.reading = false
	if u.readDone != nil {
		close(u.readDone)
	}
}

func (u *Upload) Close() (err error) {
	u.closeOnce.Do(func() {
		err = u.body.Close()
		close(u.closed)
	})
	return err
}

// AwaitEnd gives a short upload a moment to finish, as stopping it would cost an HTTP/1 connection.
func (u *Upload) AwaitEnd() {
	const moment = 50 * time.Millisecond
	select {
	case <-u.closed:
	case <-time.After(moment):
	}
}

// Stop returns nil once the body is closed and will never be read again. It may be called once.
func (u *Upload) Stop(ctx context.Context) error {
	u.mu.Lock()
	u.stopped = true
	if u.reading {
		u.readDone = make(chan struct{})
	}
	u.mu.Unlock()
	u.Close() // this interrupts a Read that is blocked on a pipe
	if u.readDone == nil {
		return nil
	}
	select {
	case <-u.readDone:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
