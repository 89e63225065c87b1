package ration_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

type work = func(context.Context) error

// A door is one way to run work through a Limiter and wait for it, so that a promise is tested on them all.
type door struct {
	name  string
	lends bool
	call  func(ctx context.Context, l *ration.Limiter, fn work) error
}

func asFunc(fn work) ration.Func[int] {
	return func(ctx context.Context) (int, error) { return 0, fn(ctx) }
}

func do(ctx context.Context, l *ration.Limiter, fn work) error {
	return errOf(ration.Do(ctx, l, asFunc(fn)))
}

var doors = []door{
	{"Acquire", false, func(ctx context.Context, l *ration.Limiter, fn work) error {
		permit, err := l.Acquire(ctx)
		if err != nil {
			return err
		}
		defer permit.Release()
		return fn(ctx)
	}},
	{"Do", true, do},
	{"Submit", true, func(ctx context.Context, l *ration.Limiter, fn work) error {
		f, err := ration.NewPriorityQueue[int](l).Submit(ctx, ration.Task[int]{Run: asFunc(fn)})
		if err != nil {
			return err
		}
		return errOf(f.Wait(ctx))
	}},
	{"Wrap", true, func(ctx context.Context, l *ration.Limiter, fn work) error {
		return errOf(ration.Wrap(ignoringInput(fn), l, &ration.RetryPolicy{Attempts: 1})(ctx, 0))
	}},
	{"Sequence", true, func(ctx context.Context, l *ration.Limiter, fn work) error {
		return sequenceOfOne(ctx, l, ration.RetryPolicy{Attempts: 1}, fn)
	}},
	{"Batch", true, func(ctx context.Context, l *ration.Limiter, fn work) error { return batchOfOne(ctx, l, nil, fn) }},
}

func ignoringInput(fn work) func(context.Context, int) (int, error) {
	return func(ctx context.Context, _ int) (int, error) { return 0, fn(ctx) }
}

func sequenceOfOne(ctx context.Context, l *ration.Limiter, p ration.RetryPolicy, fn work) error {
	_, err := ration.Sequence(ignoringInput(fn), ration.SequenceOptions[int, int]{Limiter: l, Retry: p})(ctx, []int{0})
	if err != nil {
		return err.(ration.Errors)[0]
	}
	return nil
}

func batchOfOne(ctx context.Context, l *ration.Limiter, p *ration.RetryPolicy, fn work) error {
	fetch := func(ctx context.Context, _ []int) (map[int]int, error) { return map[int]int{0: 0}, fn(ctx) }
	return errOf(ration.Batch(fetch, ration.BatchOptions[int]{MaxSize: 1, Limiter: l, Retry: p})(ctx, 0))
}

func eachDoor(t *testing.T, test func(*testing.T, door)) {
	for _, d := range doors {
		bubble(t, d.name, func(t *testing.T) { test(t, d) })
	}
}

// A crowd makes calls in the background, and lets each one settle into line before the next.
type crowd struct {
	sync.WaitGroup
	t *testing.T
	door
}

func (c *crowd) start(ctx context.Context, l *ration.Limiter, fn work) {
	c.Go(func() { assert.NoError(c.t, c.call(ctx, l, fn)) })
	synctest.Wait()
}

func (c *crowd) startMany(n int, l *ration.Limiter, fn work) {
	for range n {
		c.Go(func() { assert.NoError(c.t, c.call(c.t.Context(), l, fn)) })
	}
	synctest.Wait()
}

func lasting(d time.Duration) work { return func(context.Context) error { time.Sleep(d); return nil } }

func (g *gauge) lasting(d time.Duration) work {
	return func(context.Context) error { g.during(d); return nil }
}

func (j *journal[T]) noting(value T) work {
	return func(context.Context) error { j.add(value); return nil }
}

func timing(j *journal[time.Duration]) work {
	start := time.Now()
	return func(context.Context) error { j.add(time.Since(start)); return nil }
}

func succeed(context.Context) error { return nil }

func mustNotRun(t *testing.T) work {
	return func(context.Context) error { t.Error("a refused call ran"); return nil }
}

func occupy(t *testing.T, l *ration.Limiter) *ration.Permit {
	permit, ok := l.TryAcquire()
	require.True(t, ok)
	return &permit
}

func assertIdle(t *testing.T, l *ration.Limiter) {
	t.Helper()
	synctest.Wait()
	stats := l.Stats()
	assert.Zero(t, stats.Running, "running")
	assert.Zero(t, stats.Waiting, "waiting")
}

