package integration

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/ration/ration"
)

const fewAttempts = 3

// defaultClient is written out as docs/sdks.md quotes it.
func defaultClient() *http.Client {
	httpClient := &http.Client{Transport: &ration.Transport{}}
	return httpClient
}

// impatientClient sends a request fewAttempts times at most, so any more are an SDK's own retries.
func impatientClient() *http.Client {
	retry := ration.RetryPolicy{Attempts: fewAttempts, Backoff: ration.Fixed(time.Millisecond)}
	return &http.Client{Transport: &ration.Transport{Retry: retry}}
}

// bounded turns a stall into a failure. Its deadline is far beyond what any test needs.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}
