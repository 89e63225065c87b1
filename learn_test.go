package ration_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

func TestStatsShowWhichKindOfLimitWasLearned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stats := scenario{kind: slots, limit: 8, latency: 20 * ms}.run(t).stats
		assert.InDelta(t, 8, stats.LearnedLimit, 1)
		assert.Zero(t, stats.LearnedRate)

		stats = scenario{kind: bucket, limit: 100, latency: 20 * ms}.run(t).stats
		assert.Zero(t, stats.LearnedLimit)
		assert.InEpsilon(t, 100, stats.LearnedRate, 0.3)
	})
}

func newSlotAPI(limit float64) *simulatedAPI {
	return &simulatedAPI{scenario: scenario{kind: slots, limit: limit, latency: 20 * ms}, began: time.Now()}
}

func TestEachKeyLearnsAloneAndForgets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited)
		assert.Zero(t, job(t, l.Key("small"), 1, 500, 32, newSlotAPI(3).call))
		assert.InDelta(t, 3, l.Key("small").Stats().LearnedLimit, 1)
		assert.Equal(t, ration.Stats{Limit: ration.Unlimited}, l.Key("large").Stats())
		assert.Equal(t, ration.Stats{Limit: ration.Unlimited}, l.Stats())
		time.Sleep(3 * time.Minute)
		assert.Equal(t, ration.Stats{Limit: ration.Unlimited}, l.Key("small").Stats())
	})
}

func TestLearningRecoversButNeverPassesWhatWasConfigured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, api := ration.NewLimiter(12), newSlotAPI(3)
		assert.Zero(t, job(t, l, 1, 500, 32, api.call))
		api.limit = 1000
		var g gauge
		assert.Zero(t, job(t, l, 2, 2000, 32, func(i int, v visitor) error { g.add(1); defer g.add(-1); return api.call(i, v) }))
		assert.Equal(t, 12, g.peak())
		assert.LessOrEqual(t, l.Stats().LearnedLimit, 12)
	})
}

func TestEveryRetrierLearns(t *testing.T) {
	eachRetrier(t, "Retry", func(t *testing.T, r retrier, _ *ration.Limiter) {
		l := ration.NewLimiter(ration.Unlimited)
		var running, refused atomic.Int64
		assert.NoError(t, errOf(ration.Map(t.Context(), upTo(1000), 32, valued(func(ctx context.Context, _ int) error {
			return r.call(ctx, l, ration.RetryPolicy{Backoff: ration.Exponential(100*ms, time.Second)}, func(context.Context) error {
				if running.Add(1) > 4 {
					running.Add(-1)
					refused.Add(1)
					time.Sleep(ms)
					return ration.Throttled(errBoom, 0)
				}
				defer running.Add(-1)
				time.Sleep(20 * ms)
				return nil
			})
		}))))
		assert.Less(t, refused.Load(), int64(100))
	})
}

func TestStatsShowAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(4)
		require.Error(t, do(t.Context(), l, func(context.Context) error { return ration.Throttled(errBoom, time.Minute) }))
		time.Sleep(time.Second)
		assert.Equal(t, 59*time.Second, l.Stats().ResumesIn)
	})
}

func TestRefusalsThatAreNotAboutLoadCostLittle(t *testing.T) {
	for name, c := range map[string]struct {
		refuses    func(i int, v visitor) bool
		throughput float64
	}{
		"2% at random":   {func(_ int, v visitor) bool { return v.IntN(50) == 0 }, 0.8},
		"one call":       {func(i int, _ visitor) bool { return i == 100 }, 0.8},
		"one call in 50": {func(i int, _ visitor) bool { return i%50 == 7 }, 0.8},
		"10% at random":  {func(_ int, v visitor) bool { return v.IntN(10) == 0 }, 0.2},
	} {
		for _, workers := range []int{1, 4, 64} {
			for _, latency := range []time.Duration{20 * ms, time.Second} {
				bubble(t, fmt.Sprint(name, ", ", workers, " workers, ", latency), func(t *testing.T) {
					elapsed := func(mark func(error) error) float64 {
						start := time.Now()
						job(t, ration.NewLimiter(ration.Unlimited), 1, 2000, workers, func(i int, v visitor) error {
							if c.refuses(i, v) {
								time.Sleep(latency / 20)
								return mark(v)
							}
							time.Sleep(latency + v.upTo(latency/10))
							return nil
						})
						return time.Since(start).Seconds()
					}
					kept := elapsed(func(err error) error { return err }) / elapsed(func(err error) error { return ration.Throttled(err, 0) })
					t.Logf("%s: %.0f%% of the throughput", t.Name(), 100*kept)
					assert.GreaterOrEqual(t, kept, c.throughput)
				})
			}
		}
	}
}

func TestEveryCallEndsAgainstAHostThatRefusesEverything(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Second} {
		bubble(t, fmt.Sprint("wait ", wait), func(t *testing.T) {
			var attempts atomic.Int64
			start := time.Now()
			assert.Equal(t, 600, job(t, ration.NewLimiter(ration.Unlimited), 1, 600, 64, func(_ int, v visitor) error {
				attempts.Add(1)
				time.Sleep(ms)
				return ration.Throttled(v, wait)
			}))
			assert.EqualValues(t, 600*6, attempts.Load())
			assert.Less(t, time.Since(start), 10*time.Minute)
		})
	}
}
