package ration_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ration/ration"
)

func ExampleTransport() {
	requests := 0
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests++; requests == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer api.Close()

	client := &http.Client{Transport: &ration.Transport{}}
	resp, err := client.Get(api.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "after", requests, "requests")
	// Output: 200 OK after 2 requests
}

func ExampleTransport_limits() {
	transport := &ration.Transport{
		Limiter: ration.NewLimiter(50, ration.KeyLimit(6), ration.KeyRate(10, time.Second)),
		Retry: ration.RetryPolicy{
			Timeout: 30 * time.Second,
			If: func(err error) bool {
				status, ok := errors.AsType[*ration.StatusError](err)
				return !ok || status.StatusCode != http.StatusInternalServerError
			},
		},
	}
	fmt.Println(transport.Limiter.Key("api.example.com:443").Stats().Limit)
	// Output: 6
}

func ExampleTransport_keys() {
	perCredential := &ration.Transport{Key: func(r *http.Request) string {
		digest := sha256.Sum256([]byte(r.Header.Get("Authorization")))
		return fmt.Sprintf("%s %x", r.URL.Host, digest[:8]) // keys are logged, so never the credential itself
	}}

	req := httptest.NewRequest(http.MethodGet, "https://api.example.com/items?page=2", nil)
	fmt.Println(perCredential.Key(req))
	// Output:
	// api.example.com e3b0c44298fc1c14
}
