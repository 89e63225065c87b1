package ration_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

// A retrier is one way to run work under a policy, so that a promise is tested on them all.
type retrier struct {
	name string
	call func(ctx context.Context, l *ration.Limiter, p ration.RetryPolicy, fn work) error
}

var retriers = []retrier{
	{"Retry", func(ctx context.Context, _ *ration.Limiter, p ration.RetryPolicy, fn work) error {
		return errOf(ration.Retry(ctx, asFunc(fn), p))
	}},
	{"Wrap", func(ctx context.Context, l *ration.Limiter, p ration.RetryPolicy, fn work) error {
		return errOf(ration.Wrap(ignoringInput(fn), l, &p)(ctx, 0))
	}},
	{"Task", func(ctx context.Context, l *ration.Limiter, p ration.RetryPolicy, fn work) error {
		f, err := ration.NewPriorityQueue[int](l).Submit(ctx, ration.Task[int]{Run: asFunc(fn), Retry: &p})
		if err != nil {
			return err
		}
		return errOf(f.Wait(context.WithoutCancel(ctx)))
	}},
	{"Sequence", sequenceOfOne},
	{"Batch", func(ctx context.Context, l *ration.Limiter, p ration.RetryPolicy, fn work) error {
		return batchOfOne(ctx, l, &p, fn)
	}},
}

func eachRetrier(t *testing.T, except string, test func(*testing.T, retrier, *ration.Limiter)) {
	for _, r := range retriers {
		if r.name != except {
			bubble(t, r.name, func(t *testing.T) {
				l := ration.NewLimiter(1)
				test(t, r, l)
				assertIdle(t, l)
			})
		}
	}
}

// failing returns errs in turn and then nil, and notes when each attempt started.
func failing(starts *journal[time.Duration], errs ...error) work {
	note := timing(starts)
	var made atomic.Int64
	return func(ctx context.Context) error {
		_ = note(ctx)
		if n := int(made.Add(1)); n <= len(errs) {
			return errs[n-1]
		}
		return nil
	}
}

func alwaysFail(context.Context) error { return errBoom }

func seconds(counts ...time.Duration) (durations []time.Duration) {
	for _, n := range counts {
		durations = append(durations, n*time.Second)
	}
	return durations
}

var everySecond = ration.RetryPolicy{Backoff: ration.Fixed(time.Second)}

func TestRetriesUntilSuccess(t *testing.T) {
	eachRetrier(t, "", func(t *testing.T, r retrier, l *ration.Limiter) {
		var starts journal[time.Duration]
		var heard journal[string]
		require.NoError(t, r.call(t.Context(), l, ration.RetryPolicy{
			Backoff: func(attempt int, _ error) time.Duration { return time.Duration(attempt) * time.Second },
			OnRetry: func(attempt int, err error, wait time.Duration) {
				assert.Zero(t, l.Stats().Running)
				heard.add(fmt.Sprint(attempt, err, wait))
			},
		}, failing(&starts, errBoom, errOther)))
		assert.Equal(t, seconds(0, 1, 3), starts.all())
		assert.Equal(t, []string{"1 boom 1s", "2 other 2s"}, heard.all())
	})
}

func TestGivingUpSaysWhyAndDoesNotWait(t *testing.T) {
	eachRetrier(t, "", func(t *testing.T, r retrier, l *ration.Limiter) {
		for _, c := range []struct {
			policy  ration.RetryPolicy
			err     error
			elapsed time.Duration
			message string
		}{
			{ration.RetryPolicy{}, errBoom, 5 * time.Second, "6 attempts (no attempts left): boom"},
			{ration.RetryPolicy{Attempts: 2}, errBoom, time.Second, "2 attempts (no attempts left)"},
			{ration.RetryPolicy{}, ration.Throttled(errBoom, time.Hour), 0, "asked to wait 1h0m0s, above MaxWait of 2m0s"},
			{ration.RetryPolicy{MaxWait: time.Second}, ration.Throttled(errBoom, 2*time.Second), 0, "above MaxWait of 1s"},
		} {
			c.policy.Backoff = ration.Fixed(time.Second)
			start := time.Now()
			err := r.call(t.Context(), l, c.policy, func(context.Context) error { return c.err })
			assert.ErrorIs(t, err, errBoom)
			assert.ErrorContains(t, err, c.message)
			require.NoError(t, do(t.Context(), l, succeed), "nobody is paused")
			assert.Equal(t, c.elapsed, time.Since(start), c.message)
		}
	})
}

