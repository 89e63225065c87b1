package ration_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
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
	random            *rand.Rand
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

func (a *simulatedAPI) call(context.Context, int) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	spend := func(d time.Duration) {
		a.mu.Unlock()
		defer a.mu.Lock()
		time.Sleep(d)
	}
	latency := a.latency + time.Duration(a.random.Int64N(int64(a.latency/100)))
	if a.jitter {
		latency = a.latency/2 + time.Duration(a.random.Int64N(int64(a.latency)))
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
		return 0, ration.Throttled(errBoom, wait)
	}
	if a.accepted++; a.accepted == a.changeAt && a.change != 0 {
		a.limit *= a.change
	}
	a.tokens--
	a.running++
	spend(latency)
	a.running--
	return 0, nil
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
	api := &simulatedAPI{scenario: s, random: rand.New(rand.NewPCG(1, 2)), began: time.Now(), tokens: s.limit, changeAt: calls / 3}
	var wg sync.WaitGroup
	var lost gauge
	for client := range clients {
		wg.Go(func() {
			l := ration.NewLimiter(ration.Unlimited)
			call := ration.Wrap(api.call, l, &ration.RetryPolicy{})
			assert.NoError(t, errOf(ration.Map(t.Context(), upTo(calls/clients), workers, func(ctx context.Context, i int) (int, error) {
				if _, err := call(ctx, i); err != nil {
					lost.add(1)
				}
				return 0, nil
			})))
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
		scenario{kind: bucket, limit: 100, latency: 20 * ms, retryAfter: true},
		scenario{kind: window, limit: 100, latency: 100 * ms, period: time.Minute},
		scenario{kind: window, limit: 100, latency: 100 * ms, period: time.Minute, retryAfter: true})
}

func TestSweep(t *testing.T) {
	for _, s := range sweep() {
		bubble(t, s.String(), func(t *testing.T) {
			o := s.run(t)
			flag := ""
			if o.lost > 0 || o.slowdown > 1.25 || o.refused > 0.05 {
				flag = "MISS"
			}
			fmt.Printf("%-48s %5.2fx %5.1f%% lost %d  w=%d r=%g %s\n", s, o.slowdown, 100*o.refused, o.lost, o.stats.LearnedLimit, math.Round(o.stats.LearnedRate*10)/10, flag)
		})
	}
}

func TestSweepNoise(t *testing.T) {
	for _, workers := range []int{1, 4, 64} {
		for _, latency := range []time.Duration{20 * ms, time.Second} {
			for name, bad := range map[string]func(i int, r *rand.Rand) bool{
				"1 in 11":    func(i int, _ *rand.Rand) bool { return i%11 == 3 },
				"1 in 20":    func(i int, _ *rand.Rand) bool { return i%20 == 3 },
				"2% random":  func(_ int, r *rand.Rand) bool { return r.IntN(50) == 0 },
				"10% random": func(_ int, r *rand.Rand) bool { return r.IntN(10) == 0 },
				"one call":   func(i int, _ *rand.Rand) bool { return i == 100 },
				"1 in 50":    func(i int, _ *rand.Rand) bool { return i%50 == 7 },
				"1 in 10":    func(i int, _ *rand.Rand) bool { return i%10 == 7 },
			} {
				bubble(t, name, func(t *testing.T) {
					run := func(fail error) time.Duration {
						r, mu := rand.New(rand.NewPCG(3, 4)), sync.Mutex{}
						start := time.Now()
						call := ration.Wrap(func(_ context.Context, i int) (int, error) {
							mu.Lock()
							b, d := bad(i, r), latency+time.Duration(r.Int64N(int64(latency/10)))
							mu.Unlock()
							if b {
								time.Sleep(d / 20)
								return 0, fail
							}
							time.Sleep(d)
							return 0, nil
						}, ration.NewLimiter(ration.Unlimited), &ration.RetryPolicy{})
						ration.Map(t.Context(), upTo(3000), workers, func(ctx context.Context, i int) (int, error) { call(ctx, i); return 0, nil })
						return time.Since(start)
					}
					base, got := run(errBoom), run(ration.Throttled(errBoom, 0))
					fmt.Printf("noise %-10s %2d workers %-6v %5.2fx 0.0%% lost 0 -\n", name, workers, latency, got.Seconds()/base.Seconds())
				})
			}
		}
	}
}
