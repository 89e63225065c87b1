package sched

import (
	"context"

	"github.com/ration/ration/internal/container"
)

// A watch refuses its tasks when their context ends, as they have no goroutine to see that. Tasks whose contexts end
// together share one, because context.AfterFunc costs more than the rest of a wait.
type watch struct {
	ring Waiter // the sentinel of a ring of waiters; its item is the watch itself
	done <-chan struct{}
	stop func() bool
}

// A watchLink is a waiter's place in a watch's ring.
type watchLink struct{ prev, next *Waiter }

func (l *watchLink) isWatched() bool { return l.prev != nil }

// A watchSet is guarded by the scheduler's lock. Each of its watches has a waiter.
type watchSet struct {
	waiters int
	latest  *watch // spares a run of waiters with one context the lookup
	watches container.Map[<-chan struct{}, *watch]
}

func newWatch(ctx context.Context, s *Scheduler) *watch {
	wt := &watch{done: ctx.Done()}
	wt.ring.node.Item, wt.ring.watch = wt, watchLink{&wt.ring, &wt.ring}
	wt.stop = context.AfterFunc(ctx, func() {
		s.lock()
		defer s.unlock()
		for w := wt.ring.watch.next; w != &wt.ring; w = wt.ring.watch.next {
			s.refuse(w, ContextError(w.ctx))
		}
		s.dispatch()
	})
	return wt
}

func (wt *watch) Waiter() *Waiter { return &wt.ring }

func (set *watchSet) add(s *Scheduler, w *Waiter) {
	wt := set.latest
	if done := w.ctx.Done(); wt == nil || wt.done != done {
		wt = set.watches.Get(done)
	}
	if wt == nil {
		wt = newWatch(w.ctx, s)
		set.watches.Set(wt.done, wt)
	}
	w.watch = watchLink{prev: wt.ring.watch.prev, next: &wt.ring}
	w.watch.prev.watch.next, wt.ring.watch.prev = w, w
	set.latest = wt
	set.waiters++
}

// remove does nothing if w is not watched.
func (set *watchSet) remove(w *Waiter) {
	if !w.watch.isWatched() {
		return
	}
	prev, next := w.watch.prev, w.watch.next
	w.watch = watchLink{}
	prev.watch.next, next.watch.prev = next, prev
	set.waiters--
	if prev == next { // only the sentinel is left
		wt := prev.node.Item.(*watch)
		wt.stop()
		set.watches.Delete(wt.done)
		set.latest = nil
	}
}

// all yields every waiter. The set must not change meanwhile.
func (set *watchSet) all(yield func(*Waiter) bool) {
	for wt := range set.watches.Values {
		for w := wt.ring.watch.next; w != &wt.ring; w = w.watch.next {
			if !yield(w) {
				return
			}
		}
	}
}