func TestAnErrorThatIsNeverRetriedKeepsItsMessage(t *testing.T) {
	eachRetrier(t, "", func(t *testing.T, r retrier, l *ration.Limiter) {
		var starts journal[time.Duration]
		permanent, never := fmt.Errorf("call: %w", ration.Permanent(errBoom)), func(error) bool { return false }
		assert.Same(t, permanent, r.call(t.Context(), l, ration.RetryPolicy{If: func(error) bool { return true }}, failing(&starts, permanent)))
		assert.Same(t, errBoom, r.call(t.Context(), l, ration.RetryPolicy{If: never}, failing(&starts, errBoom)))
		assert.Same(t, errBoom, r.call(t.Context(), l, ration.RetryPolicy{Attempts: 1}, failing(&starts, errBoom)))
		assert.Equal(t, seconds(0, 0, 0), starts.all())
		assert.ErrorContains(t, r.call(t.Context(), l, everySecond, failing(&starts, errOther, permanent)), "2 attempts (the error is permanent): call: boom")
	})
}

func TestANewWaitIsObeyedBesideOneThatWasActedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		heard := do(t.Context(), ration.NewLimiter(1), func(context.Context) error { return ration.Throttled(errBoom, time.Minute) })
		fresh := ration.Throttled(errOther, 9*time.Second)
		for _, err := range []error{errors.Join(heard, fresh), errors.Join(fresh, heard), fmt.Errorf("%w, %w", ration.Throttled(nil, ms), fresh), ration.Errors{heard, nil, fresh}} {
			l := ration.NewLimiter(1)
			require.Error(t, do(t.Context(), l, func(context.Context) error { return err }))
			assert.Equal(t, 9*time.Second, l.Stats().ResumesIn)
		}
	})
}

func TestUnlimitedAttempts(t *testing.T) {
	eachRetrier(t, "", func(t *testing.T, r retrier, l *ration.Limiter) {
		made := 0
		require.NoError(t, r.call(t.Context(), l, ration.RetryPolicy{Attempts: ration.Unlimited, Backoff: ration.Fixed(0)}, func(context.Context) error {
			if made++; made < 1000 {
				return errBoom
			}
			return nil
		}))
		assert.Equal(t, 1000, made)
	})
}

// A batch runs under no caller's context, so the next two do not apply to it.

func TestCancellationDuringBackOffLosesNoError(t *testing.T) {
	eachRetrier(t, "Batch", func(t *testing.T, r retrier, l *ration.Limiter) {
		for _, paused := range []bool{false, true} {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(1500*ms, func() { cancel(errOther) })
			if paused { // so that it is cancelled in line instead
				time.AfterFunc(ms, l.Pause)
			}
			start := time.Now()
			err := r.call(ctx, l, everySecond, alwaysFail)
			assert.ErrorIs(t, err, errBoom)
			assert.ErrorIs(t, err, context.Canceled)
			assert.ErrorIs(t, err, errOther)
			assert.Equal(t, 1500*ms, time.Since(start))
		}
		assert.Same(t, context.Canceled, r.call(cancelled(), l, everySecond, mustNotRun(t)))
	})
}

func TestNoSleepPastTheDeadline(t *testing.T) {
	eachRetrier(t, "Batch", func(t *testing.T, r retrier, l *ration.Limiter) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		start := time.Now()
		err := r.call(ctx, l, ration.RetryPolicy{Backoff: ration.Fixed(10 * time.Second)}, alwaysFail)
		assert.ErrorIs(t, err, errBoom)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, time.Since(start))
	})
}

func TestTimeoutCountsFromEachAttemptsStart(t *testing.T) {
	eachRetrier(t, "Retry", func(t *testing.T, r retrier, l *ration.Limiter) {
		time.AfterFunc(10*time.Second, occupy(t, l).Release)
		var ends journal[time.Duration]
		note := timing(&ends)
		err := r.call(t.Context(), l, ration.RetryPolicy{Attempts: 2, Timeout: 3 * time.Second, Backoff: everySecond.Backoff},
			func(ctx context.Context) error { <-ctx.Done(); _ = note(ctx); return ctx.Err() })
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, seconds(13, 17), ends.all())
	})
}

