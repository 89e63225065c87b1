// Command sequence polls a flaky loopback API politely: one request at a time, with a pause between them, and
// failures retried in the background.
package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/ration/ration"
	"github.com/ration/ration/examples/internal/web"
)

var stations = []string{"harbour", "airport", "summit", "valley", "lighthouse", "bridge"}

func main() {
	server := httptest.NewServer(flakyAPI())
	defer server.Close()
	poll(context.Background(), os.Stdout, func(ctx context.Context, station string) ([]byte, error) {
		return web.Get(ctx, server.Client(), server.URL+"/"+station)
	})
}

// flakyAPI has one station that fails twice and one that never answers.
func flakyAPI() http.HandlerFunc {
	var mu sync.Mutex
	failures := map[string]int{"airport": 2, "lighthouse": 1000}
	return func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		station := strings.TrimPrefix(r.URL.Path, "/")
		if failures[station]--; failures[station] >= 0 {
			http.Error(w, "sensor offline", http.StatusBadGateway)
			return
		}
		fmt.Fprintf(w, "%d °C", 2*len(station))
	}
}

func poll(ctx context.Context, out io.Writer, read func(context.Context, string) ([]byte, error)) {
	began, settled := time.Now(), 0 // hooks never overlap, so this needs no lock
	report := func(station string, news any) {
		fmt.Fprintf(out, "%4d ms  [%d/%d]  %-10s  %s\n", time.Since(began).Milliseconds(), settled, len(stations), station, news)
	}
	readAll := ration.Sequence(read, ration.SequenceOptions[string, []byte]{
		Wait:             ration.Random(100*time.Millisecond, 200*time.Millisecond),
		Retry:            ration.RetryPolicy{Attempts: 3, Backoff: ration.Exponential(300*time.Millisecond, time.Second)},
		ContinueParallel: true,
		OnSuccess:        func(_ int, station string, reading []byte) { settled++; report(station, reading) },
		OnError:          func(_ int, station string, err error) { report(station, err) },
		OnFailure:        func(_ int, station string, _ error) { settled++; report(station, "given up") },
	})
	readings, err := readAll(ctx, stations)
	fmt.Fprintf(out, "\nReadings, in order: %q\n", readings)
	if err != nil {
		fmt.Fprintln(out, err)
	}
}
