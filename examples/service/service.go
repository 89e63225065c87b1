package main

import (
	"context"
	"expvar"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/ration/ration"
	"github.com/ration/ration/examples/internal/web"
)

const (
	userPriority     = 10
	prefetchPriority = 0
	backfillPriority = -10

	requestTimeout = 2 * time.Second
)

// A service looks items up in an upstream API: for its users first, then for prefetches, and for a backfill when there
// is room.
type service struct {
	upstream string
	inbound  *ration.Limiter // requests in progress
	limiter  *ration.Limiter // the whole budget for the upstream
	client   *http.Client
	backfill *ration.PriorityQueue[[]byte]
	stored   sync.Map // item bodies by id; it stands in for a database
	vars     expvar.Map
}

func newService(upstream string, base http.RoundTripper, logger *slog.Logger) *service {
	limiter := ration.NewLimiter(4, ration.Log(logger))
	s := &service{
		upstream: upstream,
		inbound:  ration.NewLimiter(8, ration.MaxQueue(8), ration.MaxQueueWait(requestTimeout/2)),
		limiter:  limiter,
		client:   &http.Client{Transport: &ration.Transport{Base: base, Limiter: limiter.Key("upstream")}},
		backfill: ration.NewPriorityQueue[[]byte](limiter),
	}
	s.vars.Set("total", expvar.Func(func() any { return limiter.Stats() }))
	s.vars.Set("keys", expvar.Func(func() any { return maps.Collect(limiter.Keys()) }))
	s.vars.Set("inbound", expvar.Func(func() any { return s.inbound.Stats() }))
	s.vars.Set("backfillWaiting", expvar.Func(func() any { return s.backfill.Len() }))
	return s
}

func (s *service) fetch(ctx context.Context, id string) ([]byte, error) {
	return web.Get(ctx, s.client, s.upstream+"/items/"+url.PathEscape(id))
}

// startBackfill queues the items. Each task's request runs in that task's slot, at its priority.
func (s *service) startBackfill(ctx context.Context, items int) error {
	ctx = ration.WithPriority(ctx, backfillPriority)
	for i := range items {
		id := strconv.Itoa(i)
		_, err := s.backfill.Submit(ctx, ration.Task[[]byte]{
			Run:       func(ctx context.Context) ([]byte, error) { return s.fetch(ctx, id) },
			Retry:     &ration.RetryPolicy{Attempts: 3}, // for the few that fail before an outage is plain
			OnSuccess: func(body []byte) { s.stored.Store(id, body); s.vars.Add("backfilled", 1) },
			OnError:   func(error) { s.vars.Add("notBackfilled", 1) },
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *service) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /items/{id}", s.admit(userPriority, s.getItem))
	mux.Handle("GET /prefetch/{id}", s.admit(prefetchPriority, s.getItem))
	mux.HandleFunc("PUT /limit/{n}", s.putLimit)
	mux.Handle("GET /debug/vars", expvar.Handler())
	return mux
}

// admit sheds the least important requests when too many wait. The priority goes on to the handler's own calls.
func (s *service) admit(priority int, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(ration.WithPriority(r.Context(), priority), requestTimeout)
		defer cancel()
		permit, err := s.inbound.Acquire(ctx)
		if err != nil {
			http.Error(w, "too busy", http.StatusServiceUnavailable)
			return
		}
		defer permit.Release()
		next(w, r.WithContext(ctx))
	}
}

func (s *service) getItem(w http.ResponseWriter, r *http.Request) {
	body, err := s.fetch(r.Context(), r.PathValue("id"))
	if err != nil {
		http.Error(w, "upstream failed", http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "text/plain")
	w.Write(body)
}

func (s *service) putLimit(w http.ResponseWriter, r *http.Request) {
	n, err := strconv.Atoi(r.PathValue("n"))
	if err == nil {
		err = s.limiter.SetLimit(n)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	fmt.Fprintln(w, "limit is", n)
}

// stopBackfill drops the items that have not started, and lets the rest finish.
func (s *service) stopBackfill(ctx context.Context) error {
	s.backfill.Clear()
	return s.backfill.Shutdown(ctx)
}
