package ration_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/ration/ration"
)

func Example() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }))
	defer api.Close()
	ctx, urls := context.Background(), []string{api.URL + "/a", api.URL + "/b"}

	client := &http.Client{Transport: &ration.Transport{}} // retries, and learns each host's limit
	bodies, err := ration.Map(ctx, urls, 64, func(ctx context.Context, url string) ([]byte, error) {
		req, err := http.NewRequestWithContext(ctx, "GET", url, nil)
		if err != nil {
			return nil, err
		}
		return readBody(client.Do(req))
	})

	fmt.Printf("%s %v\n", bodies, err)
	// Output: [/a /b] <nil>
}

func readBody(resp *http.Response, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("got %s", resp.Status)
	}
	return io.ReadAll(resp.Body)
}