func TestBackOffHoldsNoSlotAndARetryKeepsItsPlace(t *testing.T) {
	eachRetrier(t, "Retry", func(t *testing.T, r retrier, _ *ration.Limiter) {
		l := ration.NewLimiter(1, ration.MaxQueue(1))
		var a, b, c journal[time.Duration]
		others := crowd{t: t, door: door{call: do}}
		others.Go(func() { assert.NoError(t, r.call(t.Context(), l, everySecond, failing(&a, errBoom))) })
		synctest.Wait()
		noteB := timing(&b)
		others.start(t.Context(), l, func(ctx context.Context) error { defer time.Sleep(2 * time.Second); return noteB(ctx) })
		others.start(t.Context(), l, func(context.Context) error { c.add(time.Duration(len(a.all())) * time.Second); return nil })
		others.Wait()
		assert.Equal(t, seconds(0), b.all())
		assert.Equal(t, seconds(0, 2), a.all())
		assert.Equal(t, seconds(2), c.all(), "it must find both of A's attempts made")
	})
}

func TestRetriesCountAgainstTheRate(t *testing.T) {
	eachRetrier(t, "Retry", func(t *testing.T, r retrier, l *ration.Limiter) {
		require.NoError(t, l.SetRate(1, 5*time.Second))
		var starts journal[time.Duration]
		require.NoError(t, r.call(t.Context(), l, everySecond, failing(&starts, errBoom, errBoom)))
		assert.Equal(t, seconds(0, 5, 10), starts.all())
	})
}

func TestAThrottledWaitIsAFloor(t *testing.T) {
	eachRetrier(t, "", func(t *testing.T, r retrier, l *ration.Limiter) {
		var starts journal[time.Duration]
		require.NoError(t, r.call(t.Context(), l, everySecond, failing(&starts, ration.Throttled(errBoom, 7*time.Second), ration.Throttled(nil, ms))))
		got := starts.all()
		require.Len(t, got, 3)
		assert.Equal(t, 7*time.Second, got[1])
		assert.GreaterOrEqual(t, got[2], 8*time.Second)
	})
}

func TestThrottledPausesItsKeyAlone(t *testing.T) {
	busy := ration.Throttled(errBoom, 7*time.Second)
	eachDoor(t, func(t *testing.T, d door) {
		if !d.lends {
			t.Skip("a Permit sees no error")
		}
		l := ration.NewLimiter(4)
		for _, view := range []*ration.Limiter{l.Key("k"), l} {
			var starts journal[time.Duration]
			note := timing(&starts)
			assert.ErrorIs(t, d.call(t.Context(), view, func(context.Context) error { return busy }), busy)
			require.NoError(t, d.call(t.Context(), l.Key("other"), note))
			require.NoError(t, d.call(t.Context(), view, note))
			assert.Equal(t, seconds(0, 7), starts.all())
		}
	})
}

func TestOnlyTheInnermostLimiterHearsPushback(t *testing.T) {
	eachNesting(t, func(t *testing.T, outerDoor, innerDoor door) {
		outer, inner := ration.NewLimiter(4), ration.NewLimiter(4)
		busy := func(context.Context) error { return ration.Throttled(errBoom, time.Second) }
		assert.ErrorIs(t, outerDoor.call(t.Context(), outer, innerDoor.nested(inner, busy)), errBoom)
		_, innerOpen := inner.TryAcquire()
		_, outerOpen := outer.TryAcquire()
		assert.Equal(t, !innerDoor.lends, innerOpen)
		assert.Equal(t, innerDoor.lends, outerOpen)
	})
}

func TestAThrottledCallIsFirstAfterThePause(t *testing.T) {
	eachRetrier(t, "Retry", func(t *testing.T, r retrier, l *ration.Limiter) {
		var order journal[string]
		others := crowd{t: t, door: door{call: do}}
		time.AfterFunc(ms, func() { others.start(t.Context(), l, order.noting("later")) })
		require.NoError(t, r.call(t.Context(), l, everySecond, func(context.Context) error {
			if order.add("first"); len(order.all()) == 1 {
				return ration.Throttled(errBoom, 2*time.Second)
			}
			return nil
		}))
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"first", "first", "later"}, order.all())
	})
}

