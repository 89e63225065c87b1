package ration_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

// arrivals makes calls at a steady rate, each on a goroutine of its own, and waits for them.
func arrivals(perSecond float64, lasting time.Duration, call func(i int)) {
	var wg sync.WaitGroup
	for i := range int(perSecond * lasting.Seconds()) {
		wg.Go(func() { call(i) })
		time.Sleep(time.Duration(float64(time.Second) / perSecond))
	}
	wg.Wait()
}

// takes is a call that honours its context.
func takes(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestOverloadWithDeadlinesKeepsTheSlotsUseful(t *testing.T) {
	for name, draw := range map[string]func(*rand.Rand) float64{
		"steady":      func(*rand.Rand) float64 { return 1 },
		"uniform":     func(r *rand.Rand) float64 { return 0.2 + 1.6*r.Float64() },
		"exponential": (*rand.Rand).ExpFloat64,
	} {
		for _, d := range doors[:4] {
			bubble(t, name+" "+d.name, func(t *testing.T) {
				l := ration.NewLimiter(10)
				var finished atomic.Int64
				arrivals(200, 30*time.Second, func(i int) {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					needs := time.Duration(draw(rand.New(rand.NewPCG(1, uint64(i)))) * float64(100*ms))
					if err := d.call(ctx, l, func(ctx context.Context) error { return takes(ctx, needs) }); err == nil {
						finished.Add(1)
					} else {
						assert.ErrorIs(t, err, context.DeadlineExceeded)
					}
				})
				assert.Greater(t, finished.Load(), int64(2800), "of about 3,000")
			})
		}
	}
}

func TestALateCallStillStartsIfNobodyWaitsBehindIt(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(1)
		c := crowd{t: t, door: d}
		c.startMany(2, l, lasting(time.Second))
		ctx, cancel := context.WithTimeout(t.Context(), 2100*ms)
		defer cancel()
		assert.NoError(t, d.call(ctx, l, succeed))
	})
}

func TestACallThatCannotStartInTimeIsRefusedAtOnce(t *testing.T) {
	throttle := func(context.Context) error { return ration.Throttled(errBoom, time.Minute) }
	eachDoor(t, func(t *testing.T, d door) {
		for l, first := range map[*ration.Limiter]work{
			ration.NewLimiter(1):                                          throttle,
			ration.NewLimiter(1).Key("k"):                                 throttle,
			ration.NewLimiter(1, ration.Rate(1, time.Minute)):             succeed,
			ration.NewLimiter(1, ration.KeyRate(1, time.Minute)).Key("k"): succeed,
		} {
			_ = do(t.Context(), l, first)
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			start := time.Now()
			assert.ErrorIs(t, d.call(ctx, l, mustNotRun(t)), context.DeadlineExceeded)
			assert.Zero(t, time.Since(start))
			assert.NoError(t, d.call(patient(t), l, succeed))
		}
	})
}

func TestAWaitThatOutlastsTheirDeadlineRefusesThoseInLine(t *testing.T) {
	for name, c := range map[string]struct {
		option ration.LimiterOption
		err    error
	}{
		"named wait": {ration.KeyLimit(1), ration.Throttled(errBoom, time.Minute)},
		"Rate":       {ration.Rate(1, time.Minute), nil},
		"KeyRate":    {ration.KeyRate(1, time.Minute), nil},
	} {
		bubble(t, name, func(t *testing.T) {
			l, start := ration.NewLimiter(1, c.option).Key("k"), time.Now()
			l.Pause()
			others := crowd{t: t, door: door{call: do}}
			others.Go(func() { _ = do(t.Context(), l, func(context.Context) error { return c.err }) })
			synctest.Wait()
			others.start(t.Context(), l, succeed) // it has no deadline, and stays at the front
			time.AfterFunc(time.Second, l.Resume)
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			assert.ErrorIs(t, do(ctx, l, mustNotRun(t)), context.DeadlineExceeded)
			assert.Equal(t, time.Second, time.Since(start))
			others.Wait()
		})
	}
}

func TestAFullQueueShedsTheLeastImportant(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(10, ration.MaxQueue(50))
		var shed atomic.Int64
		arrivals(220, 10*time.Second, func(i int) {
			ctx, urgent := t.Context(), i%11 == 0
			if urgent {
				ctx = ration.WithPriority(ctx, 10)
			}
			if err := d.call(ctx, l, lasting(100*ms)); err != nil {
				shed.Add(1)
				assert.ErrorIs(t, err, ration.ErrQueueFull)
				assert.False(t, urgent)
			}
		})
		assert.InDelta(t, 1150, shed.Load(), 30)
	})
}

