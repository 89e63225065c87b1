package ration_test

import (
	"context"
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

func TestAProducerThatGivesUpFailsTheGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := ration.NewGroup(t.Context(), 1)
		g.Go(ctx, lasting(time.Hour))
		impatient, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		start := time.Now()
		g.Go(impatient, mustNotRun(t))
		assert.Equal(t, time.Second, time.Since(start))
		assert.ErrorIs(t, g.Wait(), context.DeadlineExceeded)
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
