package ration

import (
	"cmp"
	"context"
)

// Walk visits roots and, to any depth, the children that visit returns, at most limit at a time. It goes depth
// first, which keeps the fewest nodes waiting. It does not look for cycles: visit should leave out what it has
// already seen.
//
// Errors and cancellation act as in [All].
func Walk[T any](ctx context.Context, roots []T, limit int, visit func(context.Context, T) ([]T, error)) error {
	if len(roots) == 0 && visit != nil {
		return nil
	}
	if err := cmp.Or(checkNotNil("visit", visit == nil), checkLimit("limit", limit)); err != nil {
		return err
	}
	w := &worklist[T]{visit: visit, depthFirst: true}
	w.init(ctx, limit, w)
	w.taskCtx = w.ctx
	w.add(roots)
	w.spawn()
	w.wait()
	return w.outcome(w.pending())
}