func TestRetryBudget(t *testing.T) {
	eachRetrier(t, "Retry", func(t *testing.T, r retrier, _ *ration.Limiter) {
		l := ration.NewLimiter(4, ration.RetryBudget(0.1))
		attemptsOf := func(key string, calls int) (made int, last error) {
			for range calls {
				last = r.call(t.Context(), l.Key(key), ration.RetryPolicy{Backoff: ration.Fixed(ms)}, func(context.Context) error { made++; return errBoom })
			}
			return made, last
		}
		made, err := attemptsOf("down", 205)
		assert.Equal(t, 205+10+20, made)
		assert.ErrorIs(t, err, errBoom)
		assert.ErrorContains(t, err, "retry budget")
		made, _ = attemptsOf("other", 1)
		assert.Equal(t, 6, made)
		time.Sleep(20 * time.Second)
		made, _ = attemptsOf("down", 1)
		assert.Equal(t, 6, made)
	})
}

func TestATaskBetweenAttemptsIsWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := ration.NewPriorityQueue[int](ration.NewLimiter(4))
		var errs journal[error]
		task := ration.Task[int]{Run: asFunc(alwaysFail), Retry: &everySecond, OnError: errs.add}
		first := submitTask(t, t.Context(), q, task)
		submitTask(t, t.Context(), q, task)
		synctest.Wait()
		assert.Equal(t, 2, q.Len())
		assert.True(t, first.SetPriority(1))
		assert.True(t, first.Cancel())
		assert.Equal(t, 1, q.Clear())

		task.Run = func(context.Context) (int, error) { time.Sleep(time.Second); return 0, errBoom }
		running := submitTask(t, t.Context(), q, task)
		assert.Error(t, q.Shutdown(cancelled()))
		assert.ErrorIs(t, errOf(running.Wait(t.Context())), ration.ErrClosed)
		require.Len(t, errs.all(), 3)
		for _, err := range errs.all() {
			assert.ErrorIs(t, err, errBoom)
			assert.ErrorIs(t, err, context.Canceled)
		}
	})
}

func TestWrapWithNeitherIsTheFunctionItself(t *testing.T) {
	got, err := ration.Wrap(func(_ context.Context, n int) (int, error) { return n + 1, errBoom }, nil, nil)(t.Context(), 1)
	assert.Equal(t, 2, got)
	assert.Same(t, errBoom, err)
}

func TestRetryAndWrapLetAPanicPass(t *testing.T) {
	l := ration.NewLimiter(1)
	for _, r := range retriers[:2] {
		assert.PanicsWithValue(t, errBoom, func() { _ = r.call(t.Context(), l, everySecond, func(context.Context) error { explode(); return nil }) })
	}
	assert.Zero(t, l.Stats().Running)
}

func TestWrapSharesOneLimitAcrossFanOuts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g gauge
		call := ration.Wrap(ignoringInput(g.lasting(ms)), ration.NewLimiter(3), nil)
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() { assert.NoError(t, errOf(ration.Map(t.Context(), upTo(30), 8, call))) })
		}
		wg.Wait()
		assert.Equal(t, 3, g.peak())
	})
}

func TestDelays(t *testing.T) {
	assert.Equal(t, time.Second, ration.Fixed(time.Second)(9, nil))
	for _, c := range []struct {
		delay     ration.Delay
		attempt   int
		low, high time.Duration
	}{
		{ration.Random(ms, 2*ms), 1, ms, 2 * ms},
		{ration.Random(0, math.MaxInt64), 1, 0, math.MaxInt64},
		{ration.Exponential(100*ms, 30*time.Second), 1, 50 * ms, 100 * ms},
		{ration.Exponential(100*ms, 30*time.Second), 3, 200 * ms, 400 * ms},
		{ration.Exponential(100*ms, 30*time.Second), 40, 15 * time.Second, 30 * time.Second},
		{ration.Exponential(100*ms, 30*time.Second), 64, 15 * time.Second, 30 * time.Second},
		{ration.Exponential(100*ms, 30*time.Second), 10_000, 15 * time.Second, 30 * time.Second},
		{ration.Exponential(1, math.MaxInt64), math.MaxInt, math.MaxInt64 / 2, math.MaxInt64},
		{ration.Exponential(time.Hour, time.Second), 1, 500 * ms, time.Second},
	} {
		seen := map[time.Duration]bool{}
		for range 50 {
			d := c.delay(c.attempt, nil)
			require.True(t, c.low <= d && d <= c.high, "%v at attempt %d", d, c.attempt)
			seen[d] = true
		}
		assert.Greater(t, len(seen), 1)
	}
}

