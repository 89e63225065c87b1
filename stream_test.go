package ration_test

import (
	"context"
	"iter"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

// An endless input counts what was read from it.
type endless struct {
	read    atomic.Int64
	reading atomic.Bool
}

func (e *endless) values(yield func(int) bool) {
	e.reading.Store(true)
	defer e.reading.Store(false)
	for yield(int(e.read.Add(1) - 1)) {
	}
}

func identity(_ context.Context, i int) (int, error) { return i, nil }

func TestEachHoldsAtMostTwiceItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, limit := range []int{1, 5} {
			var in endless
			var ended atomic.Int64
			err := ration.Each(t.Context(), in.values, limit, func(_ context.Context, i int) error {
				time.Sleep(time.Duration(1+i%7) * ms)
				assert.LessOrEqual(t, in.read.Load()-ended.Load(), int64(2*limit))
				if ended.Add(1) == 100 {
					return errBoom
				}
				return nil
			})
			assert.Same(t, errBoom, err)
			assert.False(t, in.reading.Load())
		}
	})
}

func TestStreamHoldsAtMostFourTimesItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for limit, most := range map[int]int{1: 4, 5: 20, ration.Unlimited: 100_000} {
			var in endless
			for i, err := range ration.Stream(t.Context(), in.values, limit, identity) {
				require.NoError(t, err)
				time.Sleep(ms)
				assert.LessOrEqual(t, int(in.read.Load())-i, most)
				if i == 3000 {
					break
				}
			}
			assert.False(t, in.reading.Load())
		}
	})
}

func TestStreamYieldsEveryOutcomeInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream := ration.Stream(t.Context(), slices.Values(upTo(5)), 3, func(_ context.Context, i int) (int, error) {
			time.Sleep(time.Duration(5-i) * ms)
			if i == 3 {
				runtime.Goexit()
			}
			return i, map[int]error{1: errBoom}[i]
		})
		for range 2 {
			var values []int
			var errs []error
			for value, err := range stream {
				values, errs = append(values, value), append(errs, err)
			}
			assert.Equal(t, []int{0, 1, 2, 0, 4}, values)
			assert.Equal(t, []error{nil, errBoom, nil, ration.ErrGoexit, nil}, errs)
		}
	})
}

func TestStreamOverlapsTasksWithASlowLoopBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		for range ration.Stream(t.Context(), slices.Values(upTo(100)), 4, valued(func(context.Context, int) error { time.Sleep(4 * ms); return nil })) {
			time.Sleep(ms)
		}
		assert.Equal(t, 104*ms, time.Since(start))
	})
}

func TestStreamYieldsWhileItsInputIsBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		unblock := make(chan struct{})
		var errs []error
		for _, err := range ration.Stream(ctx, func(yield func(int) bool) { yield(1); <-unblock }, 2, identity) {
			if errs = append(errs, err); err != nil {
				close(unblock)
			}
		}
		assert.Equal(t, []error{nil, context.DeadlineExceeded}, errs)
	})
}

func TestLeavingAStreamEndsItsTasks(t *testing.T) {
	for name, leave := range map[string]func(){"break": func() {}, "panic": explode} {
		bubble(t, name, func(t *testing.T) {
			var in endless
			var g gauge
			panicOf(func() {
				for range ration.Stream(t.Context(), in.values, 4, valued(func(ctx context.Context, i int) error {
					g.add(1)
					defer g.add(-1)
					if i > 0 {
						<-ctx.Done()
					}
					time.Sleep(ms)
					return nil
				})) {
					leave()
					break
				}
			})
			assert.Zero(t, g.running())
			assert.False(t, in.reading.Load())
		})
	}
}

func eachIteratorUser(t *testing.T, test func(t *testing.T, run func(context.Context, iter.Seq[int], step) error)) {
	bubble(t, "Each", func(t *testing.T) {
		test(t, func(ctx context.Context, in iter.Seq[int], task step) error { return ration.Each(ctx, in, 2, task) })
	})
	bubble(t, "Stream", func(t *testing.T) {
		test(t, func(ctx context.Context, in iter.Seq[int], task step) (last error) {
			for _, last = range ration.Stream(ctx, in, 2, valued(task)) {
			}
			return last
		})
	})
}

func TestAnInputsPanicWaitsForTheTasks(t *testing.T) {
	eachIteratorUser(t, func(t *testing.T, run func(context.Context, iter.Seq[int], step) error) {
		var g gauge
		raised := panicOf(func() {
			_ = run(t.Context(), func(yield func(int) bool) { yield(0); time.Sleep(ms); explode() },
				func(ctx context.Context, _ int) error { g.add(1); <-ctx.Done(); time.Sleep(ms); g.add(-1); return nil })
		})
		assert.ErrorIs(t, raised.(error), errBoom)
		assert.Zero(t, g.running())
	})
}

func TestAnInputEndedByTheContextIsNotSuccess(t *testing.T) {
	eachIteratorUser(t, func(t *testing.T, run func(context.Context, iter.Seq[int], step) error) {
		ctx, cancel := context.WithTimeout(t.Context(), ms)
		defer cancel()
		err := run(ctx, func(yield func(int) bool) { yield(0); <-ctx.Done() }, func(context.Context, int) error { return nil })
		assert.Equal(t, context.DeadlineExceeded, err)
	})
}

func TestConsumeReceivesOnlyWhatItRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := filled(100)
		var g gauge
		err := ration.Consume(t.Context(), in, 4, func(_ context.Context, i int) error {
			g.during(time.Duration(1+i) * ms)
			return map[int]error{9: errBoom}[i]
		})
		assert.Same(t, errBoom, err)
		assert.Equal(t, 100, g.started()+len(in))
	})
}

func TestConsumeOnAnIdleChannel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := make(chan int)
		fail := func(context.Context, int) error { time.Sleep(ms); return errBoom }
		assert.ErrorIs(t, ration.Consume(t.Context(), in, 0, fail), ration.ErrInvalid)

		go func() { in <- 1 }()
		assert.Same(t, errBoom, ration.Consume(t.Context(), in, 4, fail))

		ctx, cancel := context.WithTimeout(t.Context(), ms)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, ration.Consume(ctx, in, 4, fail))
	})
}

func TestConsumeFillsItsLimitFromAnUnbufferedChannel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := make(chan int)
		go func() {
			defer close(in)
			for i := range 40 {
				in <- i
			}
		}()
		start := time.Now()
		require.NoError(t, ration.Consume(t.Context(), in, 8, func(context.Context, int) error { time.Sleep(ms); return nil }))
		assert.Equal(t, 5*ms, time.Since(start))
	})
}

func TestStreamForgetsWhatItYielded(t *testing.T) {
	var in endless
	before := liveHeap()
	for i := range ration.Stream(t.Context(), in.values, 8, identity) {
		if i == 200_000 {
			assert.Less(t, liveHeap()-before, int64(200_000))
			break
		}
	}
}

func TestConsumeLosesNothingToABadLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := make(chan int)
		go func() { in <- 7 }()
		synctest.Wait()
		var ran journal[int]
		assert.ErrorIs(t, ration.Consume(t.Context(), in, 0, func(_ context.Context, n int) error { ran.add(n); return nil }), ration.ErrInvalid)
		assert.Equal(t, []int{7}, ran.all())
	})
}
