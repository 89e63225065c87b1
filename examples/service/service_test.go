package main

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
	"github.com/ration/ration/examples/internal/web"
)

var quiet = slog.New(slog.DiscardHandler)

type vars struct {
	Total                     ration.Stats
	Keys                      map[string]ration.Stats
	Backfilled, NotBackfilled int
}

func readVars(t *testing.T, s *service) (v vars) {
	require.NoError(t, json.Unmarshal([]byte(s.vars.String()), &v))
	return v
}

func call(s *service, method, path string) int {
	reply := httptest.NewRecorder()
	s.routes().ServeHTTP(reply, httptest.NewRequest(method, path, nil))
	return reply.Code
}

func TestUsersGoAheadOfTheBackfillAtAnyLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService("http://upstream", web.InProcess{Handler: newUpstream()}, quiet)
		require.NoError(t, s.startBackfill(t.Context(), 2000))
		assert.Equal(t, http.StatusBadRequest, call(s, "PUT", "/limit/0"))
		for _, limit := range []string{"4", "1", "20"} { // the last is more than the upstream allows
			require.Equal(t, http.StatusOK, call(s, "PUT", "/limit/"+limit))
			time.Sleep(5 * time.Second)
			for range 10 {
				start := time.Now()
				assert.Equal(t, http.StatusOK, call(s, "GET", "/items/7"))
				assert.LessOrEqual(t, time.Since(start), 4*latency, "limit %s", limit)
			}
		}
		assert.InDelta(t, 6, readVars(t, s).Keys["upstream"].LearnedLimit, 1)

		require.NoError(t, s.stopBackfill(t.Context()))
		v := readVars(t, s)
		assert.Equal(t, ration.Stats{Limit: 20}, v.Total)
		assert.Positive(t, v.Backfilled)
		assert.Equal(t, 2000, v.Backfilled+v.NotBackfilled)
	})
}

func TestPrefetchesAreShedAndUsersAreNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService("http://upstream", web.InProcess{Handler: newUpstream()}, quiet)
		var answers tally
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		s.sendTraffic(ctx, 60, &answers)
		counts := answers.take()
		assert.InDelta(t, 400, counts[answer{"items", http.StatusOK}], 5)
		assert.Zero(t, counts[answer{"items", http.StatusServiceUnavailable}])
		assert.Greater(t, counts[answer{"prefetch", http.StatusServiceUnavailable}], 300)
	})
}

func TestTheBackfillRidesOutAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		api := newUpstream()
		s := newService("http://upstream", web.InProcess{Handler: api}, slog.New(slog.NewTextHandler(&log, nil)))
		switchOutage := func(method string) {
			api.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, "/outage", nil))
		}
		require.NoError(t, s.startBackfill(t.Context(), 500))
		time.Sleep(3 * time.Second)

		switchOutage("PUT")
		time.Sleep(20 * time.Second)
		assert.Equal(t, http.StatusBadGateway, call(s, "GET", "/items/7"))
		switchOutage("DELETE")
		time.Sleep(time.Second)
		assert.Equal(t, http.StatusOK, call(s, "GET", "/items/7"))

		require.NoError(t, s.backfill.Wait(t.Context()))
		assert.Equal(t, 500, readVars(t, s).Backfilled)
		assert.Regexp(t, "(?s)ration: down.*ration: recovered", log.String())
	})
}

func TestShutdownLetsARequestFinish(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	s := newService("http://upstream", web.InProcess{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/items/last" {
			interrupt()
		}
	})}, quiet)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	stopped := make(chan error)
	go func() { stopped <- s.serve(ctx, listener) }()
	_, err = web.Get(t.Context(), http.DefaultClient, "http://"+listener.Addr().String()+"/items/last")
	assert.NoError(t, err)
	assert.NoError(t, <-stopped)
	assert.Zero(t, readVars(t, s).Total.Running)
}
