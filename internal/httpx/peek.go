package httpx

import (
	"bytes"
	"io"
	"net/http"
	"time"
)

// peekPatience is how long a response is kept from its caller for the sake of a look at its body.
const peekPatience = 250 * time.Millisecond

// A peekedBody is a body whose start has been read, and will be read again.
type peekedBody struct {
	io.ReadCloser
	start   []byte
	err     error      // that came after start
	pending chan chunk // a Read that is still going on, or nil
}

type chunk struct {
	data []byte
	err  error
}

func peeking(resp *http.Response) *peekedBody {
	b, ok := resp.Body.(*peekedBody)
	if !ok {
		b = &peekedBody{ReadCloser: resp.Body}
		resp.Body = b
	}
	return b
}

func hasNoBody(resp *http.Response) bool { return resp.Body == nil || resp.Body == http.NoBody }

// peek returns the start of a body: n bytes, unless it ends or stalls first.
func peek(resp *http.Response, n int) []byte {
	if hasNoBody(resp) {
		return nil
	}
	b, giveUp := peeking(resp), time.NewTimer(peekPatience)
	defer giveUp.Stop()
	for len(b.start) < n && b.err == nil && b.readMore(n-len(b.start), giveUp.C) {
	}
	return b.start
}

// readMore adds to start. It reports false if it gave up.
func (b *peekedBody) readMore(n int, giveUp <-chan time.Time) bool {
	if b.pending == nil {
		b.pending = make(chan chunk, 1)
		go func(done chan<- chunk) { // the caller's Close ends it, at the latest
			data := make([]byte, n)
			read, err := b.ReadCloser.Read(data)
			done <- chunk{data[:read], err}
		}(b.pending)
	}
	select {
	case c := <-b.pending:
		b.start, b.err, b.pending = append(b.start, c.data...), c.err, nil
		return true
	case <-giveUp:
		return false
	}
}

func (b *peekedBody) Read(p []byte) (int, error) {
	if len(b.start) == 0 && b.pending != nil {
		b.readMore(0, nil)
	}
	if len(b.start) > 0 {
		n := copy(p, b.start)
		b.start = b.start[n:]
		return n, nil
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}

// endsAtOnce reports whether a body turns out to be empty. Its trailers have then arrived.
func endsAtOnce(resp *http.Response) bool {
	return len(peek(resp, 1)) == 0 && peeking(resp).err == io.EOF
}

// Preview returns a copy of resp from which the first 64 KiB of an error's body can be read without using them up.
func Preview(resp *http.Response) *http.Response {
	preview := *resp
	preview.Body = http.NoBody
	if resp.StatusCode >= http.StatusBadRequest && !hasNoBody(resp) {
		preview.Body = io.NopCloser(io.LimitReader(&previewReader{body: peeking(resp)}, 64<<10))
	}
	return &preview
}

type previewReader struct {
	body   *peekedBody
	offset int
}

func (r *previewReader) Read(p []byte) (int, error) {
	b := r.body
	if r.offset == len(b.start) && b.err == nil {
		b.readMore(max(len(p), bytes.MinRead), nil)
	}
	if r.offset == len(b.start) {
		return 0, b.err
	}
	n := copy(p, b.start[r.offset:])
	r.offset += n
	return n, nil
}
