package ration

import (
	"context"
	"iter"
)

// A watch refuses its waiters when their context ends. Waiters whose contexts end together share one, because
// context.AfterFunc costs about as much as the rest of a task.
type watch struct {
	ring   waiter // the ring's sentinel, whose item is the watch itself
	caller        // nil: embedded only so that the watch can be that item
	set    *watchSet
	done   <-chan struct{}
	stop   func() bool
}

// A watchSet is guarded by the scheduler's lock.
type watchSet struct {
	watches table[<-chan struct{}, *watch]
	latest  *watch
}

func (set *watchSet) add(s *scheduler, w *waiter) {
	done := w.ctx.Done()
	if set.latest == nil || set.latest.done != done {
		if set.latest = set.watches.entries[done]; set.latest == nil {
			set.latest = set.start(s, w.ctx)
		}
	}
	end := &set.latest.ring
	w.prev, w.next = end.prev, end
	w.prev.next, end.prev = w, w
}

func (set *watchSet) start(s *scheduler, ctx context.Context) *watch {
	wt := &watch{set: set, done: ctx.Done()}
	wt.ring.item, wt.ring.prev, wt.ring.next = wt, &wt.ring, &wt.ring
	wt.stop = context.AfterFunc(ctx, func() {
		s.lock()
		defer s.unlock()
		for wt.ring.next != &wt.ring {
			w := wt.ring.next
			s.refuse(w, contextError(w.ctx))
		}
		s.dispatch()
	})
	set.watches.set(wt.done, wt)
	return wt
}

func (w *waiter) watched() bool { return w.prev != nil }

func (w *waiter) unwatch() {
	prev, next := w.prev, w.next
	w.prev, w.next = nil, nil
	prev.next, next.prev = next, prev
	if prev == next { // only the sentinel is left
		wt := prev.item.(*watch)
		wt.stop()
		wt.set.watches.delete(wt.done)
		wt.set.latest = nil
	}
}

// all must not be in use while waiters leave the set.
func (set *watchSet) all() iter.Seq[*waiter] {
	return func(yield func(*waiter) bool) {
		for _, wt := range set.watches.entries {
			for w := wt.ring.next; w != &wt.ring; w = w.next {
				if !yield(w) {
					return
				}
			}
		}
	}
}
