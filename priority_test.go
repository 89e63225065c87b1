package ration_test

import (
	"bytes"
	"context"
	"math"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

func submit(t *testing.T, ctx context.Context, q *ration.PriorityQueue[int], fn work) *ration.Future[int] {
	return submitTask(t, ctx, q, ration.Task[int]{Run: asFunc(fn)})
}

func submitTask[T any](t *testing.T, ctx context.Context, q *ration.PriorityQueue[T], task ration.Task[T]) *ration.Future[T] {
	t.Helper()
	f, err := q.Submit(ctx, task)
	require.NoError(t, err)
	return f
}

// queueTest gives a test a queue with one slot, which is taken for the first second.
func queueTest(t *testing.T, test func(*testing.T, *ration.Limiter, *ration.PriorityQueue[int])) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1)
		q := ration.NewPriorityQueue[int](l)
		submit(t, t.Context(), q, lasting(time.Second))
		test(t, l, q)
		require.NoError(t, q.Wait(t.Context()))
		assertIdle(t, l)
	})
}

func TestQueueKeepsSubmissionOrder(t *testing.T) {
	queueTest(t, func(t *testing.T, _ *ration.Limiter, q *ration.PriorityQueue[int]) {
		var order journal[int]
		for i := range 1000 {
			submit(t, t.Context(), q, order.noting(i))
		}
		assert.Equal(t, 1000, q.Len())
		require.NoError(t, q.Wait(t.Context()))
		assert.Equal(t, upTo(1000), order.all())
	})
}

func TestQueuesAndDirectCallsCompeteByPriority(t *testing.T) {
	queueTest(t, func(t *testing.T, l *ration.Limiter, q *ration.PriorityQueue[int]) {
		var order journal[string]
		ctx := ration.WithPriority(t.Context(), 2)
		submitTask(t, ctx, q, ration.Task[int]{Run: asFunc(order.noting("lowest")), Priority: math.MinInt})
		moved := submit(t, t.Context(), q, order.noting("moved"))
		submit(t, ctx, q, order.noting("context's"))
		submitTask(t, ctx, ration.NewPriorityQueue[string](l), ration.Task[string]{
			Priority: math.MaxInt,
			Run:      func(context.Context) (string, error) { order.add("other queue"); return "", nil },
		})
		assert.True(t, moved.SetPriority(2))
		require.NoError(t, do(ration.WithPriority(ctx, 1), l, order.noting("direct")))
		require.NoError(t, q.Wait(ctx))
		assert.Equal(t, []string{"other queue", "moved", "context's", "direct", "lowest"}, order.all())
		assert.False(t, moved.SetPriority(3))
	})
}

func TestTaskKeyAndWeight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(5)
		q := ration.NewPriorityQueue[int](l)
		submitTask(t, t.Context(), q, ration.Task[int]{Run: asFunc(lasting(ms)), Key: "k", Weight: 3})
		assert.Equal(t, 3, l.Key("k").Stats().Running)
		require.NoError(t, q.Wait(t.Context()))
	})
}

func TestCallbacksRunBeforeTheFutureIsDoneAndHoldNoSlot(t *testing.T) {
	queueTest(t, func(t *testing.T, l *ration.Limiter, q *ration.PriorityQueue[int]) {
		var heard journal[any]
		task := ration.Task[int]{
			OnSuccess: func(n int) { assert.NoError(t, do(t.Context(), l, lasting(ms))); heard.add(n) },
			OnError:   func(err error) { heard.add(err); runtime.Goexit() },
		}
		task.Run = func(context.Context) (int, error) { return 7, nil }
		f := submitTask(t, t.Context(), q, task)
		<-f.Done()
		assert.Equal(t, []any{7}, heard.all())
		<-f.Done()
		value, err := f.Wait(cancelled())
		assert.Equal(t, 7, value)
		assert.NoError(t, err)

		task.Run = func(context.Context) (int, error) { return 0, errBoom }
		assert.Same(t, errBoom, errOf(submitTask(t, t.Context(), q, task).Wait(t.Context())))
		assert.Equal(t, []any{7, errBoom}, heard.all())
	})
}

