package ration_test

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

func costing(ctx context.Context, estimate int) context.Context {
	ctx, _ = ration.WithCost(ctx, estimate)
	return ctx
}

func perMinute(n int) *ration.Limiter {
	return ration.NewLimiter(ration.Unlimited, ration.Quota(n, time.Minute))
}

// waitFor is how long a call of some cost has to wait.
func waitFor(t *testing.T, l *ration.Limiter, cost int) time.Duration {
	start := time.Now()
	require.NoError(t, do(costing(t.Context(), cost), l, succeed))
	return time.Since(start)
}

func TestAQuotaCountsCostsOverEveryWindow(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		if d.name == "Batch" { // which carries no caller's values
			return
		}
		l := perMinute(100)
		var starts journal[time.Duration]
		note := timing(&starts)
		for _, cost := range []int{60, 40, 0, 1, 100} {
			require.NoError(t, d.call(costing(t.Context(), cost), l, note))
			time.Sleep(time.Second)
		}
		assert.Equal(t, seconds(0, 1, 2, 60, 120), starts.all())
		assert.ErrorIs(t, d.call(costing(t.Context(), 101), l, mustNotRun(t)), ration.ErrInvalid)
	})
}

func TestACallWithoutACostCostsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited, ration.KeyQuota(2, time.Minute))
		var starts journal[time.Duration]
		note := timing(&starts)
		for _, view := range []*ration.Limiter{l.Key("a"), l.Key("a"), l.Key("b"), l, l, l, l.Key("a")} {
			require.NoError(t, do(t.Context(), view, note))
		}
		assert.Equal(t, seconds(0, 0, 0, 0, 0, 0, 60), starts.all())
	})
}

func TestSettleCorrectsACharge(t *testing.T) {
	bubble(t, "down, after the call, waking a waiter", func(t *testing.T) {
		l := perMinute(100)
		ctx, settle := ration.WithCost(t.Context(), 90)
		require.NoError(t, do(ctx, l, succeed))
		time.AfterFunc(time.Second, func() { settle(30) })
		assert.Equal(t, time.Second, waitFor(t, l, 70))
		assert.Equal(t, 59*time.Second, waitFor(t, l, 1))
	})
	bubble(t, "up, during the call, and again", func(t *testing.T) {
		l := perMinute(100)
		ctx, settle := ration.WithCost(t.Context(), 10)
		require.NoError(t, do(ctx, l, func(context.Context) error { settle(50); settle(5000); return nil }))
		assert.Equal(t, time.Minute, waitFor(t, l, 1))
		settle(0)
		assert.Equal(t, time.Minute, waitFor(t, l, 100))
	})
	bubble(t, "only for the last attempt", func(t *testing.T) {
		l := perMinute(100)
		ctx, settle := ration.WithCost(t.Context(), 30)
		var starts journal[time.Duration]
		call := ration.Wrap(ignoringInput(failing(&starts, errBoom, ration.Throttled(errBoom, 0))), l, &ration.RetryPolicy{Backoff: ration.Fixed(0)})
		require.NoError(t, errOf(call(ctx, 0)))
		settle(10)
		assert.Zero(t, waitFor(t, l, 60), "the failure stands, and the throttled attempt is refunded")
		assert.Equal(t, time.Minute, waitFor(t, l, 1))
	})
	assert.ErrorIs(t, panicOf(func() { ration.WithCost(t.Context(), -1) }).(error), ration.ErrInvalid)
}

func TestANestedCallIsNotChargedAgainForTheSameCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1, ration.Quota(100, time.Minute), ration.KeyQuota(80, time.Minute))
		ctx, settle := ration.WithCost(t.Context(), 70)
		tr := &ration.Transport{Limiter: l.Key("api"), Base: base(func(*http.Request) (*http.Response, error) { return reply(200, nil), nil })}
		start := time.Now()
		require.NoError(t, do(ctx, l, func(ctx context.Context) error {
			assert.True(t, fetch(tr, item(ctx, 1)))
			return do(costing(ctx, 30), l, succeed)
		}))
		settle(20)
		assert.Zero(t, time.Since(start))
		assert.Zero(t, waitFor(t, l.Key("api"), 50))
		assert.Equal(t, time.Minute, waitFor(t, l, 1))
	})
}

