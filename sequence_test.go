package ration_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

type sequenceOptions = ration.SequenceOptions[int, int]

// flaky fails each input so many times, and logs each call as input@time.
func flaky(calls *journal[string], failures map[int]int) func(context.Context, int) (int, error) {
	var mu sync.Mutex
	start := time.Now()
	return func(_ context.Context, n int) (int, error) {
		calls.add(fmt.Sprintf("%d@%v", n, time.Since(start)))
		mu.Lock()
		defer mu.Unlock()
		if failures[n] > 0 {
			failures[n]--
			return -1, errBoom
		}
		return n * 10, nil
	}
}

func TestSequenceTiming(t *testing.T) {
	for name, c := range map[string]struct {
		opts sequenceOptions
		want string
		end  time.Duration
	}{
		"defaults": {sequenceOptions{}, "[1@0s 2@100ms 2@2.1s 2@4.1s 3@4.2s]", 4200 * ms},
		"Wait and Backoff": {sequenceOptions{
			Wait:  func(done int, _ error) time.Duration { return time.Duration(done) * time.Second },
			Retry: ration.RetryPolicy{Backoff: ration.Fixed(ms)},
		}, "[1@0s 2@1s 2@1.001s 2@1.002s 3@3.002s]", 3002 * ms},
		"chosen from the input": {sequenceOptions{
			WaitFor:      func(next int) time.Duration { return time.Duration(next) * ms },
			RetryWaitFor: func(n int, _ error) time.Duration { return time.Duration(n) * 10 * ms },
		}, "[1@0s 2@2ms 2@22ms 2@42ms 3@45ms]", 45 * ms},
		"in the background": {sequenceOptions{ContinueParallel: true}, "[1@0s 2@100ms 3@200ms 2@2.1s 2@4.1s]", 4100 * ms},
	} {
		bubble(t, name, func(t *testing.T) {
			var calls journal[string]
			start := time.Now()
			got, err := ration.Sequence(flaky(&calls, map[int]int{2: 2}), c.opts)(t.Context(), []int{1, 2, 3})
			require.NoError(t, err)
			assert.Equal(t, []int{10, 20, 30}, got)
			assert.Equal(t, c.want, fmt.Sprint(calls.all()))
			assert.Equal(t, c.end, time.Since(start))
		})
	}
}

func TestSequenceWaitsFromTheEndOfACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := ration.Sequence(ignoringInput(lasting(time.Second)), sequenceOptions{})
		start := time.Now()
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() { assert.NoError(t, errOf(run(t.Context(), upTo(3)))) })
		}
		wg.Wait()
		assert.Equal(t, 3200*ms, time.Since(start))
		assert.NoError(t, errOf(run(cancelled(), nil)))
	})
}

func TestSequenceHooksAndLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []string
		var logged bytes.Buffer
		got, err := ration.Sequence(flaky(new(journal[string]), map[int]int{2: 99}), sequenceOptions{
			Retry:     ration.RetryPolicy{Attempts: 2},
			Logger:    slog.New(slog.NewTextHandler(&logged, nil)),
			OnSuccess: func(i, in, out int) { heard = append(heard, fmt.Sprint("success ", i, in, out)) },
			OnError:   func(i, in int, err error) { heard = append(heard, fmt.Sprint("error ", i, in, err)) },
			OnFailure: func(i, in int, _ error) { heard = append(heard, fmt.Sprint("failure ", i, in)) },
		})(t.Context(), []int{1, 2, 3})
		assert.Equal(t, []int{10, 0, 30}, got)
		errs := err.(ration.Errors)
		assert.Len(t, errs.Unwrap(), 1)
		assert.ErrorIs(t, errs[1], errBoom)
		assert.Equal(t, []string{"success 0 1 10", "error 1 2 boom", "error 1 2 boom", "failure 1 2", "success 2 3 30"}, heard)
		assert.Contains(t, logged.String(), `msg="ration: retrying" index=1 attempt=1 wait=2s error=boom`)
		assert.Contains(t, logged.String(), `msg="ration: gave up" index=1`)
	})
}

