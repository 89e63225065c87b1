package ration_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

// rewinding is a PUT whose GetBody rewinds one shared reader, as Azure's SDK does.
func rewinding(t *testing.T, address string, shared io.ReadSeeker) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, address, io.NopCloser(shared))
	require.NoError(t, err)
	req.GetBody = func() (io.ReadCloser, error) {
		_, err := shared.Seek(0, io.SeekStart)
		return io.NopCloser(shared), err
	}
	return req
}

// A slowReader gives one byte a second.
type slowReader struct{ io.ReadSeeker }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(time.Second)
	return r.ReadSeeker.Read(p[:1])
}

func TestARetryNeverSharesItsBodyWithTheLastAttempt(t *testing.T) {
	for name, early := range map[string]func() (*http.Response, error){
		"response": func() (*http.Response, error) { return reply(503, nil), nil },
		"error":    func() (*http.Response, error) { return nil, io.ErrUnexpectedEOF },
	} {
		bubble(t, name, func(t *testing.T) {
			var abandoned sync.WaitGroup
			defer abandoned.Wait()
			var received journal[string]
			sent := 0
			tr := &ration.Transport{Base: base(func(req *http.Request) (*http.Response, error) {
				if sent++; sent < 3 {
					abandoned.Go(func() { _, _ = io.ReadAll(req.Body); req.Body.Close() })
					time.Sleep(1500 * ms)
					return early()
				}
				received.add(readAll(t, req.Body))
				return reply(200, nil), nil
			})}
			require.NoError(t, errOf(tr.RoundTrip(rewinding(t, "http://api.test", slowReader{strings.NewReader("the whole body")}))))
			assert.Equal(t, []string{"the whole body"}, received.all())
		})
	}
}

func TestARetryDoesNotWaitForAStuckUploadPastItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck, writer := io.Pipe()
		defer writer.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		req := request(ctx, "PUT", io.NopCloser(stuck))
		req.GetBody = func() (io.ReadCloser, error) { t.Error("rewound during a Read"); return nil, errOther }
		_, err := (&ration.Transport{Base: base(func(req *http.Request) (*http.Response, error) {
			go io.ReadAll(req.Body)
			synctest.Wait()
			return nil, io.ErrUnexpectedEOF
		})}).RoundTrip(req)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestServerGetsTheWholeOfALargeUploadAfterAnEarlyRefusal(t *testing.T) {
	data := bytes.Repeat([]byte("0123456789abcdef"), 1<<18)
	eachProtocol(t, func(t *testing.T, http2 bool) {
		var requests atomic.Int64
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1)%2 == 1 {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			got, err := io.ReadAll(r.Body)
			assert.NoError(t, err)
			assert.True(t, bytes.Equal(data, got), "got %d of %d bytes", len(got), len(data))
		})
		for range 5 {
			resp, err := s.transport.RoundTrip(rewinding(t, s.URL, bytes.NewReader(data)))
			require.NoError(t, err)
			assert.Equal(t, http.StatusOK, resp.StatusCode)
		}
	})
}

// net/http replays a body itself after a stale connection.
func TestARetryStopsABodyThatBaseHasReplayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var wg sync.WaitGroup
		defer wg.Wait()
		attempts := 0
		tr := &ration.Transport{Base: base(func(req *http.Request) (*http.Response, error) {
			if attempts++; attempts > 1 {
				assert.Equal(t, "the whole body", readAll(t, req.Body))
				return reply(200, nil), nil
			}
			req.Body.Close()
			again, err := req.GetBody()
			wg.Go(func() { _, _ = io.Copy(io.Discard, again) })
			synctest.Wait()
			return reply(500, nil), err
		})}
		require.NoError(t, errOf(tr.RoundTrip(rewinding(t, "http://api.test/", slowReader{strings.NewReader("the whole body")}))))
		assert.Equal(t, 2, attempts)
	})
}
