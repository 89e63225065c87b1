// Command quotes drives a small API client against a loopback server. The client's methods share one limiter,
// whose limit is changed mid-run, and its single-symbol lookups are batched.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"time"

	"github.com/ration/ration"
)

func main() {
	api := new(api)
	server := httptest.NewServer(api)
	defer server.Close()
	if err := run(context.Background(), os.Stdout, NewClient(server.Client(), server.URL), api); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, client *Client, api *api) error {
	var symbols []string
	for i := range 500 {
		symbols = append(symbols, fmt.Sprintf("SYM%03d", i))
	}
	const histories = 12
	for _, limit := range []int{4, 2} {
		if err := client.Limiter.SetLimit(limit); err != nil {
			return err
		}
		began := time.Now()
		err := ration.Run(ctx, ration.Unlimited,
			func(ctx context.Context) error {
				_, err := ration.Map(ctx, symbols, ration.Unlimited, client.Price)
				return err
			},
			func(ctx context.Context) error {
				_, err := ration.Map(ctx, symbols[:histories], ration.Unlimited, client.History)
				return err
			})
		if err != nil {
			return err
		}
		requests, peak := api.takeCounts()
		fmt.Fprintf(out, "limit %d: %d lookups made, %d requests sent, at most %d at once, in %d ms\n",
			limit, len(symbols)+histories, requests, peak, time.Since(began).Milliseconds())
	}
	return nil
}

// api makes up prices, and counts its requests.
type api struct {
	mu                     sync.Mutex
	requests, active, peak int
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	a.requests++
	a.active++
	a.peak = max(a.peak, a.active)
	a.mu.Unlock()
	time.Sleep(40 * time.Millisecond)
	a.mu.Lock()
	a.active--
	a.mu.Unlock()

	if r.URL.Path == "/history" {
		fmt.Fprint(w, "[98, 99, 100]")
		return
	}
	prices := map[string]int{}
	for _, symbol := range r.URL.Query()["symbol"] {
		prices[symbol] = 100
	}
	if err := json.NewEncoder(w).Encode(prices); err != nil {
		log.Print(err)
	}
}

func (a *api) takeCounts() (requests, peak int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	requests, peak, a.requests, a.peak = a.requests, a.peak, 0, 0
	return requests, peak
}
