package ration_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ration/ration"
)

func drawLimitedAPI(d dice) *limitedAPI {
	a := &limitedAPI{
		kind:    oneOf(d, slots, bucket, fixedWindow, slidingWindow, slotsAndRate),
		rate:    d.between(2, 300),
		latency: latency{d.duration(10*ms, 2*time.Second), d.IntN(2) == 0},
		style:   oneOf(d, bare429, retryAfter, bare503),
		change:  1,
		random:  rand.New(rand.NewPCG(d.Uint64(), 0)),
	}
	a.roundTrip = d.duration(ms, min(a.latency.mean, 100*ms))
	switch inFlight := a.rate * a.latency.mean.Seconds(); a.kind {
	case slots:
		a.slots = math.Ceil(inFlight)
	case slotsAndRate:
		a.slots = math.Ceil(inFlight * d.between(0.7, 3))
		fallthrough
	case bucket:
		a.burst = max(a.rate*d.between(0.1, 5), 2)
	default:
		a.period = d.duration(time.Second, time.Minute).Round(time.Second)
	}
	return a
}

// A jobResult is how a job went against a limit.
type jobResult struct {
	slowdown float64 // its time over the ideal
	refused  float64 // the share of requests that the limit refused
	lost     int
}

// runAgainst runs a job that lasts at least a minute, 8 windows, 50 round trips and 20 calls a worker, with two to six times the
// workers that the limit has room for.
func runAgainst(t *testing.T, d dice, a *limitedAPI, replicas int) jobResult {
	rate := a.perSecond()
	calls := int(max(1000, rate*max(time.Minute, 8*a.period, 50*a.latency.mean).Seconds()))
	calls = min(calls, max(20_000, 4*a.quota())) / replicas * replicas
	inFlight := rate * max(a.change, 1) * a.latency.mean.Seconds()
	workers := int(max(d.between(16, 64), d.between(2, 6)*inFlight))/replicas + 1
	calls = max(calls, 20*workers*replicas, 400*replicas)
	if a.change != 1 {
		a.changeAt = calls / 3
	}
	description := fmt.Sprint(a, ", badEvery ", a.badEvery)

	time.Sleep(time.Duration(d.Int64N(int64(time.Minute)))) // windows do not begin with the job
	start := time.Now()
	var lost gauge
	var took atomic.Int64 // until the last good URL was done
	var wg sync.WaitGroup
	for range replicas {
		wg.Go(func() {
			tr := &ration.Transport{Base: a}
			lost.add(runJob(calls/replicas, workers, func(i int) bool {
				ok := fetch(tr, item(t.Context(), i))
				if !a.isBad(i) {
					took.Store(int64(time.Since(start)))
				}
				return ok || a.isBad(i)
			}))
		})
	}
	wg.Wait()
	ideal := float64(a.changeAt)/rate + float64(calls-a.changeAt)/a.perSecond() + a.latency.mean.Seconds()
	r := jobResult{time.Duration(took.Load()).Seconds() / ideal, float64(a.refused) / float64(a.refused+a.accepted), lost.started()}
	t.Logf("%.2fx, %.0f%% refused, %d lost: %s; %d calls, %d × %d workers", r.slowdown, 100*r.refused, r.lost, description, calls, replicas, workers)
	return r
}

// TestLimitsAreFound needs a few hundred scenarios to judge the tail, and does that only with -scenarios.
func TestLimitsAreFound(t *testing.T) {
	for _, c := range []struct {
		name                       string
		vary                       func(d dice, a *limitedAPI) (replicas int)
		median, nineInTen, refused float64
	}{
		{"steady", func(dice, *limitedAPI) int { return 1 }, 1.1, 1.4, 0.15},
		{"moving", func(d dice, a *limitedAPI) int { a.change = oneOf(d, 0.25, 4); return 1 }, 1.1, 1.4, 0.15},
		{"noisy", func(d dice, a *limitedAPI) int { a.noise = 0.03 + 0.12*d.Float64(); return 1 }, 1.2, 1.8, 0.15},
		{"bad URLs", func(d dice, a *limitedAPI) int { a.badEvery = int(d.between(20, 1000)); return 1 }, 1.3, 3, 0.25},
		{"replicas", func(d dice, _ *limitedAPI) int { return 3 + d.IntN(10) }, 1.3, 2.2, 0.35},
	} {
		t.Run(c.name, func(t *testing.T) {
			var slowdowns, refused journal[float64]
			var lost, jobsWithLoss gauge
			eachDrawn(t, 12, func(t *testing.T, d dice) {
				a := drawLimitedAPI(d)
				r := runAgainst(t, d, a, c.vary(d, a))
				if a.style != bare503 { // which is a failure, and spends attempts
					assert.Zero(t, r.lost)
				}
				lost.add(r.lost)
				jobsWithLoss.add(min(r.lost, 1))
				slowdowns.add(r.slowdown)
				refused.add(r.refused)
			})
			median, nineInTen, worst := quantile(slowdowns.all(), 0.5), quantile(slowdowns.all(), 0.9), quantile(slowdowns.all(), 1)
			t.Logf("time over ideal: median %.2f, 9 in 10 %.2f, worst %.2f; refused: median %.1f%%, 9 in 10 %.1f%%; %d lost in %d jobs",
				median, nineInTen, worst, 100*quantile(refused.all(), 0.5), 100*quantile(refused.all(), 0.9), lost.started(), jobsWithLoss.started())
			assert.LessOrEqual(t, median, c.nineInTen)
			if *scenarios > 0 {
				assert.LessOrEqual(t, median, c.median)
				assert.LessOrEqual(t, nineInTen, c.nineInTen)
				assert.LessOrEqual(t, worst, 4.0)
				assert.LessOrEqual(t, quantile(refused.all(), 0.9), c.refused)
				assert.Zero(t, lost.started())
			}
		})
	}
}
