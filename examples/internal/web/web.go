// Package web holds the HTTP plumbing that the examples share.
package web

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
)

// Get returns the body at url. Any status but 200 is an error.
func Get(ctx context.Context, client *http.Client, url string) ([]byte, error) {
	var body bytes.Buffer
	if _, err := Copy(ctx, &body, client, url); err != nil {
		return nil, err
	}
	return body.Bytes(), nil
}

// Copy is Get for bodies of any size.
func Copy(ctx context.Context, to io.Writer, client *http.Client, url string) (int64, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return 0, errors.New(resp.Status)
	}
	return io.Copy(to, resp.Body)
}

// InProcess is a transport that calls a handler directly. Without sockets, tests can run in virtual time.
type InProcess struct{ http.Handler }

// RoundTrip implements [http.RoundTripper].
func (p InProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	p.ServeHTTP(reply, r)
	return reply.Result(), nil
}
