package sched

import (
	"cmp"
	"context"
	"sync/atomic"
)

// A link ties a nested call to the nearest lease around it on one scheduler, and says how the lease's holder waits
// for the call. With no gate and not in the background, it waits until the call is over.
type link struct {
	lease      *Lease
	gate       *gate // the holder waits only while it is blocked at this gate
	background bool  // the holder is not known to wait at all
}

// isCertain reports whether the holder is known to be waiting. The lock must be held.
func (l link) isCertain() bool { return !l.background && (l.gate == nil || l.gate.blocked > 0) }

// isOpen reports whether the call may borrow the lease's slots. The lease must be tracked.
func (l link) isOpen() bool { return l.isCertain() || l.lease.nesting.presumedWaiting }

// A frame is a function that ration is running: a call's, or the tasks of a fan-out that has a Gate.
type frame struct {
	marker Marker
	lends  bool         // its lease has slots, or is a Task's
	state  atomic.Int32 // for a lease, see untracked; otherwise only whether it has ended
	lease  *Lease
	outer  []link                // at most one for each other scheduler
	inner  atomic.Pointer[frame] // that of the last Gate that it made
}

func (f *frame) hasEnded() bool { return f.state.Load() == ended }

// links yields the nearest lease on each scheduler, unless nothing is left of it. f may be nil.
func (f *frame) links(yield func(link) bool) {
	if f == nil || f.lends && !f.lease.isGone() && !yield(link{lease: f.lease}) {
		return
	}
	for _, l := range f.outer {
		if !l.lease.isGone() && !yield(l) {
			return
		}
	}
}

func (f *frame) linkTo(s *Scheduler) link {
	for l := range f.links {
		if l.lease.key.s == s {
			return l
		}
	}
	return link{}
}

// nearestLease is nil if f has no links.
func (f *frame) nearestLease() *Lease {
	for l := range f.links {
		return l.lease
	}
	return nil
}

func (f *frame) hasLinks() bool { return f.nearestLease() != nil }

// here returns the frame that cannot go on until the calling goroutine does, or nil. That is f or, as a Stream's
// iterator has no other context to use, a Gate inside f. It also returns the innermost marker on the stack.
func (f *frame) here() (running *frame, innermost Marker) {
	if f.hasEnded() {
		return nil, 0
	}
	for m := range markersOnStack {
		innermost = cmp.Or(innermost, m)
		for inner := f; inner != nil && !inner.hasEnded(); inner = inner.inner.Load() {
			if inner.marker == m {
				return inner, innermost
			}
		}
	}
	return nil, innermost
}

// lenderHere is here's frame, if that has anything to lend. f may be nil.
func (f *frame) lenderHere() (running *frame) {
	if f.hasLinks() {
		running, _ = f.here()
	}
	return running
}

// A position is where a new call stands among those around it.
type position struct {
	values *values
	parent link   // on the call's own scheduler
	outer  []link // on the others
	within Marker // the innermost on the calling goroutine's stack, if it has a parent
}

// locate finds the position of a call that the calling goroutine makes on s.
func (at *position) locate(ctx context.Context, s *Scheduler, holder Holder) {
	at.values = valuesOf(ctx)
	if f := at.values.frame; f != nil && f.hasLinks() && (holder != Permit || f.linkTo(s).lease != nil) {
		running, innermost := f.here()
		at.addLinks(s, cmp.Or(running, f), running == nil)
		at.within = innermost
	}
}

func (at *position) addLinks(s *Scheduler, around *frame, background bool) {
	for l := range around.links {
		l.background = l.background || background
		if l.lease.key.s == s {
			at.parent = l
		} else {
			at.outer = append(at.outer, l)
		}
	}
}

// Inherit returns the Marker for the workers of a fan-out that blocks the calling goroutine until they are done.
// Under it they count as that goroutine, and so may borrow whatever it could.
func Inherit(ctx context.Context) Marker {
	if f := valuesOf(ctx).frame.lenderHere(); f != nil {
		return f.marker
	}
	return 0
}