func TestLimitIsExact(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		for l, want := range map[*ration.Limiter]int{
			ration.NewLimiter(10):                             10,
			new(ration.Limiter):                               4,
			ration.Default:                                    4,
			ration.NewLimiter(ration.Unlimited):               200,
			ration.NewLimiter(10).Weight(2):                   5,
			ration.NewLimiter(1).Weight(0):                    200,
			ration.NewLimiter(10, ration.KeyLimit(2)).Key(""): 2,
			ration.NewLimiter(10, ration.KeyLimit(2)):         10,
		} {
			var g gauge
			c, start := crowd{t: t, door: d}, time.Now()
			c.startMany(200, l, g.lasting(time.Second))
			assert.Equal(t, 200-want, l.Stats().Waiting)
			c.Wait()
			assert.Equal(t, want, g.peak())
			assert.Equal(t, time.Duration(200/want)*time.Second, time.Since(start))
			assertIdle(t, l)
		}
	})
}

func TestSetLimitReachesWaiters(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		for _, l := range []*ration.Limiter{ration.NewLimiter(1), ration.NewLimiter(9, ration.KeyLimit(1)).Key("k")} {
			var g gauge
			c := crowd{t: t, door: d}
			for i := range 6 {
				c.start(t.Context(), l, g.lasting(time.Duration(1+i)*time.Second))
			}
			require.NoError(t, l.SetLimit(4))
			require.NoError(t, l.SetLimit(1))
			synctest.Wait()
			assert.Equal(t, 4, g.running())
			time.Sleep(4*time.Second - 1)
			assert.Equal(t, 4, g.started())
			c.Wait()
		}
	})
}

func TestShrinkingAnIdleLimiter(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(8)
		require.NoError(t, l.SetLimit(1))
		var g gauge
		c := crowd{t: t, door: d}
		c.startMany(8, l, g.lasting(ms))
		c.Wait()
		assert.Equal(t, 1, g.peak())
	})
}

func TestDeadContextIsNeverAdmitted(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(1)
		for range 1000 {
			require.Same(t, context.Canceled, d.call(cancelled(), l, mustNotRun(t)))
		}
		assertIdle(t, l)
	})
}

func TestCancelledWaitersLeaveAtOnceAndSpendNothing(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l, start := ration.NewLimiter(4, ration.Rate(1, time.Second)), time.Now()
		require.NoError(t, d.call(t.Context(), l, succeed))
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(100*ms, func() { cancel(errOther) })
		c := crowd{t: t, door: d}
		for range 10 {
			c.Go(func() {
				err := d.call(ctx, l, mustNotRun(t))
				assert.ErrorIs(t, err, context.Canceled)
				assert.ErrorIs(t, err, errOther)
				assert.Equal(t, 100*ms, time.Since(start))
			})
		}
		synctest.Wait()
		var starts journal[time.Duration]
		c.start(t.Context(), l, timing(&starts))
		c.Wait()
		assert.Equal(t, []time.Duration{time.Second}, starts.all())
	})
}

func TestASlotFreedJustAfterCancellationIsNotSpent(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(1)
		for range 50 {
			held := occupy(t, l)
			ctx, cancel := context.WithCancel(t.Context())
			go func() { assert.ErrorIs(t, d.call(ctx, l, mustNotRun(t)), context.Canceled) }()
			synctest.Wait()
			cancel()
			held.Release()
			assertIdle(t, l)
		}
	})
}

func TestOrderIsPriorityThenFairnessThenArrival(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(2)
		defer occupy(t, l.Key("busy")).Release()
		held := occupy(t, l)
		var order journal[string]
		c := crowd{t: t, door: d}
		c.start(ration.WithPriority(t.Context(), -1), l.Key("idle"), order.noting("low"))
		c.start(t.Context(), l.Key("busy"), order.noting("busy 1"))
		c.start(t.Context(), l.Key("busy"), order.noting("busy 2"))
		c.start(t.Context(), l.Key("idle"), order.noting("idle"))
		c.start(ration.WithPriority(t.Context(), 1), l.Key("busy"), order.noting("high"))
		held.Release()
		c.Wait()
		assert.Equal(t, []string{"high", "idle", "busy 1", "busy 2", "low"}, order.all())
	})
}

func TestABlockedKeyHoldsUpNoOther(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(4, ration.KeyLimit(1), ration.KeyRate(1, time.Hour))
		full := occupy(t, l.Key("full"))
		occupy(t, l.Key("spent")).Release()
		l.Key("paused").Pause()
		c := crowd{t: t, door: d}
		for _, key := range []string{"full", "spent", "paused"} {
			c.start(ration.WithPriority(t.Context(), 9), l.Key(key), succeed)
		}
		var starts journal[time.Duration]
		c.start(t.Context(), l.Key("open"), timing(&starts))
		assert.Equal(t, []time.Duration{0}, starts.all())
		assert.Equal(t, ration.Stats{Limit: 1, Waiting: 1, Paused: true}, l.Key("paused").Stats())
		full.Release()
		l.Key("paused").Resume()
		c.Wait()
	})
}

