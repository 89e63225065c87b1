package ration

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
)

// A hold is a running call's slots, and the context through which nested calls find and borrow them.
//
// Lenders and borrowers form a chain, one borrower to a lender. A chain takes as many slots as its heaviest
// member, in total and for each key. Members may end in any order.
type hold struct {
	context.Context
	s      *scheduler
	key    *keyState
	weight int
	task   queuedTask // nil for a blocking call
	state  atomic.Int32
	relays bool // it has no slot, and passes on that of a task that waits for it

	// Guarded by the scheduler's lock, and used only once the hold is entangled.
	refused          bool // its pushback has been heard
	lender, borrower *hold
	family           *family
	trace            *trace
}

const (
	alone     int32 = iota // the scheduler does not know the hold, so it can end without the lock
	entangled              // it must end under the lock
	ended
)

// Value answers to the scheduler as a key. A hold that has nothing to lend defers to the task around it.
func (h *hold) Value(key any) any {
	if key == any(h.s) && (h.weight > 0 || h.relays) && h.state.Load() != ended {
		return h
	}
	return h.Context.Value(key)
}

// String keeps fmt from reading fields that the lock guards.
func (h *hold) String() string { return fmt.Sprintf("%v.WithSlot", h.Context) }

func (s *scheduler) holdIn(ctx context.Context) *hold {
	if !s.lends.Load() {
		return nil
	}
	h, _ := ctx.Value(s).(*hold)
	return h
}

// lenderIn is holdIn under the lock. What it returns cannot end until the lock is released.
func (s *scheduler) lenderIn(ctx context.Context) *hold {
	for {
		h := s.holdIn(ctx)
		if h != nil && h.relays {
			return cmp.Or(h.task.lenders(s)...)
		}
		if h == nil || h.state.Load() == entangled || h.state.CompareAndSwap(alone, entangled) {
			return h
		}
	}
}

func (s *scheduler) appendLender(lenders []*hold, ctx context.Context) []*hold {
	if h := s.lenderIn(ctx); h != nil {
		return append(lenders, h)
	}
	return lenders
}

// withoutSlot is for a queued task, which borrows through Wait and not through its context. Otherwise tasks that
// each submit the next would pile their contexts up without end.
func (s *scheduler) withoutSlot(ctx context.Context) context.Context {
	for {
		h, ok := ctx.(*hold)
		if !ok || h.s != s {
			return ctx
		}
		ctx = h.Context
	}
}

// bestLender is the one of lenders that leaves w least to take for itself now, or nil.
func bestLender(w *waiter, lenders []*hold) (best *hold) {
	least := need{w.weight, w.weight}
	for _, h := range lenders {
		if n := h.shortfall(w.key, w.weight); n.slots < least.slots || n.slots == least.slots && n.keySlots < least.keySlots {
			best, least = h, n
		}
	}
	return best
}

func (h *hold) canLend() bool { return h != nil && h.borrower == nil }

// shortfall is what a call must take for itself now, given its lender or nil.
func (h *hold) shortfall(k *keyState, weight int) need {
	n := need{weight, weight}
	if h.canLend() {
		return h.cover(n, k, weight)
	}
	return n
}

// cover reduces a call's need by what h and its lenders hold.
func (h *hold) cover(n need, k *keyState, weight int) need {
	for ; h != nil && n != (need{}); h = h.lender {
		n = h.coverAlone(n, k, weight)
	}
	return n
}

func (h *hold) coverAlone(n need, k *keyState, weight int) need {
	excess := max(weight-h.weight, 0)
	n.slots = min(n.slots, excess)
	if h.key == k {
		n.keySlots = min(n.keySlots, excess)
	}
	return n
}

// own is what h holds beyond its lenders.
func (h *hold) own() need { return h.lender.cover(need{h.weight, h.weight}, h.key, h.weight) }

// endHold takes h out of its chain, and returns the slots that no other member needs.
func (s *scheduler) endHold(h *hold) (freed need) {
	h.state.Store(ended)
	freed = h.own()
	for b := h.borrower; b != nil && freed != (need{}); b = b.borrower {
		freed = b.coverAlone(freed, h.key, h.weight)
	}
	lender, borrower := h.lender, h.borrower
	h.lender, h.borrower = nil, nil
	if borrower != nil {
		borrower.lender = lender
	}
	if lender != nil {
		lender.borrower = borrower
		s.offerNext(lender)
	}
	if h.family != nil {
		for _, w := range h.family.waiters() {
			s.reclaim(w)
		}
	}
	return freed
}
