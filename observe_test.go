package ration_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

func TestKeysAreThoseInUseOrRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(4, ration.KeyLimit(2))
		defer occupy(t, l.Key("busy")).Release()
		l.Key("paused").Pause()
		require.NoError(t, do(t.Context(), l.Key("forgotten"), succeed))
		assert.Equal(t, map[string]ration.Stats{"busy": {Limit: 2, Running: 1}, "paused": {Limit: 2, Paused: true}}, maps.Collect(l.Keys()))

		tr := &ration.Transport{Base: steadyAPI(&limitedAPI{kind: slots, slots: 3})}
		runJob(500, 32, func(i int) bool { return fetch(tr, item(t.Context(), i)) })
		stats := maps.Collect(tr.Keys())["api.test:80"]
		assert.Positive(t, float64(stats.LearnedLimit)+stats.LearnedRate)
	})
}

type traceID struct{}

func TestRetriesAndHedgesAreEvents(t *testing.T) {
	eachRetrier(t, "Retry", func(t *testing.T, r retrier, _ *ration.Limiter) {
		var events journal[ration.Event]
		l := ration.NewLimiter(2, ration.Observe(func(e ration.Event) {
			if e.Kind == ration.Retrying || e.Kind == ration.Hedged {
				assert.Equal(t, r.name != "Batch", e.Context.Value(traceID{}) != nil)
				events.add(ration.Event{Kind: e.Kind, Attempt: e.Attempt, Backoff: e.Backoff, Err: e.Err})
			}
		}))
		warmUp(t, l)
		ctx, policy := context.WithValue(t.Context(), traceID{}, 1), ration.RetryPolicy{Hedge: 0.05, Backoff: ration.Fixed(time.Second)}
		require.NoError(t, r.call(ctx, l, policy, inTurn(alwaysFail, taking(time.Hour, nil), succeed)))
		assert.Equal(t, []ration.Event{{Kind: ration.Retrying, Attempt: 1, Backoff: time.Second, Err: errBoom}, {Kind: ration.Hedged, Attempt: 2}}, events.all())
	})
}

func TestEventsAccountForPausesAndBackoffsOnce(t *testing.T) {
	eachRetrier(t, "Retry", func(t *testing.T, r retrier, _ *ration.Limiter) {
		var idle, throttled journal[time.Duration]
		l := ration.NewLimiter(2, ration.Observe(func(e ration.Event) {
			if e.Kind == ration.Started {
				idle.add(e.Backoff + e.Waited)
			}
			if e.Throttled {
				throttled.add(e.Backoff)
			}
		}))
		start, refuse := time.Now(), taking(0, ration.Throttled(errBoom, time.Second))
		require.NoError(t, r.call(t.Context(), l, ration.RetryPolicy{}, inTurn(refuse, alwaysFail, succeed)))
		var told time.Duration
		for _, d := range idle.all() {
			told += d
		}
		assert.InDelta(t, time.Since(start), told, float64(10*ms)) // a batch waits to fill
		assert.Len(t, throttled.all(), 2, "Finished and Retrying")
	})
}

func TestAWaitHasAReason(t *testing.T) {
	for reason, c := range map[string]struct {
		limit int
		opts  []ration.LimiterOption
		first work
	}{
		"the limit":                         {1, nil, lasting(time.Second)},
		"the key's limit":                   {2, []ration.LimiterOption{ration.KeyLimit(1)}, lasting(time.Second)},
		"a rate or a quota":                 {2, []ration.LimiterOption{ration.Rate(1, time.Second)}, succeed},
		"a wait that the service asked for": {2, nil, taking(0, ration.Throttled(nil, time.Second))},
	} {
		bubble(t, reason, func(t *testing.T) {
			var log bytes.Buffer
			logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
			l := ration.NewLimiter(c.limit, append(c.opts, ration.Log(logger))...).Key("k")
			go do(t.Context(), l, c.first)
			synctest.Wait()
			require.NoError(t, do(t.Context(), l, succeed))
			synctest.Wait()
			assert.Contains(t, log.String(), `msg="ration: started" key=k priority=0 waited=1s for="`+reason+`"`)
		})
	}
}

func TestLogsLeaveOutTheURLOfAClientsError(t *testing.T) {
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	fail := func(_ context.Context, address string) (int, error) {
		return 0, fmt.Errorf("loading: %w", &url.Error{Op: "Get", URL: address, Err: errBoom})
	}
	opts := ration.SequenceOptions[string, int]{
		Limiter: ration.NewLimiter(1, ration.Log(logger)), Logger: logger, Retry: ration.RetryPolicy{Attempts: 2, Backoff: ration.Fixed(0)},
	}
	assert.ErrorContains(t, errOf(ration.Sequence(fail, opts)(t.Context(), []string{"http://api.test/?key=secret"})), "secret")
	assert.Contains(t, log.String(), "loading: Get request: boom")
	assert.NotContains(t, log.String(), "secret")
}

func TestTheLogSaysWhyCallsAreSlow(t *testing.T) {
	logOf := func(run func(l *ration.Limiter)) string {
		var log bytes.Buffer
		run(ration.NewLimiter(ration.Unlimited, ration.Log(slog.New(slog.NewTextHandler(&log, nil)))))
		return log.String()
	}
	bubble(t, "a limit", func(t *testing.T) {
		log := logOf(func(l *ration.Limiter) {
			job(t, l.Key("api"), ration.RetryPolicy{}, 5000, steadyAPI(&limitedAPI{kind: slots, slots: 8}).call)
		})
		assert.Regexp(t, `key=api reason="calls are held to \d+ at once, as the service is throttling"`, log)
		assert.Less(t, len(log), 5000, "small changes are not told")
	})
	bubble(t, "a wait", func(t *testing.T) {
		assert.Contains(t, logOf(func(l *ration.Limiter) {
			require.Error(t, do(t.Context(), l, func(context.Context) error { return ration.Throttled(nil, time.Minute) }))
		}), "calls wait for 1m0s")
	})
	bubble(t, "an outage", func(t *testing.T) {
		assert.Regexp(t, `(?s)^[^\n]*WARN msg="ration: down".*INFO msg="ration: recovered"`, logOf(func(l *ration.Limiter) {
			api := &faultyAPI{fault: outage, status: 502, from: time.Second, until: 9 * time.Second, latency: quick}
			workload{calls: 1000, workers: 16}.run(api, func(api http.RoundTripper) http.RoundTripper { return &ration.Transport{Base: api, Limiter: l} })
		}))
	})
}