func TestAFastKeyGetsItsShareBesideSlowOnes(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(10, ration.KeyLimit(6))
		l.Pause()
		var fast gauge
		c := crowd{t: t, door: d}
		c.startMany(20, l.Key("slow 1"), lasting(500*ms))
		c.startMany(20, l.Key("slow 2"), lasting(500*ms))
		c.startMany(700, l.Key("fast"), fast.lasting(5*ms))
		l.Resume()
		time.Sleep(time.Second)
		assert.GreaterOrEqual(t, fast.started(), 600, "three slots of 200 calls a second")
		c.Wait()
	})
}

func TestAHeavyCallIsNotStarved(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(4)
		c := crowd{t: t, door: d}
		var starts journal[time.Duration]
		heavy := timing(&starts)
		for i := range 40 {
			c.start(t.Context(), l.Key(strconv.Itoa(i)), lasting(3*ms))
			if i == 5 {
				c.start(t.Context(), l.Weight(4), heavy)
			}
			time.Sleep(ms)
		}
		c.Wait()
		assert.Equal(t, []time.Duration{8 * ms}, starts.all())
	})
}

func assertRate(t *testing.T, starts []time.Duration, n int, per time.Duration) {
	t.Helper()
	slices.Sort(starts)
	for i := n; i < len(starts); i++ {
		require.GreaterOrEqual(t, starts[i]-starts[i-n], per, "start %d", i)
	}
}

func TestRateHoldsAfterAStall(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		for _, l := range []*ration.Limiter{
			ration.NewLimiter(4, ration.Rate(10, time.Second), ration.Rate(50, time.Minute), ration.Rate(20, time.Second)),
			ration.NewLimiter(4, ration.KeyRate(10, time.Second), ration.KeyRate(50, time.Minute)).Key("k"),
		} {
			var starts journal[time.Duration]
			c := crowd{t: t, door: d}
			c.startMany(4, l, lasting(5*time.Second))
			c.startMany(96, l, timing(&starts))
			c.Wait()
			assertRate(t, starts.all(), 10, time.Second)
			assertRate(t, starts.all(), 50, time.Minute)
			assert.Equal(t, 69*time.Second, slices.Max(starts.all()), "no later than the rates demand")
		}
	})
}

func TestSetRateReachesWaiters(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(9, ration.Rate(1, time.Hour))
		var starts journal[time.Duration]
		c := crowd{t: t, door: d}
		c.startMany(4, l, timing(&starts))
		time.Sleep(time.Second)
		require.NoError(t, l.SetRate(2, time.Hour))
		time.Sleep(time.Second)
		require.NoError(t, l.SetRate(ration.Unlimited, time.Hour))
		c.Wait()
		assert.Equal(t, []time.Duration{0, time.Second, 2 * time.Second, 2 * time.Second}, starts.all())
	})
}

func TestMaxQueue(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(1, ration.MaxQueue(2))
		c, start := crowd{t: t, door: d}, time.Now()
		c.startMany(3, l, lasting(time.Second))
		assert.ErrorIs(t, d.call(t.Context(), l, mustNotRun(t)), ration.ErrQueueFull)
		assert.Zero(t, time.Since(start))
		c.Wait()
	})
}

func TestAging(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(1, ration.Aging(time.Second))
		held := occupy(t, l)
		var order journal[int]
		c := crowd{t: t, door: d}
		c.start(t.Context(), l, order.noting(0))
		time.Sleep(2500 * ms)
		for _, priority := range []int{1, 2, 3} {
			c.start(ration.WithPriority(t.Context(), priority), l, order.noting(priority))
		}
		held.Release()
		c.Wait()
		assert.Equal(t, []int{3, 0, 2, 1}, order.all())
	})
}

func TestTooHeavy(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(4, ration.KeyLimit(2))
		for _, view := range []*ration.Limiter{l.Weight(5), l.Key("k").Weight(3)} {
			err := d.call(t.Context(), view, mustNotRun(t))
			assert.ErrorIs(t, err, ration.ErrInvalid)
			assert.ErrorContains(t, err, "weight")
		}
		defer occupy(t, l).Release()
		time.AfterFunc(ms, func() { assert.NoError(t, l.SetLimit(3)) })
		assert.ErrorIs(t, d.call(t.Context(), l.Weight(4), mustNotRun(t)), ration.ErrInvalid)
	})
}

