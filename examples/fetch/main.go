// Command fetch shows a Transport finding an API's limit. Without arguments it starts a throttled API on loopback,
// and fetches from it with a plain client and then with ration. Given URLs, it fetches those with ration.
//
//	go run ./examples/fetch [URL...]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ration/ration"
	"github.com/ration/ration/examples/internal/progress"
	"github.com/ration/ration/examples/internal/web"
)

const workers = 64

func main() {
	log.SetFlags(0)
	ctx := context.Background()
	if urls := os.Args[1:]; len(urls) > 0 {
		if failed := fetchEach(ctx, os.Stdout, &http.Client{Transport: &ration.Transport{}, Timeout: 5 * time.Minute}, urls); failed > 0 {
			log.Fatalf("%d of %d failed", failed, len(urls))
		}
		return
	}
	api := &web.ThrottledAPI{Limit: 8, Latency: 20 * time.Millisecond}
	server := httptest.NewServer(api)
	defer server.Close()
	compare(ctx, os.Stdout, api, server.URL, nil)
}

func compare(ctx context.Context, out io.Writer, api *web.ThrottledAPI, address string, base http.RoundTripper) {
	const items = 600
	fmt.Fprintf(out, "Fetching %d items with %d workers, from an API that allows %d requests at once.\n", items, workers, api.Limit)
	fmt.Fprintf(out, "A client that knew the limit would take %v.\n\n", items*api.Latency/time.Duration(api.Limit))
	fmt.Fprintf(out, "%-8s %8s %8s %6s\n", "client", "time", "refused", "lost")
	for _, c := range []struct {
		name   string
		client *http.Client
	}{
		{"plain", &http.Client{Transport: base}},
		{"ration", &http.Client{Transport: &ration.Transport{Base: base}}},
	} {
		bar, began := progress.New(c.name, items), time.Now()
		var lost atomic.Int64
		_, err := ration.Map(ctx, make([]int, items), workers, func(ctx context.Context, _ int) (body []byte, err error) {
			defer bar.Step()
			if body, err = web.Get(ctx, c.client, address); err != nil {
				lost.Add(1)
			}
			return body, nil
		})
		if bar.Clear(); err != nil {
			log.Fatal(err)
		}
		fmt.Fprintf(out, "%-8s %7.2fs %8d %6d\n", c.name, time.Since(began).Seconds(), api.Refused.Swap(0), lost.Load())
	}
}

// fetchEach prints a line for each URL, in order, as soon as it can.
func fetchEach(ctx context.Context, out io.Writer, client *http.Client, urls []string) (failed int) {
	size := func(ctx context.Context, address string) (int64, error) {
		return web.Copy(ctx, io.Discard, client, address)
	}
	next := 0
	for bytes, err := range ration.Stream(ctx, slices.Values(urls), workers, size) {
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err
		}
		if err != nil {
			failed++
			fmt.Fprintf(out, "%s: %v\n", urls[next], err)
		} else {
			fmt.Fprintf(out, "%s: %d bytes\n", urls[next], bytes)
		}
		next++
	}
	return failed
}