func TestClearAndCancel(t *testing.T) {
	queueTest(t, func(t *testing.T, l *ration.Limiter, q *ration.PriorityQueue[int]) {
		var errs journal[error]
		var futures []*ration.Future[int]
		for range 6 {
			futures = append(futures, submitTask(t, t.Context(), q, ration.Task[int]{Run: asFunc(mustNotRun(t)), OnError: errs.add}))
		}
		other := submit(t, t.Context(), ration.NewPriorityQueue[int](l), succeed)
		assert.True(t, futures[2].Cancel())
		assert.False(t, futures[2].Cancel())
		assert.Equal(t, 5, q.Clear())
		assert.Len(t, errs.all(), 6)
		assert.Zero(t, q.Len())
		for _, f := range futures {
			assert.Same(t, context.Canceled, errOf(f.Wait(t.Context())))
		}
		assert.NoError(t, errOf(other.Wait(t.Context())))
		assert.False(t, submit(t, t.Context(), q, lasting(ms)).Cancel(), "it is already running")
	})
}

func TestABlockedCallbackDelaysNoOtherRefusal(t *testing.T) {
	queueTest(t, func(t *testing.T, _ *ration.Limiter, q *ration.PriorityQueue[int]) {
		ctx, cancel := context.WithCancel(t.Context())
		var barrier sync.WaitGroup
		barrier.Add(5)
		for range 5 {
			submitTask(t, ctx, q, ration.Task[int]{Run: asFunc(mustNotRun(t)), OnError: func(error) { barrier.Done(); barrier.Wait() }})
		}
		cancel()
		synctest.Wait()
		assert.Zero(t, q.Len())
	})
}

func TestWaitIncludesTasksAddedMeanwhile(t *testing.T) {
	queueTest(t, func(t *testing.T, _ *ration.Limiter, q *ration.PriorityQueue[int]) {
		start := time.Now()
		submitTask(t, t.Context(), q, ration.Task[int]{Run: asFunc(succeed), OnSuccess: func(int) { submit(t, t.Context(), q, lasting(time.Second)) }})
		assert.Same(t, context.Canceled, q.Wait(cancelled()))
		require.NoError(t, q.Wait(t.Context()))
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}

func TestShutdownFailsWaitersWhenItsContextEnds(t *testing.T) {
	queueTest(t, func(t *testing.T, _ *ration.Limiter, q *ration.PriorityQueue[int]) {
		drained, abandoned := submit(t, t.Context(), q, lasting(time.Second)), submit(t, t.Context(), q, mustNotRun(t))
		ctx, cancel := context.WithTimeout(t.Context(), 1500*ms)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, q.Shutdown(ctx))
		assert.ErrorIs(t, errOf(abandoned.Wait(ctx)), ration.ErrClosed)
		assert.NoError(t, errOf(drained.Wait(t.Context())))
		assert.Same(t, ration.ErrClosed, errOf(q.Submit(t.Context(), ration.Task[int]{Run: asFunc(succeed)})))
	})
}

func TestSubmittersRaceShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := ration.NewPriorityQueue[int](ration.NewLimiter(4))
		var outcomes [100]atomic.Int32
		var wg sync.WaitGroup
		for i := range outcomes {
			wg.Go(func() {
				if i == 50 {
					assert.NoError(t, q.Shutdown(t.Context()))
				}
				if _, err := q.Submit(t.Context(), ration.Task[int]{Run: func(context.Context) (int, error) { return int(outcomes[i].Add(1)), nil }}); err != nil {
					assert.Same(t, ration.ErrClosed, err)
					outcomes[i].Add(1)
				}
			})
		}
		wg.Wait()
		for i := range outcomes {
			assert.EqualValues(t, 1, outcomes[i].Load())
		}
	})
}

