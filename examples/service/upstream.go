package main

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/ration/ration/examples/internal/web"
)

const latency = 100 * time.Millisecond

// newUpstream returns an API that allows 6 requests at once. PUT /outage takes it down, and DELETE brings it back.
func newUpstream() http.Handler {
	var isDown atomic.Bool
	api := &web.ThrottledAPI{Limit: 6, Latency: latency}
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /outage", func(http.ResponseWriter, *http.Request) { isDown.Store(true) })
	mux.HandleFunc("DELETE /outage", func(http.ResponseWriter, *http.Request) { isDown.Store(false) })
	mux.HandleFunc("GET /items/", func(w http.ResponseWriter, r *http.Request) {
		if isDown.Load() {
			http.Error(w, "down", http.StatusBadGateway)
			return
		}
		api.ServeHTTP(w, r)
	})
	return mux
}
