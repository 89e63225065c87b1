package ration_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ration/ration"
)

// A silentServer never refuses. It queues, and goes on working for callers who have left.
type silentServer struct {
	mu       sync.Mutex
	random   *rand.Rand
	latency  latency
	capacity int
	busy     int
	queue    []chan struct{}
	working  sync.WaitGroup
	times    []float64 // at the server, over the time that the work needed
	requests int
}

func (s *silentServer) call(ctx context.Context) error {
	done, start := make(chan struct{}), time.Now()
	s.mu.Lock()
	s.requests++
	s.queue = append(s.queue, done)
	s.startWork()
	s.mu.Unlock()
	select {
	case <-done:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.times = append(s.times, time.Since(start).Seconds()/s.latency.mean.Seconds())
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *silentServer) startWork() {
	for ; s.busy < s.capacity && len(s.queue) > 0; s.queue = s.queue[1:] {
		done, needs := s.queue[0], s.latency.draw(s.random)
		s.busy++
		s.working.Go(func() {
			time.Sleep(needs)
			close(done)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.busy--
			s.startWork()
		})
	}
}

func (s *silentServer) setCapacity(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.capacity = n
	s.startWork()
}

// stop drops the work that is left.
func (s *silentServer) stop() {
	s.setCapacity(0)
	s.working.Wait()
}

func (s *silentServer) perSecond() float64 { return float64(s.capacity) / s.latency.mean.Seconds() }
func (s *silentServer) String() string     { return fmt.Sprintf("capacity %d, %+v", s.capacity, s.latency) }

func drawSilentServer(d dice) *silentServer {
	return &silentServer{random: d.Rand, capacity: int(d.between(3, 301)), latency: latency{d.duration(10*ms, 500*ms), d.IntN(3) == 0}}
}

func within(timeout time.Duration, call func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return call(ctx) == nil
}

// judgeShares is given each scenario's share of the possible work. A few can show only that the median is near the
// target, so it checks them all only with -scenarios.
func judgeShares(t *testing.T, least float64, scenario func(*testing.T, dice) float64) {
	var shares journal[float64]
	eachDrawn(t, 3, func(t *testing.T, d dice) { shares.add(scenario(t, d)) })
	t.Logf("share of the possible work: median %.2f, 1 in 10 below %.2f, worst %.2f",
		quantile(shares.all(), 0.5), quantile(shares.all(), 0.1), quantile(shares.all(), 1e-9))
	assert.GreaterOrEqual(t, quantile(shares.all(), 0.5), 0.9*least)
	if *scenarios > 0 {
		assert.GreaterOrEqual(t, quantile(shares.all(), 1e-9), least)
	}
}

func TestAJobFindsASilentServersCapacity(t *testing.T) {
	for name, c := range map[string]struct {
		opts  []ration.LimiterOption
		least float64
	}{"adaptive": {[]ration.LimiterOption{ration.Adaptive()}, 0.9}, "timeouts": {nil, 0.5}} {
		t.Run(name, func(t *testing.T) {
			judgeShares(t, c.least, func(t *testing.T, d dice) float64 {
				s, start := drawSilentServer(d), time.Now()
				defer s.stop()
				timeout, calls := max(time.Second, 10*s.latency.mean), max(20_000, 300*s.capacity)
				call := ration.Wrap(ignoringInput(s.call), ration.NewLimiter(ration.Unlimited, c.opts...), &ration.RetryPolicy{Timeout: timeout})
				lost := runJob(calls, 1500, func(i int) bool { return errOf(call(t.Context(), i)) == nil })
				share := float64(calls-lost) / time.Since(start).Seconds() / s.perSecond()
				t.Logf("%.2f of the work, %d lost: %v", share, lost, s)
				assert.Zero(t, lost)
				return share
			})
		})
	}
}

func TestAJobThatIsSomewhatTooMuchForASilentServerLosesNothing(t *testing.T) {
	judgeShares(t, 0.45, func(t *testing.T, d dice) float64 {
		s, start := drawSilentServer(d), time.Now()
		defer s.stop()
		patience := d.between(3, 12)
		timeout, workers := time.Duration(patience*float64(s.latency.mean)), min(int(d.between(1.2, 10)*patience)*s.capacity, 2000)
		call := ration.Wrap(ignoringInput(s.call), ration.NewLimiter(ration.Unlimited), &ration.RetryPolicy{Timeout: timeout})
		calls := 20 * workers
		assert.Zero(t, runJob(calls, workers, func(i int) bool { return errOf(call(t.Context(), i)) == nil }))
		return float64(calls) / time.Since(start).Seconds() / s.perSecond()
	})
}

func TestAdaptiveFollowsCapacityUnderLiveOverload(t *testing.T) {
	judgeShares(t, 0.9, func(t *testing.T, d dice) float64 {
		s, l := drawSilentServer(d), ration.NewLimiter(ration.Unlimited, ration.Adaptive())
		defer s.stop()
		half, later := time.Duration(max(200, 4000/s.capacity))*s.latency.mean, oneOf(d, (s.capacity+1)/2, 2*s.capacity)
		rate, deadline, description := 2*s.perSecond(), max(time.Second, 10*s.latency.mean), s.String()
		possible := half.Seconds() * float64(s.capacity+later) / s.latency.mean.Seconds()
		time.AfterFunc(half, func() { s.setCapacity(later) })
		start := time.Now()
		var inTime gauge
		arrivals(rate, 2*half, func(int) {
			if within(deadline, func(ctx context.Context) error { return do(ctx, l, s.call) }) && time.Since(start) <= 2*half {
				inTime.add(1)
			}
		})
		share, atServer := float64(inTime.started())/possible, quantile(s.times, 0.5)
		t.Logf("%.2f of the work, in %.2f times the unloaded time: %s, then %d", share, atServer, description, later)
		if *scenarios > 0 {
			assert.LessOrEqual(t, atServer, 2.0)
		}
		return share
	})
}

func TestAdaptiveShedsNothingFromAHealthyServer(t *testing.T) {
	for _, name := range []string{"mixed", "stepping"} {
		t.Run(name, func(t *testing.T) {
			judgeShares(t, 0.99, func(t *testing.T, d dice) float64 {
				fast, slowShare, inFlight := latency{d.duration(10*ms, 200*ms), d.IntN(3) == 0}, d.between(0.05, 0.5), d.between(1, 50)
				l, rate := ration.NewLimiter(ration.Unlimited, ration.Adaptive()), inFlight/fast.mean.Seconds()
				needs := make([]time.Duration, int(max(3000, 400*inFlight)))
				for i := range needs {
					needs[i] = min(fast.draw(d.Rand), 2*fast.mean)
					if name == "mixed" && d.Float64() < slowShare || name == "stepping" && i > len(needs)/2 {
						needs[i] *= 10
					}
				}
				var served gauge
				arrivals(rate, time.Duration(float64(len(needs))/rate*float64(time.Second)), func(i int) {
					if within(40*fast.mean, func(ctx context.Context) error {
						return do(ctx, l, func(ctx context.Context) error { return takes(ctx, needs[i]) })
					}) {
						served.add(1)
					}
				})
				share := float64(served.started()) / float64(len(needs))
				t.Logf("%.3f of the work: %+v, %.0f in flight, %.2f slow", share, fast, inFlight, slowShare)
				return share
			})
		})
	}
}

func TestAdaptiveIsNotMisledByOddCalls(t *testing.T) {
	for name, odd := range map[string]work{"lucky": succeed, "fast errors": alwaysFail} {
		bubble(t, name, func(t *testing.T) {
			s := &silentServer{random: rand.New(rand.NewPCG(1, 1)), capacity: 40, latency: quick}
			defer s.stop()
			l, start := ration.NewLimiter(ration.Unlimited, ration.Adaptive()), time.Now()
			runJob(30_000, 500, func(i int) bool {
				if i%100 == 0 {
					_ = do(t.Context(), l, odd)
				}
				return do(t.Context(), l, s.call) == nil
			})
			assert.Greater(t, 30_000/time.Since(start).Seconds(), 0.85*s.perSecond())
			assert.Less(t, quantile(s.times, 0.5), 2.5)
		})
	}
}

func TestAdaptiveStaysUnderTheConfiguredLimitAndLearnsFromPermits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(50, ration.Adaptive())
		var g gauge
		assert.Zero(t, runJob(5000, 200, func(int) bool {
			permit, err := l.Acquire(t.Context())
			defer permit.Release()
			g.during(10 * ms)
			return err == nil
		}))
		assert.Equal(t, 50, g.peak())
		assert.Equal(t, 50, l.Stats().LearnedLimit)
	})
}