func TestMarks(t *testing.T) {
	assert.NoError(t, ration.Permanent(nil))
	assert.Error(t, ration.Throttled(nil, 0))
	for _, err := range []error{ration.Permanent(errBoom), ration.Throttled(errBoom, time.Second)} {
		assert.EqualError(t, err, "boom")
		assert.True(t, errors.Is(err, errBoom))
	}
}

func TestRetryBadArguments(t *testing.T) {
	raised := func(f func()) error { return panicOf(f).(error) }
	q := ration.NewPriorityQueue[int](ration.NewLimiter(1))
	fetch := func(context.Context, []int) (map[int]int, error) { return nil, nil }
	for name, errs := range map[string][]error{
		"fn is nil": {
			errOf(ration.Retry[int](t.Context(), nil, everySecond)),
			raised(func() { ration.Wrap[int, int](nil, nil, nil) }),
			raised(func() { ration.Sequence(nil, ration.SequenceOptions[int, int]{}) }),
			raised(func() { ration.Batch[int, int](nil, ration.BatchOptions[int]{}) }),
		},
		"Attempts is -2": {
			errOf(ration.Retry(t.Context(), boom, ration.RetryPolicy{Attempts: -2})),
			raised(func() {
				ration.Sequence(identity, ration.SequenceOptions[int, int]{Retry: ration.RetryPolicy{Attempts: -2}})
			}),
		},
		"Timeout is -1ns": {
			errOf(q.Submit(t.Context(), ration.Task[int]{Run: boom, Retry: &ration.RetryPolicy{Timeout: -1}})),
			raised(func() { ration.Batch(fetch, ration.BatchOptions[int]{Retry: &ration.RetryPolicy{Timeout: -1}}) }),
		},
		"MaxWait is -1ns": {raised(func() { ration.Wrap(identity, nil, &ration.RetryPolicy{MaxWait: -1}) })},
		"MaxSize is -2":   {raised(func() { ration.Batch(fetch, ration.BatchOptions[int]{MaxSize: -2}) })},
		"Wait is -1ns":    {raised(func() { ration.Batch(fetch, ration.BatchOptions[int]{Wait: -1}) })},
		"d is -1ns":       {raised(func() { ration.Fixed(-1) })},
		"below min":       {raised(func() { ration.Random(2, 1) })},
		"base is 0s":      {raised(func() { ration.Exponential(0, 1) })},
		"ratio is NaN":    {raised(func() { ration.RetryBudget(math.NaN()) })},
	} {
		for _, err := range errs {
			assert.ErrorIs(t, err, ration.ErrInvalid, name)
			assert.ErrorContains(t, err, name)
		}
	}
}

func TestAFirstAttemptCostsLittleMemory(t *testing.T) {
	ctx, fn, wrapped := t.Context(), asFunc(succeed), ration.Wrap(identity, ration.NewLimiter(4), &everySecond)
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = ration.Retry(ctx, fn, everySecond) }))
	assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { _, _ = wrapped(ctx, 1) }), 1.0)
}

func TestNoWaitForAPauseThatOutlastsTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(4)
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		go do(t.Context(), l, func(context.Context) error { time.Sleep(ms); return ration.Throttled(errOther, time.Minute) })
		start := time.Now()
		_, err := ration.Wrap(func(context.Context, int) (int, error) { time.Sleep(2 * ms); return 0, errBoom }, l, &ration.RetryPolicy{})(ctx, 0)
		require.ErrorIs(t, err, errBoom)
		assert.Less(t, time.Since(start), time.Second)
	})
}
