package ration

import (
	"container/list"
	"context"
	"iter"
)

// awaiters are the contexts of the tasks that are in Wait for a Future or a queue, and so lend it their slots.
type awaiters struct{ contexts list.List }

func (a *awaiters) appendLenders(s *scheduler, lenders []*hold) []*hold {
	for e := a.contexts.Front(); e != nil; e = e.Next() {
		lenders = s.appendLender(lenders, e.Value.(context.Context))
	}
	return lenders
}

// unlockAndAwait blocks until done is closed or ctx ends. If ctx is a task's, it lends to awaited meanwhile.
func (s *scheduler) unlockAndAwait(ctx context.Context, done <-chan struct{}, among *awaiters, awaited iter.Seq[*waiter]) error {
	if s.holdIn(ctx) != nil && ctx.Err() == nil {
		entry := among.contexts.PushBack(ctx)
		s.changeClaims(ctx, awaited, s.addClaim)
		defer func() {
			s.lock()
			defer s.unlock()
			among.contexts.Remove(entry)
			s.changeClaims(ctx, awaited, s.dropClaimOn)
		}()
	}
	s.unlock()
	select {
	case <-done:
	case <-ctx.Done():
		select {
		case <-done:
		default:
			return contextError(ctx)
		}
	}
	return nil
}

func (s *scheduler) changeClaims(ctx context.Context, awaited iter.Seq[*waiter], change func(*waiter, *hold)) {
	if lender := s.lenderIn(ctx); lender != nil {
		for w := range awaited {
			if w.inHeap() {
				change(w, lender)
				s.refresh(w.key)
			}
		}
	}
	s.dispatch()
}