func TestAdaptiveSparesCallsThatNeedMostOfTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited, ration.Adaptive())
		var lost gauge
		arrivals(100, 5*time.Minute, func(int) {
			if !within(time.Second, func(ctx context.Context) error { return do(ctx, l, taking(800*ms, nil)) }) {
				lost.add(1)
			}
		})
		assert.Less(t, lost.started(), 300)
	})
}

func TestAdaptiveRecoversFromAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const from, until = 30 * time.Second, 90 * time.Second
		l, start := ration.NewLimiter(ration.Unlimited, ration.Adaptive()), time.Now()
		var failures journal[float64]
		arrivals(100, 3*time.Minute, func(int) {
			now, needs := time.Since(start), 500*ms
			if from <= now && now < until {
				needs = time.Hour
			}
			ok := within(2*time.Second, func(ctx context.Context) error { return do(ctx, l, taking(needs, nil)) })
			if !ok {
				failures.add(now.Seconds())
			}
		})
		assert.Less(t, quantile(failures.all(), 1), until.Seconds()+3)
	})
}

func TestAdaptiveGrowsForAnyWeight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := ration.NewLimiter(ration.Unlimited, ration.Adaptive()).Weight(5), time.Now()
		assert.Zero(t, runJob(3000, 50, func(int) bool { return do(t.Context(), l, lasting(20*ms)) == nil }))
		assert.Less(t, time.Since(start), 4*time.Second)
	})
}
