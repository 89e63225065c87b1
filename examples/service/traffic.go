package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

type answer struct {
	route  string
	status int
}

// A tally counts the answers to the service's own traffic.
type tally struct {
	mu     sync.Mutex
	counts map[answer]int
}

func (t *tally) add(a answer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[answer]int{}
	}
	t.counts[a]++
}

func (t *tally) take() (counts map[answer]int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts, t.counts = t.counts, nil
	return counts
}

// sendTraffic calls the service's handlers until ctx ends. One request in three is a user's, and the rest are prefetches.
func (s *service) sendTraffic(ctx context.Context, perSecond int, answers *tally) {
	var requests sync.WaitGroup
	defer requests.Wait()
	routes := s.routes()
	for i := 0; perSecond > 0 && ctx.Err() == nil; i++ {
		route := [...]string{"items", "prefetch", "prefetch"}[i%3]
		requests.Go(func() {
			reply := httptest.NewRecorder()
			routes.ServeHTTP(reply, httptest.NewRequest("GET", fmt.Sprintf("/%s/%d", route, i), nil))
			answers.add(answer{route, reply.Code})
		})
		time.Sleep(time.Second / time.Duration(perSecond))
	}
}

// watch sends traffic, and prints a line each second until ctx ends.
func (s *service) watch(ctx context.Context, out io.Writer, perSecond int) {
	var answers tally
	go s.sendTraffic(ctx, perSecond, &answers)
	for range time.Tick(time.Second) {
		if ctx.Err() != nil {
			return
		}
		counts, upstream := answers.take(), s.limiter.Key("upstream").Stats()
		for _, route := range []string{"items", "prefetch"} {
			fmt.Fprintf(out, "%s %2d ok %2d shed %2d failed | ", route, counts[answer{route, http.StatusOK}],
				counts[answer{route, http.StatusServiceUnavailable}], counts[answer{route, http.StatusBadGateway}])
		}
		fmt.Fprintf(out, "upstream %d running %d waiting, learned limit %d | backfill %d left\n",
			upstream.Running, upstream.Waiting, upstream.LearnedLimit, s.backfill.Len())
	}
}