func TestGoexitLosesNoSlot(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(1)
		for range 5 {
			go func() {
				assert.ErrorIs(t, d.call(t.Context(), l, func(context.Context) error { runtime.Goexit(); return nil }), ration.ErrGoexit)
			}()
		}
		assertIdle(t, l)
		assert.NoError(t, d.call(t.Context(), l, succeed))
	})
}

func TestDoLetsAPanicPassAndLosesNoSlot(t *testing.T) {
	l := ration.NewLimiter(1)
	assert.PanicsWithValue(t, errBoom, func() { _ = do(t.Context(), l, func(context.Context) error { explode(); return nil }) })
	assert.Zero(t, l.Stats().Running)
}

func TestPermits(t *testing.T) {
	l := ration.NewLimiter(2)
	first, _ := occupy(t, l), occupy(t, l.Key("k"))
	refused, ok := l.TryAcquire()
	assert.False(t, ok)
	refused.Release()
	first.Release()
	first.Release()
	assert.Equal(t, ration.Stats{Limit: 2, Running: 1}, l.Stats())
	assert.Equal(t, ration.Stats{Limit: ration.Unlimited, Running: 1}, l.Key("k").Stats())
}

func TestTryAcquireDoesNotJumpTheLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(2)
		defer occupy(t, l).Release()
		go func() { assert.NoError(t, do(context.Background(), l.Weight(2), succeed)) }()
		synctest.Wait()
		_, ok := l.TryAcquire()
		assert.False(t, ok)
	})
}

func TestLimiterBadArguments(t *testing.T) {
	l := ration.NewLimiter(1)
	raised := func(f func()) error { return panicOf(f).(error) }
	for name, err := range map[string]error{
		"limit is 0":         l.SetLimit(0),
		"limit is -3":        raised(func() { ration.NewLimiter(-3) }),
		"rate is 0":          l.SetRate(0, time.Second),
		"per is 0s":          l.Key("k").SetRate(1, 0),
		"rate is -2":         raised(func() { ration.Rate(-2, time.Second) }),
		"per is -1s":         raised(func() { ration.KeyRate(1, -time.Second) }),
		"KeyLimit is 0":      raised(func() { ration.KeyLimit(0) }),
		"MaxQueue is -2":     raised(func() { ration.MaxQueue(-2) }),
		"Aging step is 0s":   raised(func() { ration.Aging(0) }),
		"MaxQueueWait is 0s": raised(func() { ration.MaxQueueWait(0) }),
		"weight is -1":       raised(func() { l.Weight(-1) }),
		"function is nil":    raised(func() { ration.Observe(nil) }),
		"logger is nil":      raised(func() { ration.Log(nil) }),
		"option is nil":      raised(func() { ration.NewLimiter(1, nil) }),
		"fn is nil":          errOf(ration.Do[int](t.Context(), l, nil)),
		"limiter is nil":     do(t.Context(), nil, succeed),
	} {
		assert.ErrorIs(t, err, ration.ErrInvalid, name)
		assert.ErrorContains(t, err, name)
	}
}

func TestEvents(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		var events journal[ration.Event]
		var l *ration.Limiter
		l = ration.NewLimiter(1, ration.Observe(func(e ration.Event) {
			l.Stats() // would deadlock under the lock
			if e.Key == "k" {
				assert.Same(t, l, e.Limiter)
				assert.NotNil(t, e.Context)
				assert.Equal(t, 1, e.Attempt)
				assert.Equal(t, "the limit", e.Reason)
				e.Limiter, e.Context, e.Attempt, e.Reason = nil, nil, 0, ""
				events.add(e)
			}
		}))
		time.AfterFunc(2*time.Second, occupy(t, l).Release)
		ctx := ration.WithPriority(t.Context(), 7)
		impatient, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		assert.Error(t, d.call(impatient, l.Key("k"), succeed))
		synctest.Wait()
		assert.NoError(t, d.call(ctx, l.Key("k"), lasting(3*time.Second)))
		got := events.all()
		require.Len(t, got, 5)
		assert.Error(t, got[1].Err)
		got[1].Err = nil
		assert.Equal(t, []ration.Event{
			{Kind: ration.Queued, Key: "k", Priority: 7},
			{Kind: ration.Refused, Key: "k", Priority: 7, Waited: time.Second},
			{Kind: ration.Queued, Key: "k", Priority: 7},
			{Kind: ration.Started, Key: "k", Priority: 7, Waited: time.Second},
			{Kind: ration.Finished, Key: "k", Priority: 7, Waited: time.Second, Ran: 3 * time.Second},
		}, got)
	})
}

