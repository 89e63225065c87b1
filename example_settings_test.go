package ration_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ration/ration"
)

func Example_batchJob() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }))
	defer api.Close()

	client := &http.Client{Transport: &ration.Transport{
		Retry: ration.RetryPolicy{Timeout: time.Minute, MaxWait: time.Hour},
	}}

	body, err := readBody(client.Get(api.URL))
	fmt.Printf("%s %v\n", body, err)
	// Output: ok <nil>
}

func Example_liveService() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }))
	defer api.Close()

	limiter := ration.NewLimiter(200, ration.KeyLimit(50), ration.MaxQueue(200), ration.Log(slog.Default()))
	client := &http.Client{Timeout: 2 * time.Second, Transport: &ration.Transport{
		Limiter: limiter,
		Retry:   ration.RetryPolicy{Attempts: 3},
	}}

	req, _ := http.NewRequestWithContext(ration.WithPriority(context.Background(), 10), "GET", api.URL, nil)
	body, err := readBody(client.Do(req))
	fmt.Printf("%s %v\n", body, err)
	// Output: ok <nil>
}
