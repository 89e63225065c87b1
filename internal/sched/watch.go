package sched

import (
	"context"

	"github.com/ration/ration/internal/container"
)

// A watch refuses its waiters when their context ends. Waiters whose contexts end together share one, because
// context.AfterFunc costs more than the rest of a wait.
type watch struct {
	ring   Waiter // the sentinel of a ring of waiters; its item is the watch itself
	done   <-chan struct{}
	fire   func()
	stop   func() bool // nil while no AfterFunc is registered
	reused bool        // its context has come back for another wait, and so is likely to again
	listed bool        // it is in watchSet.idle
}

// A watchLink is a waiter's place in a watch's ring.
type watchLink struct{ prev, next *Waiter }

func (l *watchLink) isWatched() bool { return l.prev != nil }

// A watchSet is guarded by the scheduler's lock. It has no watches while it has no waiters.
type watchSet struct {
	waiters int
	latest  *watch // spares a run of waiters with one context the lookup
	watches container.Map[<-chan struct{}, *watch]
	idle    container.Ring[*watch] // the last few to have lost their waiters, for callers that wait in a loop
}

const mostIdleWatches = 64

func newWatch(s *Scheduler, done <-chan struct{}) *watch {
	wt := &watch{done: done}
	wt.ring.node.Item, wt.ring.watch = wt, watchLink{&wt.ring, &wt.ring}
	wt.fire = func() {
		s.lock()
		defer s.unlock()
		for !wt.empty() {
			w := wt.ring.watch.next
			s.refuse(w, ContextError(w.ctx))
		}
		s.dispatch()
	}
	return wt
}

func (wt *watch) Waiter() *Waiter { return &wt.ring }
func (wt *watch) empty() bool     { return wt.ring.watch.next == &wt.ring }

func (wt *watch) unregister() {
	if wt.stop != nil {
		wt.stop()
		wt.stop = nil
	}
}

func (set *watchSet) add(s *Scheduler, w *Waiter) {
	if done := w.ctx.Done(); set.latest == nil || set.latest.done != done {
		set.latest = set.find(s, done)
	}
	wt := set.latest
	if wt.empty() && w.ctx.Err() != nil { // it may have fired already
		wt.unregister()
	}
	if wt.stop == nil {
		wt.stop = context.AfterFunc(w.ctx, wt.fire)
	}
	w.watch = watchLink{prev: wt.ring.watch.prev, next: &wt.ring}
	w.watch.prev.watch.next, wt.ring.watch.prev = w, w
	set.waiters++
}

func (set *watchSet) find(s *Scheduler, done <-chan struct{}) *watch {
	wt := set.watches.Get(done)
	if wt != nil {
		wt.reused = true
		return wt
	}
	wt = newWatch(s, done)
	set.watches.Set(done, wt)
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
		set.retire(prev.node.Item.(*watch))
	}
}

func (set *watchSet) retire(wt *watch) {
	if !wt.reused {
		wt.unregister()
	}
	if !wt.listed {
		wt.listed = true
		set.idle.Push(wt)
	}
	for set.idle.Len() > min(mostIdleWatches, set.waiters) {
		oldest := set.idle.Pop()
		oldest.listed = false
		if oldest.empty() {
			oldest.unregister()
			set.watches.Delete(oldest.done)
			set.latest = nil
		}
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
