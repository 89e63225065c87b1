package ration_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ration/ration"
)

type limitKind string

const (
	slots  limitKind = "slots"
	bucket limitKind = "bucket" // per second, with a tenth of that as burst
	window limitKind = "window" // per whole period
)

// A scenario is a job against a simulated API.
type scenario struct {
	kind         limitKind
	limit        float64
	latency      time.Duration
	period       time.Duration // of a window; 0: a second
	jitter       bool          // latencies vary by half either way
	slowRefusals bool          // a refusal takes as long as an answer, not a twentieth of that
	retryAfter   bool
	change       float64 // the limit is multiplied by this once a third of the job is done
	clients      int
}

func (s scenario) String() string {
	name := fmt.Sprintf("%s %g, %v", s.kind, s.limit, s.latency)
	for _, trait := range []struct {
		has  bool
		name string
	}{
		{s.period > 0, fmt.Sprint("per ", s.period)}, {s.jitter, "jitter"}, {s.slowRefusals, "slow refusals"},
		{s.retryAfter, "Retry-After"}, {s.change != 0, fmt.Sprint("times ", s.change)}, {s.clients > 0, "4 clients"},
	} {
		if trait.has {
			name += ", " + trait.name
		}
	}
	return name
}

// inFlight is how many calls at once it takes to reach a limit.
func (s scenario) inFlight(limit float64) float64 {
	if s.kind == slots {
		return limit
	}
	return limit * s.latency.Seconds() / max(s.period, time.Second).Seconds()
}

// A simulatedAPI enforces a scenario's limit, and counts.
type simulatedAPI struct {
	scenario
	mu                sync.Mutex
	began             time.Time
	running, tokens   float64
	refilled          time.Duration
	accepted, refused int
	firstWave         int // refusals of calls that were sent before any refusal had come back
	anyHeard          bool
	changeAt          int
}

func (a *simulatedAPI) admit() (ok bool, wait time.Duration) {
	now := time.Since(a.began)
	switch period := max(a.period, time.Second); a.kind {
	case slots:
		ok, wait = a.running < a.limit, time.Second
	case bucket:
		a.tokens = min(a.tokens+a.limit*(now-a.refilled).Seconds(), max(a.limit/10, 2))
		ok, wait = a.tokens >= 1, time.Second
	case window:
		if now/period != a.refilled/period {
			a.tokens = a.limit
		}
		ok, wait = a.tokens >= 1, (period - now%period + time.Second - 1).Truncate(time.Second)
	}
	if a.refilled = now; !a.retryAfter {
		wait = 0
	}
	return ok, wait
}

// A visitor is one call, with its own random numbers so that a run does not depend on how goroutines are scheduled.
type visitor struct{ *rand.Rand }

func (v visitor) Error() string { return "refused" }

func (v visitor) upTo(d time.Duration) time.Duration { return time.Duration(v.Int64N(int64(d))) }

// seededBackoff is the default back-off, drawn from the visitor that was refused.
var seededBackoff = &ration.RetryPolicy{Backoff: func(attempt int, err error) time.Duration {
	v, _ := errors.AsType[visitor](err)
	half := 50 * ms << (attempt - 1)
	return half + v.upTo(half)
}}

// job makes calls from so many workers, and returns how many were lost.
func job(t *testing.T, l *ration.Limiter, seed uint64, calls, workers int, api func(i int, v visitor) error) int {
	var lost gauge
	assert.NoError(t, errOf(ration.Map(t.Context(), upTo(calls), workers, valued(func(ctx context.Context, i int) error {
		v := visitor{rand.New(rand.NewPCG(seed, uint64(i)))}
		time.Sleep(time.Duration(4*uint64(i%workers) + seed)) // no two workers start together
		if errOf(ration.Wrap(valued(func(context.Context, int) error { return api(i, v) }), l, seededBackoff)(ctx, i)) != nil {
			lost.add(1)
		}
		return nil
	}))))
	return lost.started()
}

func (a *simulatedAPI) call(_ int, v visitor) error {
	time.Sleep(v.upTo(a.latency / 1000))
	a.mu.Lock()
	defer a.mu.Unlock()
	spend := func(d time.Duration) {
		a.mu.Unlock()
		defer a.mu.Lock()
		time.Sleep(d)
	}
	latency := a.latency + v.upTo(a.latency/100)
	if a.jitter {
		latency = a.latency/2 + v.upTo(a.latency)
	}
	ok, wait := a.admit()
	if !ok {
		if a.refused++; !a.anyHeard {
			a.firstWave++
		}
		if !a.slowRefusals {
			latency /= 20
		}
		spend(latency)
		a.anyHeard = true
		return ration.Throttled(v, wait)
	}
	if a.accepted++; a.accepted == a.changeAt && a.change != 0 {
		a.limit *= a.change
	}
	a.tokens--
	a.running++
	spend(latency)
	a.running--
	return nil
}

type outcome struct {
	slowdown, refused float64 // time over the ideal; share of calls refused after the first wave
	lost              int
	stats             ration.Stats
}