func TestASlowObserverStillSeesEventsInOrder(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		var kinds journal[ration.EventKind]
		l := ration.NewLimiter(1, ration.Observe(func(e ration.Event) {
			if e.Kind == ration.Queued {
				time.Sleep(time.Second)
			}
			kinds.add(e.Kind)
		}))
		l.Pause()
		time.AfterFunc(ms, l.Resume)
		require.NoError(t, d.call(t.Context(), l, succeed))
		assert.Equal(t, []ration.EventKind{ration.Queued, ration.Started, ration.Finished}, kinds.all())
	})
}

func TestAnObserversPanicLosesNoSlot(t *testing.T) {
	for _, kind := range []ration.EventKind{ration.Queued, ration.Started, ration.Finished} {
		bubble(t, string(kind), func(t *testing.T) {
			l := ration.NewLimiter(1, ration.Observe(func(e ration.Event) {
				if e.Kind == kind {
					explode()
				}
			}))
			l.Pause()
			time.AfterFunc(ms, l.Resume)
			assert.Panics(t, func() { _ = do(t.Context(), l, succeed) })
			time.Sleep(time.Second)
			assertIdle(t, l)
		})
	}
}

func TestLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		l := ration.NewLimiter(1, ration.Log(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))))
		_ = do(t.Context(), l.Key("a\nb %s"), func(context.Context) error { time.Sleep(ms); return errBoom })
		_ = do(cancelled(), l, succeed)
		assert.Contains(t, out.String(), `level=DEBUG msg="ration: finished" key="a\nb %s" priority=0 waited=0s ran=1ms error=boom`)
		assert.NotContains(t, out.String(), "level=WARN", "its caller gave up")
		defer occupy(t, l).Release()
		l.TryAcquire()
		assert.Contains(t, out.String(), `level=WARN msg="ration: refused"`)
	})
}

func TestOneLimiterInBubbleAfterBubble(t *testing.T) {
	l := ration.NewLimiter(2, ration.Rate(2, time.Second), ration.KeyRate(1, time.Second))
	for _, key := range []string{"real", "time"} {
		require.NoError(t, do(t.Context(), l.Key(key), succeed))
	}
	eachDoor(t, func(t *testing.T, d door) {
		var starts journal[time.Duration]
		c := crowd{t: t, door: d}
		c.startMany(10, l.Key("real"), timing(&starts))
		c.Wait()
		assert.Equal(t, 9*time.Second, slices.Max(starts.all()))
	})
}

func TestIdleKeysAreForgottenButSettingsAreNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, l := range []*ration.Limiter{ration.NewLimiter(4), ration.NewLimiter(4, ration.KeyRate(1, time.Minute))} {
			require.NoError(t, l.Key("set").SetLimit(2))
			before := liveHeap()
			for i := range 30_000 {
				require.NoError(t, do(t.Context(), l.Key(fmt.Sprint(i)), succeed))
			}
			time.Sleep(time.Minute)
			require.NoError(t, do(t.Context(), l, succeed))
			assert.Less(t, liveHeap()-before, int64(200_000))
			assert.Equal(t, 2, l.Key("set").Stats().Limit)
		}
	})
}

func TestFreeSlotsCostLittleMemory(t *testing.T) {
	l, ctx, fn := ration.NewLimiter(4), t.Context(), asFunc(succeed)
	assert.Zero(t, testing.AllocsPerRun(100, func() { p, _ := l.Acquire(ctx); p.Release() }))
	assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { _, _ = ration.Do(ctx, l, fn) }), 1.0)
}

// A pending timer would keep the limiter alive, and with it whatever its observer refers to.
func TestAnIdleLimiterOwnsNoTimer(t *testing.T) {
	eachRetrier(t, "Retry", func(t *testing.T, r retrier, _ *ration.Limiter) {
		abandon := func(policy ration.RetryPolicy) weak.Pointer[gauge] {
			witness := new(gauge)
			l := ration.NewLimiter(1, ration.Rate(1, time.Hour), ration.Observe(func(ration.Event) { witness.add(1) }))
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Minute, cancel)
			assert.ErrorIs(t, r.call(ctx, l, policy, alwaysFail), context.Canceled)
			return weak.Make(witness)
		}
		for _, backoff := range []time.Duration{time.Second, time.Hour} { // cancelled in line, and in back-off
			witness := abandon(ration.RetryPolicy{Backoff: ration.Fixed(backoff)})
			time.Sleep(ms)
			liveHeap()
			assert.Nil(t, witness.Value())
		}
	})
}
