package ration_test

import (
	"context"
	"flag"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

var nestingScale = flag.Int("nesting", 2000, "how many calls TestNestingAtScale makes in each way")

// TestNestingAtScale checks the results. With -v and larger -nesting values, its times show that they grow in step.
func TestNestingAtScale(t *testing.T) {
	n := *nestingScale
	bubble(t, "distinct weights", func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited, ration.KeyLimit(n)).Key("k")
		var g gauge
		require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			return errOf(ration.Map(ctx, upTo(n), n, valued(func(ctx context.Context, i int) error {
				return do(ctx, l.Weight(i+1), func(context.Context) error {
					g.add(i + 1)
					defer g.add(-i - 1)
					return takes(ctx, 100*ms)
				})
			})))
		}))
		assert.Equal(t, n, g.peak())
	})
	bubble(t, "a parent for each weight", func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited, ration.KeyLimit(n))
		require.NoError(t, errOf(ration.Map(t.Context(), upTo(n), n, valued(func(ctx context.Context, i int) error {
			return do(ctx, l, func(ctx context.Context) error { return do(ctx, l.Key("k").Weight(i+1), lasting(100*ms)) })
		}))))
	})
	bubble(t, "distinct keys", func(t *testing.T) {
		l, start := ration.NewLimiter(1), time.Now()
		require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			return errOf(ration.Map(ctx, upTo(n), n, valued(func(ctx context.Context, i int) error {
				return do(ctx, l.Key(strconv.Itoa(i)), lasting(time.Second))
			})))
		}))
		assert.Equal(t, time.Duration(n)*time.Second, time.Since(start))
	})
	bubble(t, "a stream over distinct keys", func(t *testing.T) {
		l := ration.NewLimiter(4)
		require.NoError(t, do(t.Context(), l, func(ctx context.Context) error {
			for _, err := range ration.Stream(ctx, slices.Values(upTo(n)), n, valued(func(ctx context.Context, i int) error {
				return do(ctx, l.Key(strconv.Itoa(i)), lasting(ms))
			})) {
				require.NoError(t, err)
			}
			return nil
		}))
	})
	bubble(t, "weightless parents", func(t *testing.T) {
		l := ration.NewLimiter(4)
		parents := ration.NewPriorityQueue[int](l.Weight(0))
		var g gauge
		for range n {
			submit(t, t.Context(), parents, func(ctx context.Context) error { return await(ctx, spawn(t, ctx, l, g.lasting(ms))) })
		}
		require.NoError(t, parents.Wait(t.Context()))
		assert.Equal(t, n, g.started())
	})
	bubble(t, "lenders that stop waiting", func(t *testing.T) {
		l := ration.NewLimiter(n)
		var g gauge
		require.NoError(t, errOf(ration.Map(t.Context(), upTo(n), n, valued(func(ctx context.Context, _ int) error {
			return do(ctx, l, func(ctx context.Context) error {
				g.during(ms)
				wait, cancel := context.WithTimeout(ctx, 100*ms)
				defer cancel()
				assert.ErrorIs(t, await(wait, spawn(t, t.Context(), l, g.lasting(time.Second))), context.DeadlineExceeded)
				return g.lasting(ms)(ctx)
			})
		}))))
		assert.Equal(t, n, g.peak())
	})
	bubble(t, "each started by the last", func(t *testing.T) {
		var g gauge
		runChains(t, door{call: do}, ration.NewLimiter(4), 1, 4*n, g.lasting(ms))
		assert.Equal(t, 4, g.peak())
	})
	bubble(t, "deep", func(t *testing.T) {
		l := ration.NewLimiter(1, ration.KeyLimit(1))
		var descend func(ctx context.Context, depth int) error
		descend = func(ctx context.Context, depth int) error {
			if depth == 0 {
				assert.Equal(t, 1, l.Stats().Running)
				return nil
			}
			return do(ration.WithPriority(ctx, depth), l.Key(strconv.Itoa(depth)), func(ctx context.Context) error { return descend(ctx, depth-1) })
		}
		require.NoError(t, descend(t.Context(), 4*n))
	})
}

func TestCallsThatEachStartTheNextKeepNoChainAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, before := ration.NewLimiter(2), liveHeap()
		grown := make(chan int64)
		var start func(ctx context.Context, left int)
		start = func(ctx context.Context, left int) {
			go do(ctx, l, func(ctx context.Context) error {
				if left == 0 {
					grown <- liveHeap() - before
					return nil
				}
				start(ctx, left-1)
				return takes(ctx, ms)
			})
		}
		start(t.Context(), 5000)
		assert.Less(t, <-grown, int64(200_000))
		time.Sleep(time.Second)
	})
}