func TestQueueBadArguments(t *testing.T) {
	q := ration.NewPriorityQueue[int](ration.NewLimiter(1))
	for name, err := range map[string]error{
		"Task.Run is nil": errOf(q.Submit(t.Context(), ration.Task[int]{})),
		"weight is -1":    errOf(q.Submit(t.Context(), ration.Task[int]{Run: boom, Weight: -1})),
		"weight is 2":     errOf(q.Submit(t.Context(), ration.Task[int]{Run: boom, Weight: 2})),
		"limiter is nil":  panicOf(func() { ration.NewPriorityQueue[int](nil) }).(error),
	} {
		assert.ErrorIs(t, err, ration.ErrInvalid)
		assert.ErrorContains(t, err, name)
	}
	assert.NoError(t, q.Wait(t.Context()))
}

func TestAQueuedTasksPanicEndsTheProcess(t *testing.T) {
	output := crashOutput(t, func() {
		q := ration.NewPriorityQueue[int](ration.NewLimiter(1))
		_, _ = submitTask(t, t.Context(), q, ration.Task[int]{Run: boom}).Wait(t.Context())
	})
	assert.Contains(t, output, "ration_test.boom")
}

func TestAQueuedTaskRunsUnderItsOwnLabels(t *testing.T) {
	queueTest(t, func(t *testing.T, _ *ration.Limiter, q *ration.PriorityQueue[int]) {
		for _, job := range []string{"first", "second"} {
			submit(t, pprof.WithLabels(t.Context(), pprof.Labels("job", job)), q, func(context.Context) error {
				var profile bytes.Buffer
				assert.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
				assert.Contains(t, profile.String(), `{"job":"`+job+`"}`)
				return nil
			})
		}
	})
}

func TestABacklogNeedsNoGoroutinesAndLittleMemory(t *testing.T) {
	queueTest(t, func(t *testing.T, _ *ration.Limiter, q *ration.PriorityQueue[int]) {
		const tasks = 50_000
		task := ration.Task[int]{Run: asFunc(succeed)}
		goroutines, before := runtime.NumGoroutine(), liveHeap()
		for i := range tasks {
			task.Priority = i * 7919 % 5000
			submitTask(t, t.Context(), q, task)
		}
		assertGoroutinesAtMost(t, goroutines)
		assert.LessOrEqual(t, (liveHeap()-before)/tasks, int64(160))
		require.NoError(t, q.Wait(t.Context()))
		assert.Less(t, liveHeap()-before, int64(200_000))
	})
}

func TestAnObserversGoexitStrandsNoFuture(t *testing.T) {
	for _, kind := range []ration.EventKind{ration.Finished, ration.Refused} {
		bubble(t, string(kind), func(t *testing.T) {
			l := ration.NewLimiter(1, ration.Observe(func(e ration.Event) {
				if e.Kind == kind {
					runtime.Goexit()
				}
			}))
			if kind == ration.Refused {
				l.Pause()
			}
			f := spawn(t, t.Context(), l, succeed)
			f.Cancel()
			assert.NotErrorIs(t, await(patient(t), f), context.DeadlineExceeded)
		})
	}
}

func TestUsingAQueueJustAsItsRateOpensLosesNoWakeUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := ration.NewPriorityQueue[int](ration.NewLimiter(4, ration.Rate(1, ms)))
		for range 200 {
			submitTask(t, t.Context(), q, ration.Task[int]{Run: asFunc(succeed), OnSuccess: func(int) { time.Sleep(ms); q.Len() }})
		}
		assert.NoError(t, q.Wait(patient(t)))
	})
}

func TestTasksThatSubmitTheirSuccessorsDoNotPileUp(t *testing.T) {
	q := ration.NewPriorityQueue[int](ration.NewLimiter(1))
	before, generation := liveHeap(), 0
	var next work
	next = func(ctx context.Context) error {
		if generation++; generation < 10_000 {
			submit(t, ctx, q, next)
			return nil
		}
		assert.Less(t, liveHeap()-before, int64(100_000))
		return ctx.Err()
	}
	submit(t, t.Context(), q, next)
	require.NoError(t, q.Wait(t.Context()))
}
