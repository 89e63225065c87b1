package ration_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

func TestGoHoldsAProducerBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := ration.NewGroup(t.Context(), 2)
		var added journal[time.Duration]
		note := timing(&added)
		for range 5 {
			g.Go(ctx, lasting(time.Second))
			require.NoError(t, note(ctx))
		}
		require.NoError(t, g.Wait())
		assert.Equal(t, seconds(0, 0, 1, 1, 2), added.all())
		assert.Error(t, ctx.Err())
	})
}

func TestTasksAddMoreWithoutADeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := ration.NewGroup(t.Context(), 3)
		var running gauge
		var branch func(depth int) work
		branch = func(depth int) work {
			return func(ctx context.Context) error {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				for range min(depth, 1) * 3 {
					g.Go(ctx, branch(depth-1))
				}
				running.during(ms)
				return nil
			}
		}
		g.Go(ctx, branch(4))
		require.NoError(t, g.Wait())
		assert.Equal(t, 121, running.started())
		assert.Equal(t, 3, running.peak())
	})
}

func TestATaskMayAddMoreWithTheGroupsContext(t *testing.T) {
	for _, limit := range []int{1, 2, 8} {
		synctest.Test(t, func(t *testing.T) {
			g, ctx := ration.NewGroup(t.Context(), limit)
			var running gauge
			var branch func(depth int) work
			branch = func(depth int) work {
				return func(context.Context) error {
					running.during(ms)
					for range min(depth, 1) * 3 {
						g.Go(ctx, branch(depth-1))
					}
					return nil
				}
			}
			g.Go(ctx, branch(4))
			require.NoError(t, g.Wait())
			assert.Equal(t, 121, running.started())
			assert.Equal(t, limit, running.peak())
		})
	}
}

func TestAProducerThatGivesUpStopsNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := ration.NewGroup(t.Context(), 1)
		var ran gauge
		g.Go(ctx, ran.lasting(time.Hour))
		impatient, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		start := time.Now()
		g.Go(impatient, mustNotRun(t))
		assert.Equal(t, time.Second, time.Since(start))
		g.Go(cancelled(), mustNotRun(t))
		g.Go(ctx, ran.lasting(0))
		assert.ErrorIs(t, g.Wait(), context.DeadlineExceeded)
		assert.Equal(t, 2, ran.started())
	})
}

func TestProducersTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := ration.NewGroup(t.Context(), 1)
		var order journal[int]
		for i := range 8 {
			go g.Go(ctx, func(ctx context.Context) error { order.add(i); return takes(ctx, time.Second) })
			synctest.Wait()
		}
		require.NoError(t, g.Wait())
		assert.Equal(t, []int{0, 1, 2, 3, 4, 5, 6, 7}, order.all())
	})
}

func TestATaskHasItsProducersValuesAndTheGroupsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var priorities journal[int]
		l := ration.NewLimiter(1, ration.Observe(func(e ration.Event) { priorities.add(e.Priority) }))
		g, ctx := ration.NewGroup(t.Context(), 2)
		request, cancel := context.WithCancel(ration.WithPriority(context.WithValue(t.Context(), traceID{}, 1), 9))
		g.Go(request, func(ctx context.Context) error {
			assert.Equal(t, 1, ctx.Value(traceID{}))
			assert.NoError(t, do(ctx, l, lasting(ms)))
			<-ctx.Done()
			assert.Equal(t, errBoom, context.Cause(ctx))
			return nil
		})
		cancel()
		g.Go(ctx, taking(time.Second, errBoom))
		assert.Equal(t, errBoom, g.Wait())
		assert.Equal(t, []int{9, 9}, priorities.all())
	})
}

func TestAProducerThatHoldsTheSlotDoesNotHang(t *testing.T) {
	feed := func(ctx context.Context, l *ration.Limiter, g *ration.Group) error {
		return errors.Join(do(ctx, l, func(ctx context.Context) error {
			for range 3 {
				g.Go(ctx, func(ctx context.Context) error { return do(ctx, l, lasting(ms)) })
			}
			return nil
		}), g.Wait())
	}
	bubble(t, "a shared group", func(t *testing.T) {
		g, _ := ration.NewGroup(t.Context(), 1)
		assert.NoError(t, feed(t.Context(), ration.NewLimiter(1), g))
	})
	bubble(t, "an outer task's group", func(t *testing.T) {
		l := ration.NewLimiter(1)
		assert.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			g, ctx := ration.NewGroup(ctx, 1)
			return feed(ctx, l, g)
		}))
	})
}

func TestWaitIncludesProducersThatAreWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := ration.NewGroup(t.Context(), 1)
		var ran gauge
		for range 10 {
			go g.Go(ctx, ran.lasting(time.Second))
		}
		synctest.Wait()
		require.NoError(t, g.Wait())
		assert.Equal(t, 10, ran.started())
	})
}

func TestAGroupInATaskSharesItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := ration.NewLimiter(1), time.Now()
		var resource gauge
		require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			g, ctx := ration.NewGroup(ctx, 2)
			for range 5 {
				g.Go(ctx, func(ctx context.Context) error { return do(ctx, l, resource.lasting(ms)) })
				require.NoError(t, do(ctx, l, resource.lasting(ms)))
				resource.during(ms)
			}
			return g.Wait()
		}))
		assert.Equal(t, 1, resource.peak())
		assert.Equal(t, 15*ms, time.Since(start))
	})
}

func TestMisusingAGroupPanics(t *testing.T) {
	g, ctx := ration.NewGroup(t.Context(), 1)
	assert.ErrorIs(t, panicOf(func() { g.Go(ctx, nil) }).(error), ration.ErrInvalid)
	require.NoError(t, g.Wait())
	assert.ErrorIs(t, panicOf(func() { g.Go(ctx, succeed) }).(error), ration.ErrInvalid)
	assert.ErrorIs(t, panicOf(func() { ration.NewGroup(ctx, 0) }).(error), ration.ErrInvalid)
}