func TestCheapCallsNeverStarveADearOne(t *testing.T) {
	for name, c := range map[string]struct {
		quota ration.LimiterOption
		cheap func(*ration.Limiter) *ration.Limiter
	}{
		"on its key":     {ration.KeyQuota(100, time.Second), func(l *ration.Limiter) *ration.Limiter { return l }},
		"weightless":     {ration.KeyQuota(100, time.Second), func(l *ration.Limiter) *ration.Limiter { return l.Weight(0) }},
		"on another key": {ration.Quota(100, time.Second), func(l *ration.Limiter) *ration.Limiter { return l.Key("other") }},
	} {
		bubble(t, name, func(t *testing.T) {
			l := ration.NewLimiter(ration.Unlimited, c.quota).Key("k")
			var wg sync.WaitGroup
			defer wg.Wait()
			wg.Go(func() {
				arrivals(80, 10*time.Second, func(int) { assert.NoError(t, do(t.Context(), c.cheap(l), succeed)) })
			})
			time.Sleep(2 * time.Second)
			assert.LessOrEqual(t, waitFor(t, l, 100), time.Second)
		})
	}
}

func TestAQuotaRefusesOnlyWhatCannotStartInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := perMinute(100)
		first, settle := ration.WithCost(t.Context(), 100)
		go do(first, l, func(context.Context) error { time.Sleep(time.Second); settle(40); return nil })
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		start := time.Now()
		ctx, settleSecond := ration.WithCost(ctx, 50)
		assert.NoError(t, do(ctx, l, succeed))
		settleSecond(50)
		assert.ErrorIs(t, do(ctx, l, mustNotRun(t)), context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

// drawPrompts gives costs that vary a hundredfold, for about ten times a quota.
func drawPrompts(d dice, quota int) (costs []int, total int) {
	largest := float64(quota) / d.between(10, 100)
	for total < 10*quota {
		cost := int(d.between(largest/100, largest)) + 1
		costs, total = append(costs, cost), total+cost
	}
	return costs, total
}

func TestHighEstimatesCostLittleTime(t *testing.T) {
	var slowdowns journal[float64]
	eachDrawn(t, 10, func(t *testing.T, d dice) {
		quota, latency := int(d.between(3e4, 2e6)), d.duration(200*ms, 5*time.Second)
		costs, total := drawPrompts(d, quota)
		l, start := perMinute(quota), time.Now()
		type spent struct {
			at   time.Duration
			cost int
		}
		var log journal[spent]
		assert.Zero(t, runJob(len(costs), 256, func(i int) bool {
			ctx, settle := ration.WithCost(t.Context(), 3*costs[i])
			defer settle(costs[i])
			return do(ctx, l, func(context.Context) error {
				log.add(spent{time.Since(start), costs[i]})
				return lasting(latency)(ctx)
			}) == nil
		}))
		inWindow, all := 0, log.all()
		for window := all; len(all) > 0; all = all[1:] {
			for inWindow += all[0].cost; window[0].at+time.Minute <= all[0].at; window = window[1:] {
				inWindow -= window[0].cost
			}
			require.LessOrEqual(t, inWindow, quota)
		}
		slowdowns.add(time.Since(start).Minutes() / (float64(total) / float64(quota)))
	})
	t.Logf("time over ideal: median %.2f, worst %.2f", quantile(slowdowns.all(), 0.5), slices.Max(slowdowns.all()))
	assert.LessOrEqual(t, quantile(slowdowns.all(), 0.5), 1.1)
}

func TestSettlingJustAfterACallLosesNoWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := perMinute(1000)
		assert.Zero(t, runJob(50, 50, func(int) bool {
			ctx, settle := ration.WithCost(t.Context(), 300)
			defer settle(10)
			ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
			defer cancel()
			return do(ctx, l, lasting(time.Second)) == nil
		}))
	})
}
