package sched

import (
	"context"

	"github.com/ration/ration/internal/container"
)

// A watch refuses its waiters when their context ends. Waiters whose contexts end together share one, because
// context.AfterFunc costs about as much as the rest of a wait.
type watch struct {
	ring Waiter // the sentinel of a ring of waiters; its item is the watch itself
	done <-chan struct{}
	stop func() bool
}

// A watchLink is a waiter's place in a watch's ring.
type watchLink struct{ prev, next *Waiter }

func (l *watchLink) isWatched() bool { return l.prev != nil }

// A watchSet is guarded by the scheduler's lock.
type watchSet struct {
	watches container.Map[<-chan struct{}, *watch]
	latest  *watch // spares a run of waiters with one context the lookup
	waiters int
}

func (wt *watch) Waiter() *Waiter { return &wt.ring }
func (wt *watch) empty() bool     { return wt.ring.watch.next == &wt.ring }

func (set *watchSet) add(s *Scheduler, w *Waiter) {
	done := w.ctx.Done()
	if set.latest == nil || set.latest.done != done {
		set.latest = set.watches.Get(done)
	}
	if set.latest == nil {
		set.latest = set.start(s, w.ctx)
	}
	end := &set.latest.ring
	w.watch = watchLink{prev: end.watch.prev, next: end}
	w.watch.prev.watch.next, end.watch.prev = w, w
	set.waiters++
}

func (set *watchSet) start(s *Scheduler, ctx context.Context) *watch {
	wt := &watch{done: ctx.Done()}
	wt.ring.node.Item, wt.ring.watch = wt, watchLink{&wt.ring, &wt.ring}
	wt.stop = context.AfterFunc(ctx, func() {
		s.lock()
		defer s.unlock()
		for !wt.empty() {
			w := wt.ring.watch.next
			s.refuse(w, ContextError(w.ctx))
		}
		s.dispatch()
	})
	set.watches.Set(wt.done, wt)
	return wt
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
