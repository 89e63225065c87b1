package ration

import (
	"cmp"
	"context"
	"slices"
	"sync"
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
	s := &treeSource[T]{visit: visit, stack: slices.Clone(roots)}
	slices.Reverse(s.stack)
	s.init(ctx, limit, s)
	s.spawn()
	s.wait()
	return s.outcome(s.pending())
}

type treeSource[T any] struct {
	pool
	visit func(context.Context, T) ([]T, error)
	mu    sync.Mutex
	stack []T // the next node is last
}

func (s *treeSource[T]) pending() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.stack) > 0
}

func (s *treeSource[T]) drain() {
	s.guard(func() {
		var children []T
		for {
			node, ok := s.exchange(children)
			if !ok {
				return
			}
			var err error
			if children, err = s.visit(s.ctx, node); err != nil {
				s.fail(err)
			}
		}
	}, s.failGoexit)
}

// exchange hands in the last node's children and takes the next node.
func (s *treeSource[T]) exchange(children []T) (node T, ok bool) {
	s.mu.Lock()
	for _, child := range slices.Backward(children) {
		s.stack = append(s.stack, child)
	}
	last := len(s.stack) - 1
	if ok = last >= 0 && !s.halted(); ok {
		node, s.stack[last] = s.stack[last], node
		s.stack = s.stack[:last]
	}
	s.mu.Unlock()
	if ok && last > 0 {
		s.spawn()
	}
	return node, ok
}
