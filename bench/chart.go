package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ration/ration"
)

// The chart's story, in seconds: a job meets a rate limit, then an outage, and then the limit again.
const (
	storyLength              = 40
	outageBegins, outageEnds = 12, 24

	storyWorkers = 64
	storyRate    = 100 // requests a second
)

// A timeline counts what happened to one client in each second.
type timeline struct {
	client               string
	start                time.Time
	served, wasted, lost series // the first two are requests, and the last is items
}

type series [storyLength]atomic.Int64

func (s *series) total() (sum int64) {
	for i := range s {
		sum += s[i].Load()
	}
	return sum
}

func (t *timeline) second() int { return int(time.Since(t.start).Seconds()) }

func (t *timeline) count(s *series) {
	if second := t.second(); second < storyLength {
		s[second].Add(1)
	}
}

func chartSuite(ctx context.Context) {
	pool := &http.Transport{MaxIdleConnsPerHost: storyWorkers}
	plain, ours := &timeline{client: "A plain client with retries"}, &timeline{client: "ration"}
	var both sync.WaitGroup
	both.Go(func() { plain.record(ctx, pool, ration.RetryPolicy{}) })
	both.Go(func() { ours.record(ctx, &ration.Transport{}, ration.RetryPolicy{Attempts: 1}) })
	both.Wait()

	fmt.Println("\n| Client | Served | Refused or failed | Items lost |\n|---|--:|--:|--:|")
	for _, t := range []*timeline{plain, ours} {
		fmt.Printf("| %s | %d | %d | %d |\n", t.client, t.served.total(), t.wasted.total(), t.lost.total())
	}
	if *svgFile != "" {
		check(os.WriteFile(*svgFile, drawTimelines(plain, ours), 0o644))
	}
}

// record runs the job against a service of its own. retries are those made outside the transport.
func (t *timeline) record(ctx context.Context, transport http.RoundTripper, retries ration.RetryPolicy) {
	t.start = time.Now()
	server := httptest.NewServer(t.service())
	defer server.Close()
	ctx, stop := context.WithCancel(ctx)
	time.AfterFunc(storyLength*time.Second, stop)
	client := &http.Client{Transport: transport}
	fetch := ration.Wrap(func(ctx context.Context, item int64) (int, error) {
		resp, err := client.Do(get(http.NewRequestWithContext(ctx, "GET", fmt.Sprint(server.URL, "/items/", item), nil)))
		if err != nil {
			return 0, err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return 0, &ration.StatusError{StatusCode: resp.StatusCode}
		}
		return 0, nil
	}, nil, &retries)

	var items atomic.Int64
	var workers sync.WaitGroup
	for range storyWorkers {
		workers.Go(func() {
			for ctx.Err() == nil {
				if _, err := fetch(ctx, items.Add(1)); err != nil {
					t.count(&t.lost)
				}
			}
		})
	}
	workers.Wait()
}

func (t *timeline) service() http.HandlerFunc {
	bucket := rate.NewLimiter(storyRate, storyRate/10)
	return func(w http.ResponseWriter, _ *http.Request) {
		switch second := t.second(); {
		case outageBegins <= second && second < outageEnds:
			t.count(&t.wasted)
			w.WriteHeader(http.StatusBadGateway)
		case !bucket.Allow():
			t.count(&t.wasted)
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			t.count(&t.served)
			time.Sleep(20 * time.Millisecond)
		}
	}
}