func (s scenario) run(t *testing.T) (o outcome) {
	highest := s.limit * max(s.change, 1)
	clients := max(s.clients, 1)
	workers := int(max(64, 2*s.inFlight(highest))) / clients
	calls := int(max(3000, 12*s.inFlight(highest), 8*highest)) / clients * clients
	api := &simulatedAPI{scenario: s, began: time.Now(), tokens: s.limit, changeAt: calls / 3}
	var wg sync.WaitGroup
	var lost gauge
	for client := range clients {
		wg.Go(func() {
			l := ration.NewLimiter(ration.Unlimited)
			lost.add(job(t, l, uint64(client), calls/clients, workers, api.call))
			if client == 0 {
				o.stats = l.Stats()
			}
		})
	}
	wg.Wait()
	each := func(limit float64) float64 { return s.latency.Seconds() / s.inFlight(limit) }
	ideal := float64(calls/3)*each(s.limit) + float64(calls-calls/3)*each(api.limit)
	if s.kind != slots {
		ideal += s.latency.Seconds()
	}
	o.slowdown, o.lost = time.Since(api.began).Seconds()/ideal, lost.started()
	o.refused = float64(api.refused-api.firstWave) / float64(calls)
	t.Logf("%s: %.2fx, %.1f%% refused, %d lost", s, o.slowdown, 100*o.refused, o.lost)
	return o
}

func sweep() (all []scenario) {
	for _, kind := range []limitKind{slots, bucket, window} {
		for _, limit := range []float64{2, 20, 200, 2000} {
			for _, latency := range []time.Duration{5 * ms, 100 * ms, 2 * time.Second} {
				all = append(all, scenario{kind: kind, limit: limit, latency: latency})
			}
		}
		for _, base := range []scenario{{limit: 10, latency: 20 * ms}, {limit: 50, latency: 50 * ms}, {limit: 100, latency: 500 * ms}} {
			for _, s := range []scenario{{jitter: true}, {slowRefusals: true}, {change: 0.2}, {change: 5}, {clients: 4}, {clients: 4, jitter: true}, {retryAfter: true}} {
				s.kind, s.limit, s.latency = kind, base.limit, base.latency
				all = append(all, s)
			}
		}
	}
	return append(all,
		scenario{kind: bucket, limit: 100, latency: 20 * ms},
		scenario{kind: bucket, limit: 5, latency: time.Second, retryAfter: true},
		scenario{kind: bucket, limit: 100, latency: 20 * ms, retryAfter: true},
		scenario{kind: window, limit: 100, latency: 100 * ms, period: time.Minute},
		scenario{kind: window, limit: 100, latency: 100 * ms, period: time.Minute, retryAfter: true})
}

// bounds are the aim, except where the learner is known to fall short of it. There they only guard against getting
// worse. docs/benchmarks.md has the figures.
func (s scenario) bounds() outcome {
	switch {
	case s.clients > 0 && s.limit <= 10 && s.kind != slots:
		return outcome{slowdown: 2.5, refused: 0.3, lost: 15}
	case s.clients > 0:
		return outcome{slowdown: 2.5, refused: 0.15}
	case s.kind == slots && s.latency == 5*ms && s.limit >= 200: // the whole job is shorter than one back-off
		return outcome{slowdown: 4.5, refused: 0.05}
	case s.kind == slots && s.retryAfter && s.limit <= 50: // two pauses, in a job of a few seconds
		return outcome{slowdown: 2, refused: 0.05}
	case s.kind == window && (s.latency == 2*time.Second && s.limit >= 200 || s.limit >= 50 && s != scenario{kind: window, limit: s.limit, latency: s.latency}):
		return outcome{slowdown: 1.9, refused: 0.12}
	}
	return outcome{slowdown: 1.25, refused: 0.05}
}

func TestSweep(t *testing.T) {
	for _, s := range sweep() {
		t.Run(s.String(), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				o := s.run(t)
				bound := s.bounds()
				assert.LessOrEqual(t, o.slowdown, bound.slowdown)
				assert.LessOrEqual(t, o.refused, bound.refused)
				assert.LessOrEqual(t, o.lost, bound.lost)
			})
		})
	}
}

var wide = flag.Bool("wide", false, "run TestWideSweep")

// TestWideSweep uses limits and latencies that the learner's constants were not chosen on.
func TestWideSweep(t *testing.T) {
	if !*wide {
		t.Skip("needs -wide")
	}
	var slowdowns []float64
	for _, kind := range []limitKind{slots, bucket, window} {
		for _, limit := range []float64{5, 33, 300} {
			for _, latency := range []time.Duration{12 * ms, 250 * ms, time.Second} {
				for _, s := range []scenario{{}, {jitter: true, slowRefusals: true}, {change: 0.2}, {change: 5}, {clients: 4, jitter: true}, {retryAfter: true}} {
					s.kind, s.limit, s.latency = kind, limit, latency
					bubble(t, s.String(), func(t *testing.T) {
						o := s.run(t)
						slowdowns = append(slowdowns, o.slowdown)
						assert.True(t, o.lost == 0 || s.clients > 0, "a lone client loses nothing")
					})
				}
			}
		}
	}
	slices.Sort(slowdowns)
	assert.Less(t, slowdowns[len(slowdowns)/2], 1.25)
}
