package main

import (
	"context"
	"encoding/json"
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

const latency = 100 * time.Millisecond

type vars struct {
	Total, Upstream           ration.Stats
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
		s := newService("http://upstream", web.InProcess{Handler: &web.ThrottledAPI{Limit: 6, Latency: latency}})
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
		assert.InDelta(t, 6, readVars(t, s).Upstream.LearnedLimit, 1)

		require.NoError(t, s.stopBackfill(t.Context()))
		v := readVars(t, s)
		assert.Equal(t, ration.Stats{Limit: 20}, v.Total)
		assert.Positive(t, v.Backfilled)
		assert.Equal(t, 2000, v.Backfilled+v.NotBackfilled)
	})
}

func TestShutdownLetsARequestFinish(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	s := newService("http://upstream", web.InProcess{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/items/last" {
			interrupt()
		}
	})})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	stopped := make(chan error)
	go func() { stopped <- s.serve(ctx, listener) }()
	_, err = web.Get(t.Context(), http.DefaultClient, "http://"+listener.Addr().String()+"/items/last")
	assert.NoError(t, err)
	assert.NoError(t, <-stopped)
	assert.Zero(t, readVars(t, s).Total.Running)
}