func TestSequenceNamesInputsNeverReached(t *testing.T) {
	for _, parallel := range []bool{false, true} {
		bubble(t, fmt.Sprint("parallel ", parallel), func(t *testing.T) {
			var failed []int
			opts := sequenceOptions{
				ContinueParallel: parallel, StopOnError: true,
				Wait: ration.Fixed(time.Minute), OnFailure: func(i, _ int, _ error) { failed = append(failed, i) },
			}
			got, err := ration.Sequence(flaky(new(journal[string]), map[int]int{2: 99}), opts)(t.Context(), []int{1, 2, 3, 4})
			assert.Equal(t, []int{10, 0, 0, 0}, got)
			errs := err.(ration.Errors)
			assert.NoError(t, errs[0])
			assert.ErrorContains(t, errs[1], "6 attempts")
			assert.ErrorContains(t, errs[2], "not run")
			assert.ErrorContains(t, errs[3], "not run")

			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err = ration.Sequence(identity, opts)(ctx, upTo(3))
			assert.Equal(t, ration.Errors{nil, context.DeadlineExceeded, context.DeadlineExceeded}, err)
			assert.Equal(t, []int{1}, failed)
		})
	}
}

func TestSequenceHooksNeverOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hooks gauge
		failures := map[int]int{}
		for i := range 30 {
			failures[i] = i % 8
		}
		_, err := ration.Sequence(flaky(new(journal[string]), failures), sequenceOptions{
			ContinueParallel: true,
			WaitFor:          func(int) time.Duration { hooks.during(ms); return 0 },
			RetryWaitFor:     func(int, error) time.Duration { hooks.during(ms); return ms },
			Retry:            ration.RetryPolicy{OnRetry: func(int, error, time.Duration) { hooks.during(ms) }},
			OnSuccess:        func(int, int, int) { hooks.during(ms) },
			OnError:          func(int, int, error) { hooks.during(ms) },
			OnFailure:        func(int, int, error) { hooks.during(ms) },
		})(t.Context(), upTo(30))
		assert.Len(t, err.(ration.Errors).Unwrap(), 6)
		assert.Equal(t, 1, hooks.peak())
	})
}

func TestSequencePanicEndsBackgroundRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var taskCtx context.Context
		run := ration.Sequence(valued(func(ctx context.Context, i int) error {
			if taskCtx = ctx; i == 1 {
				explode()
			}
			return errOther
		}), sequenceOptions{ContinueParallel: true})
		start := time.Now()
		raised := panicOf(func() { _, _ = run(t.Context(), upTo(3)) })
		require.IsType(t, &ration.PanicError{}, raised)
		assert.ErrorIs(t, raised.(error), errBoom)
		assert.Equal(t, 100*ms, time.Since(start))
		assert.Error(t, taskCtx.Err())
	})
}

func TestSequenceGoesOnAfterGoexit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := ration.Sequence(valued(func(_ context.Context, i int) error {
			if i == 1 {
				runtime.Goexit()
			}
			return nil
		}), sequenceOptions{ContinueParallel: true, OnFailure: func(int, int, error) { runtime.Goexit() }})(t.Context(), upTo(3))
		assert.Equal(t, []int{0, 0, 2}, got)
		assert.Equal(t, ration.Errors{nil, ration.ErrGoexit, nil}, err)
	})
}

func TestSequenceGoroutinesFollowTheRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failures, before := map[int]int{}, runtime.NumGoroutine()
		for i := range 2000 {
			failures[i] = 1
		}
		require.NoError(t, errOf(ration.Sequence(flaky(new(journal[string]), failures), sequenceOptions{
			ContinueParallel: true,
			OnSuccess:        func(int, int, int) { assertGoroutinesAtMost(t, before+29) }, // 20 inputs back off at a time
		})(t.Context(), upTo(2000))))
	})
}
