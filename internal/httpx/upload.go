package httpx

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

var errUploadStopped = errors.New("ration: the upload was stopped, to be sent again")

// Uploads are the bodies that one attempt has sent: its own, and any that the transport got for a replay of its own.
type Uploads struct {
	mu  sync.Mutex
	all []*upload
}

// Watch makes req's body, and those from its GetBody, ones that Stop can take back.
func (us *Uploads) Watch(req *http.Request) {
	getBody := req.GetBody
	req.Body = us.add(req.Body)
	req.GetBody = func() (io.ReadCloser, error) {
		body, err := getBody()
		if err != nil || body == http.NoBody {
			return body, err
		}
		return us.add(body), nil
	}
}

func (us *Uploads) add(body io.ReadCloser) *upload {
	us.mu.Lock()
	defer us.mu.Unlock()
	u := &upload{body: body, closed: make(chan struct{})}
	us.all = append(us.all, u)
	return u
}

// HaveEnded reports whether there has been a body, and the transport has closed them all.
func (us *Uploads) HaveEnded() bool {
	us.mu.Lock()
	defer us.mu.Unlock()
	return len(us.all) > 0 && !slices.ContainsFunc(us.all, (*upload).isInUse)
}

// Stop returns nil once none of the bodies will be read again. If patient, it first lets a short one finish.
func (us *Uploads) Stop(ctx context.Context, patient bool) error {
	us.mu.Lock()
	all := us.all
	us.all = nil
	us.mu.Unlock()
	for _, u := range all {
		if patient {
			u.awaitEnd()
		}
		if err := u.stop(ctx); err != nil {
			return err
		}
	}
	return nil
}

// An upload is a request body that can be taken back from the transport that is sending it. After an early
// response, a transport may go on reading the body, while GetBody may rewind that same reader for the retry.
type upload struct {
	body io.ReadCloser

	mu       sync.Mutex
	reading  bool
	stopped  bool
	readDone chan struct{} // made by stop, if it finds a Read in progress

	closeOnce sync.Once
	closed    chan struct{}
}

func (u *upload) Read(p []byte) (int, error) {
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

func (u *upload) endRead() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.reading = false
	if u.readDone != nil {
		close(u.readDone)
	}
}

func (u *upload) Close() (err error) {
	u.closeOnce.Do(func() {
		err = u.body.Close()
		close(u.closed)
	})
	return err
}

func (u *upload) isInUse() bool {
	select {
	case <-u.closed:
		u.mu.Lock()
		defer u.mu.Unlock()
		return u.reading
	default:
		return true
	}
}

// awaitEnd gives a short upload a moment to finish, as stopping it would cost an HTTP/1 connection.
func (u *upload) awaitEnd() {
	const moment = 50 * time.Millisecond
	select {
	case <-u.closed:
	case <-time.After(moment):
	}
}

// stop returns nil once the body is closed and will never be read again. It may be called once.
func (u *upload) stop(ctx context.Context) error {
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