func TestOneKeyCannotFillTheQueueForAll(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(1, ration.MaxQueue(5))
		time.AfterFunc(time.Second, occupy(t, l).Release)
		var shed journal[int]
		var wg sync.WaitGroup
		for i := range 5 {
			wg.Go(func() {
				if errors.Is(d.call(t.Context(), l.Key("busy"), succeed), ration.ErrQueueFull) {
					shed.add(i)
				}
			})
			synctest.Wait()
		}
		assert.NoError(t, d.call(t.Context(), l.Key("other"), succeed))
		wg.Wait()
		assert.Equal(t, map[bool][]int{false: {4}}[d.name == "Submit"], shed.all())
	})
}

func TestAcceptedTasksMakeRoomOnlyUpToTwiceTheBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1, ration.MaxQueue(3))
		l.Pause()
		q := ration.NewPriorityQueue[int](l)
		for priority, room := range []int{3, 3, 0} {
			task := ration.Task[int]{Run: asFunc(succeed), Priority: priority, OnError: func(err error) { t.Error(err) }}
			for range room {
				submitTask(t, t.Context(), q, task)
			}
			assert.Same(t, ration.ErrQueueFull, errOf(q.Submit(t.Context(), task)))
		}
		l.Resume()
		require.NoError(t, q.Wait(t.Context()))
	})
}

func TestMaxQueueWait(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l, start := ration.NewLimiter(1, ration.MaxQueueWait(time.Second)), time.Now()
		time.AfterFunc(1500*ms, occupy(t, l).Release)
		assert.ErrorIs(t, d.call(t.Context(), l, mustNotRun(t)), ration.ErrQueueFull)
		assert.Equal(t, time.Second, time.Since(start))
		assert.NoError(t, d.call(t.Context(), l, lasting(time.Minute)))
	})
}

func TestACallWhoseTaskHasAFreeSlotIsNotShed(t *testing.T) {
	bubble(t, "while the task runs Each's iterator", func(t *testing.T) {
		l := ration.NewLimiter(1, ration.MaxQueue(0))
		rows := func(yield func(int) bool) { yield(0); time.Sleep(ms) }
		assert.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			return ration.Each(ctx, rows, 1, func(ctx context.Context, _ int) error { return do(ctx, l, succeed) })
		}))
	})
	bubble(t, "once a sibling has given it back", func(t *testing.T) {
		l := ration.NewLimiter(1, ration.MaxQueue(1), ration.Rate(2, time.Second))
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() {
			time.Sleep(500 * ms)
			assert.NoError(t, do(ration.WithPriority(t.Context(), 1), l, succeed))
		})
		assert.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			return ration.Run(ctx, 2,
				func(ctx context.Context) error { return do(ctx, l, lasting(10*ms)) },
				func(ctx context.Context) error { time.Sleep(ms); return do(ctx, l, succeed) })
		}))
	})
}

func TestALateCallIsNotRefusedWithoutReason(t *testing.T) {
	fifty := func(t *testing.T, l *ration.Limiter, timeout, each time.Duration) {
		assert.Zero(t, errOf(ration.Map(t.Context(), upTo(50), 50, valued(func(ctx context.Context, _ int) error {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return do(ctx, l, lasting(each))
		}))))
	}
	bubble(t, "there are slots for all", func(t *testing.T) {
		l := ration.NewLimiter(100)
		require.NoError(t, do(t.Context(), l, lasting(300*ms)))
		l.Pause()
		time.AfterFunc(600*ms, l.Resume)
		fifty(t, l, time.Second, 300*ms)
	})
	bubble(t, "one call on another key was slow", func(t *testing.T) {
		l := ration.NewLimiter(1)
		go do(t.Context(), l.Key("report"), lasting(20*time.Second))
		synctest.Wait()
		fifty(t, l.Key("fast"), 25*time.Second, ms)
	})
}

func TestMaxQueueWaitLeavesOutAWaitThatTheServiceNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(4, ration.MaxQueueWait(time.Second))
		var starts journal[time.Duration]
		call := ration.Wrap(ignoringInput(failing(&starts, ration.Throttled(nil, 2*time.Second))), l, &ration.RetryPolicy{Backoff: ration.Fixed(ms)})
		assert.NoError(t, errOf(call(t.Context(), 0)))
		assert.Equal(t, seconds(0, 2), starts.all())
	})
}
