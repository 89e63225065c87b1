package ration_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

func TestDeadlockCostsOneCall(t *testing.T) {
	eachNesting(t, func(t *testing.T, outer, inner door) {
		l := ration.NewLimiter(4, ration.KeyLimit(1))
		a, b, c := l.Key("a"), l.Key("b"), l.Key("c")
		for name, pairs := range map[string][][2]*ration.Limiter{
			"two keys":   {{a, b}, {b, a}},
			"three keys": {{a, b}, {b, c}, {c, a}},
			"weights":    {{l, l.Weight(2)}, {l, l.Weight(2)}, {l, l.Weight(2)}, {l, l.Weight(2)}},
			"both":       {{a, l.Weight(4)}, {l, a}},
		} {
			_, err := ration.AllSettled(t.Context(), funcs(len(pairs), func(ctx context.Context, i int) error {
				return outer.call(ctx, pairs[i][0], inner.nested(pairs[i][1], succeed))
			}), ration.Unlimited)
			require.ErrorIs(t, err, ration.ErrDeadlock, name)
			errs, _ := errors.AsType[ration.Errors](err)
			assert.Len(t, errs.Unwrap(), 1, name)
			assertIdle(t, l)
		}
	})
}

func TestALongWaitIsNoDeadlock(t *testing.T) {
	eachNesting(t, func(t *testing.T, outer, inner door) {
		l := ration.NewLimiter(3, ration.KeyLimit(1))
		time.AfterFunc(time.Hour, occupy(t, l.Key("c")).Release)
		c := crowd{t: t, door: outer}
		c.start(t.Context(), l.Key("a"), inner.nested(l.Key("b"), succeed))
		c.start(t.Context(), l.Key("b"), inner.nested(l.Key("c"), succeed))
		c.Wait()
	})
}

func TestATaskCannotWaitForItsOwnQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := ration.NewPriorityQueue[int](ration.NewLimiter(2))
		assert.ErrorIs(t, errOf(submit(t, t.Context(), q, q.Wait).Wait(t.Context())), ration.ErrDeadlock)
	})
}

func TestDeadlockThroughARunningTasksFuture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, ctx := ration.NewLimiter(4, ration.KeyLimit(1)), patient(t)
		f := spawn(t, ctx, l.Key("b"), func(ctx context.Context) error { time.Sleep(ms); return do(ctx, l.Key("a"), succeed) })
		err := do(ctx, l.Key("a"), func(ctx context.Context) error { return await(ctx, f) })
		assert.ErrorIs(t, err, ration.ErrDeadlock)
	})
}

func TestASubmitterThatDoesNotWaitIsNotStalled(t *testing.T) {
	bubble(t, "Do", func(t *testing.T) {
		l := ration.NewLimiter(4, ration.KeyLimit(1))
		var child *ration.Future[int]
		require.NoError(t, do(t.Context(), l.Key("a"), func(ctx context.Context) error {
			child = spawn(t, ctx, l.Key("b"), func(ctx context.Context) error { return do(ctx, l.Key("a"), succeed) })
			time.Sleep(time.Second)
			return nil
		}))
		assert.NoError(t, await(t.Context(), child))
	})
	bubble(t, "queue Wait", func(t *testing.T) {
		l := ration.NewLimiter(4)
		q := ration.NewPriorityQueue[int](l)
		var child *ration.Future[int]
		require.NoError(t, await(t.Context(), submit(t, t.Context(), q, func(ctx context.Context) error {
			child = spawn(t, ctx, l, q.Wait) // on another queue
			time.Sleep(time.Second)
			return nil
		})))
		assert.NoError(t, await(t.Context(), child))
	})
}

func TestCallsThatWaitBehindADeadlockAreSpared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, d := ration.NewLimiter(ration.Unlimited, ration.KeyLimit(1)), door{call: do}
		pairs := [][2]string{{"a", "b"}, {"b", "a"}}
		for i := range 100 {
			pairs = append(pairs, [2]string{strconv.Itoa(i), "a"})
		}
		_, err := ration.AllSettled(t.Context(), funcs(len(pairs), func(ctx context.Context, i int) error {
			time.Sleep(time.Duration(i) * time.Microsecond)
			return do(ctx, l.Key(pairs[i][0]), d.nested(l.Key(pairs[i][1]), succeed))
		}), ration.Unlimited)
		assert.Equal(t, []error{ration.ErrDeadlock}, err.(ration.Errors).Unwrap())
	})
}

func TestANestedCallLeftTooHeavyIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, d := ration.NewLimiter(4), door{call: do}
		time.AfterFunc(time.Hour, occupy(t, l).Release)
		c := crowd{t: t, door: d}
		c.Go(func() { assert.ErrorIs(t, do(t.Context(), l, d.nested(l.Weight(4), succeed)), ration.ErrInvalid) })
		synctest.Wait()
		c.start(t.Context(), l.Weight(3), succeed) // stays ahead of it in line
		time.Sleep(2 * ms)
		require.NoError(t, l.SetLimit(3))
		c.Wait()
	})
}

func TestNoDeadlockThroughAParentThatStoppedWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(10, ration.KeyLimit(1))
		q := ration.NewPriorityQueue[int](l)
		nested := func(key string) ration.Func[int] {
			return func(ctx context.Context) (int, error) {
				time.Sleep(100 * ms)
				return ration.Do(ctx, l.Key(key), func(context.Context) (int, error) { return 0, nil })
			}
		}
		other, _ := q.Submit(t.Context(), ration.Task[int]{Key: "b", Run: nested("a")})
		l.Key("c").Pause() // so that the child starts during Wait, and borrows
		child, _ := q.Submit(t.Context(), ration.Task[int]{Key: "c", Run: nested("b")})
		time.AfterFunc(ms, l.Key("c").Resume)
		_, _ = ration.Do(t.Context(), l.Key("a"), func(ctx context.Context) (int, error) {
			ctx, cancel := context.WithTimeout(ctx, 10*ms)
			defer cancel()
			_, _ = child.Wait(ctx)
			time.Sleep(time.Second) // then "a" is free, so other finishes, and then the child
			return 0, nil
		})
		assert.NoError(t, errOf(other.Wait(t.Context())))
		assert.NoError(t, errOf(child.Wait(t.Context())))
	})
}
