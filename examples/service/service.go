package main

import (
	"context"
	"expvar"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"sync"

	"github.com/ration/ration"
	"github.com/ration/ration/examples/internal/web"
)

const (
	userPriority     = 10
	backfillPriority = -10
)

// A service looks items up in an upstream API, for its users at once and for a backfill when there is room.
type service struct {
	upstream string
	limiter  *ration.Limiter // the whole budget for the upstream
	client   *http.Client
	backfill *ration.PriorityQueue[[]byte]
	stored   sync.Map // item bodies by id; it stands in for a database
	vars     expvar.Map
}

func newService(upstream string, base http.RoundTripper) *service {
	limiter := ration.NewLimiter(4)
	s := &service{
		upstream: upstream,
		limiter:  limiter,
		client:   &http.Client{Transport: &ration.Transport{Base: base, Limiter: limiter.Key("upstream")}},
		backfill: ration.NewPriorityQueue[[]byte](limiter),
	}
	s.vars.Set("total", expvar.Func(func() any { return limiter.Stats() }))
	s.vars.Set("upstream", expvar.Func(func() any { return limiter.Key("upstream").Stats() }))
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
			OnSuccess: func(body []byte) { s.stored.Store(id, body); s.vars.Add("backfilled", 1) },
			OnError:   func(error) { s.vars.Add("notBackfilled", 1) },
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *service) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /items/{id}", s.getItem)
	mux.HandleFunc("PUT /limit/{n}", s.putLimit)
	mux.Handle("GET /debug/vars", expvar.Handler())
	return mux
}

func (s *service) getItem(w http.ResponseWriter, r *http.Request) {
	body, err := s.fetch(ration.WithPriority(r.Context(), userPriority), r.PathValue("id"))
	if err != nil {
		slog.Warn("upstream failed", "error", err)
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
