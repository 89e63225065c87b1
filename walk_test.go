package ration_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

func TestWalkGoesDepthFirst(t *testing.T) {
	tree := map[string][]string{"a": {"a1", "a2"}, "a1": {"a11"}, "b": {"b1"}}
	roots := []string{"a", "b"}
	var order []string
	require.NoError(t, ration.Walk(t.Context(), roots, 1, func(_ context.Context, node string) ([]string, error) {
		order = append(order, node)
		return tree[node], nil
	}))
	assert.Equal(t, []string{"a", "a1", "a11", "a2", "b", "b1"}, order)
	assert.Equal(t, []string{"a", "b"}, roots)
}

func TestWalkReturnsADeepError(t *testing.T) {
	err := ration.Walk(t.Context(), []int{0}, 2, func(_ context.Context, depth int) ([]int, error) {
		if depth == 100_000 {
			return nil, errBoom
		}
		return []int{depth + 1}, nil
	})
	assert.Same(t, errBoom, err)
}

func TestWalkBoundsGoroutinesAndFillsItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := runtime.NumGoroutine()
		var g gauge
		require.NoError(t, ration.Walk(t.Context(), []int{0}, 4, func(_ context.Context, depth int) ([]int, error) {
			g.during(time.Millisecond)
			assertGoroutinesAtMost(t, before+8) // a worker that is leaving may still be counted
			if depth == 9 {
				return nil, nil
			}
			return []int{depth + 1, depth + 1}, nil
		}))
		assert.Equal(t, 1023, g.started())
		assert.Equal(t, 4, g.peak())
	})
}

func TestWalkReportsChildrenSkippedByCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := ration.Walk(ctx, []int{0}, 1, func(context.Context, int) ([]int, error) { cancel(); return []int{1}, nil })
	assert.Same(t, context.Canceled, err)
}
