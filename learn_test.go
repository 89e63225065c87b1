package ration_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

// call is the API as a function that returns Throttled.
func (a *limitedAPI) call(context.Context) error {
	if !fetch(a, nil) {
		return ration.Throttled(errBoom, 0)
	}
	return nil
}

// job returns how many calls it lost.
func job(t *testing.T, l *ration.Limiter, p ration.RetryPolicy, calls int, fn work) int {
	wrapped := ration.Wrap(ignoringInput(fn), l, &p)
	return runJob(calls, 32, func(i int) bool { return errOf(wrapped(t.Context(), i)) == nil })
}

func TestStatsShowWhichKindOfLimitWasLearned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited)
		assert.Zero(t, job(t, l.Key("slots"), ration.RetryPolicy{}, 2000, steadyAPI(&limitedAPI{kind: slots, slots: 3}).call))
		stats := l.Key("slots").Stats()
		assert.InDelta(t, 3, stats.LearnedLimit, 1)
		assert.Zero(t, stats.LearnedRate)

		assert.Zero(t, job(t, l.Key("rate"), ration.RetryPolicy{}, 2000, steadyAPI(&limitedAPI{kind: bucket, rate: 100, burst: 5}).call))
		stats = l.Key("rate").Stats()
		assert.Zero(t, stats.LearnedLimit)
		assert.InEpsilon(t, 100, stats.LearnedRate, 0.4)

		assert.Equal(t, ration.Stats{Limit: ration.Unlimited}, l.Key("other").Stats())
		assert.Equal(t, ration.Stats{Limit: ration.Unlimited}, l.Stats())
		time.Sleep(3 * time.Minute)
		assert.Equal(t, ration.Stats{Limit: ration.Unlimited}, l.Key("rate").Stats())
	})
}

func TestLearningRecoversButNeverPassesWhatWasConfigured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(12)
		assert.Zero(t, job(t, l, ration.RetryPolicy{}, 500, steadyAPI(&limitedAPI{kind: slots, slots: 3}).call))
		var g gauge
		assert.Zero(t, job(t, l, ration.RetryPolicy{}, 2000, g.lasting(50*ms)))
		assert.Equal(t, 12, g.peak())
		assert.LessOrEqual(t, l.Stats().LearnedLimit, 12)
	})
}

func TestTimeoutsNeverRaiseALearnedLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited)
		require.Zero(t, job(t, l, ration.RetryPolicy{}, 500, steadyAPI(&limitedAPI{kind: slots, slots: 4}).call))
		hang := func(ctx context.Context) error { return takes(ctx, time.Hour) }
		assert.Equal(t, 100, job(t, l, ration.RetryPolicy{Attempts: 2, Timeout: 100 * ms}, 100, hang))
		assert.LessOrEqual(t, l.Stats().LearnedLimit, 5)
	})
}

func TestEveryRetrierLearns(t *testing.T) {
	eachRetrier(t, "Retry", func(t *testing.T, r retrier, _ *ration.Limiter) {
		l, api := ration.NewLimiter(ration.Unlimited), steadyAPI(&limitedAPI{kind: slots, slots: 4})
		policy := ration.RetryPolicy{Backoff: ration.Exponential(100*ms, time.Second)}
		assert.Zero(t, runJob(1000, 32, func(int) bool { return r.call(t.Context(), l, policy, api.call) == nil }))
		assert.Less(t, api.refused, 120)
	})
}

func TestNoLearningKeepsOnlyNamedWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited, ration.NoLearning())
		job(t, l, ration.RetryPolicy{}, 500, steadyAPI(&limitedAPI{kind: slots, slots: 3}).call)
		assert.Equal(t, ration.Stats{Limit: ration.Unlimited}, l.Stats())
		require.Error(t, do(t.Context(), l, func(context.Context) error { return ration.Throttled(errBoom, time.Minute) }))
		time.Sleep(time.Second)
		assert.Equal(t, 59*time.Second, l.Stats().ResumesIn)
	})
}

func TestEveryCallEndsAgainstAServiceThatRefusesEverything(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Second} {
		var attempts atomic.Int64
		refuse := func(context.Context) error {
			attempts.Add(1)
			time.Sleep(ms)
			return ration.Throttled(errBoom, wait)
		}
		bubble(t, "after MaxWait, with a wait of "+wait.String(), func(t *testing.T) {
			start := time.Now()
			assert.Equal(t, 600, job(t, ration.NewLimiter(ration.Unlimited), ration.RetryPolicy{}, 600, refuse))
			assert.LessOrEqual(t, attempts.Swap(0), int64(600*6+200))
			assert.Greater(t, time.Since(start), 2*time.Minute)
			assert.Less(t, time.Since(start), 5*time.Minute)
		})
		bubble(t, "after the attempts that were asked for, with a wait of "+wait.String(), func(t *testing.T) {
			assert.Equal(t, 60, job(t, ration.NewLimiter(ration.Unlimited), ration.RetryPolicy{Attempts: 3}, 60, refuse))
			assert.EqualValues(t, 60*3, attempts.Swap(0))
		})
	}
}

func TestAGuessNeverHoldsACallUntilItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		broken.Store(true)
		tr := &ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
			time.Sleep(10 * ms)
			if broken.Load() {
				return reply(429, nil), nil
			}
			return reply(200, nil), nil
		})}
		time.AfterFunc(10*time.Second, func() { broken.Store(false) })
		arrivals(200, 20*time.Second, func(i int) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			if mended := !broken.Load(); !fetch(tr, item(ctx, i)) {
				assert.False(t, mended, "call %d", i)
			}
		})
	})
}
