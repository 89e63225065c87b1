package ration_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

type batchCall struct {
	at   time.Duration
	keys []int
}

// A batchTest looks keys up in a backend that multiplies them by ten.
type batchTest struct {
	sync.WaitGroup
	t      *testing.T
	calls  journal[batchCall]
	lookup func(context.Context, int) (int, error)
}

func newBatchTest(t *testing.T, opts ration.BatchOptions[int], backend work) *batchTest {
	b, start := &batchTest{t: t}, time.Now()
	b.lookup = ration.Batch(func(ctx context.Context, keys []int) (map[int]int, error) {
		b.calls.add(batchCall{time.Since(start), slices.Sorted(slices.Values(keys))})
		values := map[int]int{-2: 0}
		for _, key := range keys {
			values[key] = key * 10
		}
		delete(values, -1)
		clear(keys)
		return values, backend(ctx)
	}, opts)
	return b
}

func (b *batchTest) expect(ctx context.Context, key int, want error) {
	b.Go(func() {
		got, err := b.lookup(ctx, key)
		if assert.ErrorIs(b.t, err, want) && want == nil {
			assert.Equal(b.t, key*10, got)
		}
	})
	synctest.Wait()
}

func (b *batchTest) finish() []batchCall {
	b.Wait()
	return b.calls.all()
}

func TestFullBatchesLeaveAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBatchTest(t, ration.BatchOptions[int]{}, succeed)
		for key := range 250 {
			b.expect(t.Context(), key, nil)
		}
		assert.Equal(t, []batchCall{{0, upTo(100)}, {0, upTo(200)[100:]}, {5 * ms, upTo(250)[200:]}}, b.finish())
	})
}

func TestNoKeyWaitsLongerThanWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBatchTest(t, ration.BatchOptions[int]{}, succeed)
		for key := range 5 {
			b.expect(t.Context(), key, nil)
			time.Sleep(3 * ms)
		}
		assert.Equal(t, []batchCall{{5 * ms, []int{0, 1}}, {11 * ms, []int{2, 3}}, {17 * ms, []int{4}}}, b.finish())
	})
}

func TestBatchSharesDuplicatesSplitsGroupsAndCachesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBatchTest(t, ration.BatchOptions[int]{MaxSize: 2, Group: func(key int) string { return fmt.Sprint(key % 2) }}, succeed)
		for _, key := range []int{1, 1, 2, 1, 3, 1, 5} {
			b.expect(t.Context(), key, nil)
		}
		assert.Equal(t, []batchCall{{0, []int{1, 3}}, {0, []int{1, 5}}, {5 * ms, []int{2}}}, b.finish())
	})
}

func TestOddBatchReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBatchTest(t, ration.BatchOptions[int]{}, succeed)
		b.expect(t.Context(), -1, ration.ErrMissingKey)
		b.expect(t.Context(), 1, nil)
		assert.Len(t, b.finish(), 1)
	})
}

func TestABatchKeepsFillingAtItsCallersHighestPriority(t *testing.T) {
	for _, urgentLeaves := range []bool{false, true} {
		bubble(t, fmt.Sprint("urgent caller leaves ", urgentLeaves), func(t *testing.T) {
			l := ration.NewLimiter(1)
			time.AfterFunc(time.Second, occupy(t, l).Release)
			b := newBatchTest(t, ration.BatchOptions[int]{Limiter: l}, succeed)
			b.Go(func() { assert.NoError(t, do(ration.WithPriority(t.Context(), 1), l, lasting(time.Second))) })
			b.expect(t.Context(), 1, nil)
			time.Sleep(500 * ms)
			urgent, cancel := context.WithCancel(ration.WithPriority(t.Context(), 2))
			defer cancel()
			if urgentLeaves {
				b.expect(urgent, 2, context.Canceled)
				cancel()
				assert.Equal(t, []batchCall{{2 * time.Second, []int{1}}}, b.finish())
			} else {
				b.expect(urgent, 2, nil)
				assert.Equal(t, []batchCall{{time.Second, []int{1, 2}}}, b.finish())
			}
		})
	}
}

func TestNoCallerOwnsTheBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type secret struct{}
		b := newBatchTest(t, ration.BatchOptions[int]{}, func(ctx context.Context) error {
			assert.Nil(t, ctx.Value(secret{}))
			time.Sleep(time.Second)
			return ctx.Err()
		})
		first, cancel := context.WithTimeout(context.WithValue(t.Context(), secret{}, 1), 10*ms)
		defer cancel()
		b.expect(t.Context(), 2, nil)
		start := time.Now()
		assert.Equal(t, context.DeadlineExceeded, errOf(b.lookup(first, 1)))
		assert.Equal(t, 10*ms, time.Since(start))
		assert.Len(t, b.finish(), 1)
	})
}

func TestABatchIsCancelledWhenAllHaveLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ended journal[time.Duration]
		note := timing(&ended)
		b := newBatchTest(t, ration.BatchOptions[int]{}, func(ctx context.Context) error { <-ctx.Done(); return note(ctx) })
		for i, patience := range []time.Duration{ms, time.Second, 2 * time.Second} {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			b.expect(ctx, i, context.DeadlineExceeded)
			if i == 0 {
				b.Wait() // its batch is dropped before it leaves
			}
		}
		assert.Equal(t, []batchCall{{6 * ms, []int{1, 2}}}, b.finish())
		synctest.Wait()
		assert.Equal(t, []time.Duration{2001 * ms}, ended.all())
	})
}

func TestABatchsFailureReachesEveryCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full := ration.NewLimiter(1, ration.MaxQueue(0))
		occupy(t, full)
		for want, b := range map[error]*batchTest{
			errBoom:             newBatchTest(t, ration.BatchOptions[int]{}, alwaysFail),
			ration.ErrGoexit:    newBatchTest(t, ration.BatchOptions[int]{}, func(context.Context) error { runtime.Goexit(); return nil }),
			ration.ErrQueueFull: newBatchTest(t, ration.BatchOptions[int]{Limiter: full}, succeed),
		} {
			for range 2 {
				b.expect(t.Context(), 1, want)
				b.expect(t.Context(), 2, want)
				b.Wait()
			}
		}

		b := newBatchTest(t, ration.BatchOptions[int]{Retry: &everySecond}, func(context.Context) error { explode(); return nil })
		for key := range 3 {
			b.Go(func() { assert.IsType(t, &ration.PanicError{}, panicOf(func() { _, _ = b.lookup(t.Context(), key) })) })
		}
		assert.Len(t, b.finish(), 1)
	})
}

func TestAPanicWithNoCallerLeftIsLogged(t *testing.T) {
	var logged bytes.Buffer
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	synctest.Test(t, func(t *testing.T) {
		b := newBatchTest(t, ration.BatchOptions[int]{}, func(ctx context.Context) error { <-ctx.Done(); explode(); return nil })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.Error(t, errOf(b.lookup(ctx, 1)))
	})
	assert.Contains(t, logged.String(), "explode")
}

func TestEachAttemptOfABatchGetsItsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBatchTest(t, ration.BatchOptions[int]{Retry: &everySecond}, failing(new(journal[time.Duration]), errBoom))
		b.expect(t.Context(), 1, nil)
		b.expect(t.Context(), 2, nil)
		assert.Equal(t, []batchCall{{5 * ms, []int{1, 2}}, {1005 * ms, []int{1, 2}}}, b.finish())
	})
}

func TestABatchRunsInOneOfItsCallersSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(4)
		b := newBatchTest(t, ration.BatchOptions[int]{Limiter: l}, lasting(ms))
		got, err := ration.Map(t.Context(), upTo(4), 4, ration.Wrap(b.lookup, l, nil))
		require.NoError(t, err)
		assert.Equal(t, []int{0, 10, 20, 30}, got)
		assert.Len(t, b.finish(), 1)
	})
}

func TestPushbackPassesThroughABatchWithoutALimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(4)
		b := newBatchTest(t, ration.BatchOptions[int]{}, func(context.Context) error { return ration.Throttled(errBoom, time.Second) })
		assert.ErrorIs(t, errOf(ration.Wrap(b.lookup, l, nil)(t.Context(), 1)), errBoom)
		_, open := l.TryAcquire()
		assert.False(t, open)
	})
}

func TestAWeightlessBatchPassesOnItsCallersSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(1)
		lookup := ration.Batch(func(ctx context.Context, _ []int) (map[int]int, error) {
			return ration.Do(ctx, l, func(context.Context) (map[int]int, error) { return map[int]int{1: 1}, nil })
		}, ration.BatchOptions[int]{Limiter: l.Weight(0)})
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := ration.Do(ctx, l, func(ctx context.Context) (int, error) { return lookup(ctx, 1) })
		assert.NoError(t, err)
	})
}

func TestABatchRetriesAtThePriorityOfThoseWhoStayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var priorities journal[int]
		l := ration.NewLimiter(1, ration.Observe(func(e ration.Event) {
			if e.Kind == ration.Started {
				priorities.add(e.Priority)
			}
		}))
		lookup := ration.Batch(func(context.Context, []int) (map[int]int, error) {
			time.Sleep(time.Second)
			return nil, errBoom
		}, ration.BatchOptions[int]{Limiter: l, Retry: &ration.RetryPolicy{Attempts: 2}})
		urgent, cancel := context.WithTimeout(ration.WithPriority(t.Context(), 9), 500*ms)
		defer cancel()
		go lookup(urgent, 1)
		_, _ = lookup(t.Context(), 2)
		assert.Equal(t, []int{9, 0}, priorities.all())
	})
}
