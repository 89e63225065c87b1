package main

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/ration/ration"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func retryable(base http.RoundTripper, tune func(*retryablehttp.Client)) http.RoundTripper {
	client := retryablehttp.NewClient()
	client.Logger, client.HTTPClient = nil, &http.Client{Transport: base}
	tune(client)
	return &retryablehttp.RoundTripper{Client: client}
}

func transportSuite(ctx context.Context) {
	header := http.Header{"Content-Type": {"text/plain"}, "Content-Length": {"2"}, "Date": {"Mon, 05 Aug 2019 09:27:00 GMT"}}
	stub := roundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Header: header, ContentLength: 2, Body: io.NopCloser(strings.NewReader("ok"))}, nil
	})
	through := func(t http.RoundTripper) func() {
		req := get(http.NewRequestWithContext(ctx, http.MethodGet, "https://api.example/items?page=1", nil))
		return repeat(func() {
			resp := get(t.RoundTrip(req))
			get(io.Copy(io.Discard, resp.Body))
			check(resp.Body.Close())
		})
	}
	overhead := func(peer string, theirs http.RoundTripper) row {
		return row{"Transport overhead on a stub", peer, 0, calls, through(&ration.Transport{Base: stub}), through(theirs)}
	}
	hashicorp := retryable(stub, func(*retryablehttp.Client) {})
	failsafe := failsafehttp.NewRoundTripper(stub, failsafehttp.NewRetryPolicyBuilder().Build())
	compareAbove(through(stub), overhead("go-retryablehttp", hashicorp), overhead("failsafe-go", failsafe))
}
