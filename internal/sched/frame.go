package sched

import (
	"context"
	"sync/atomic"
)

// A link ties a nested call to the nearest lease around it on one scheduler, and says how the lease's holder waits
// for the call. With no gate and not in the background, it waits until the call is over.
type link struct {
	lease      *Lease
	gate       *Gate // the holder waits only while it is blocked at this gate
	background bool  // the holder is not known to wait at all
}

// isCertain reports whether the holder is known to be waiting.
func (l link) isCertain() bool { return !l.background && (l.gate == nil || l.gate.isBlocked()) }

// isOpen reports whether the call may borrow the lease's slots. The lease must be tracked.
func (l link) isOpen() bool { return l.isCertain() || l.lease.nesting.presumedWaiting }

// A frame is a function that ration is running: a call's, or the tasks of a fan-out that has a Gate.
type frame struct {
	marker Marker
	lends  bool         // its lease has slots, or is a Task's
	state  atomic.Int32 // for a lease, see untracked; otherwise only whether it has ended
	lease  *Lease
	outer  []link // at most one for each other scheduler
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

func (f *frame) hasLinks() bool {
	for range f.links {
		return true
	}
	return false
}

// isRunningHere reports whether f cannot go on until the calling goroutine does.
func (f *frame) isRunningHere() bool { return !f.hasEnded() && f.marker.isOnStack() }

// A position is where a new call stands among those around it.
type position struct {
	values *values
	parent link   // on the call's own scheduler
	outer  []link // on the others
}

// locate finds the position of a call that the calling goroutine makes on s.
func (at *position) locate(ctx context.Context, s *Scheduler, holder Holder) {
	at.values = valuesOf(ctx)
	if f := at.values.frame; f != nil && f.hasLinks() && (holder != Permit || f.linkTo(s).lease != nil) {
		at.addLinks(s, !f.isRunningHere())
	}
}

func (at *position) addLinks(s *Scheduler, background bool) {
	for l := range at.values.frame.links {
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
	if f := valuesOf(ctx).frame; f.hasLinks() && f.isRunningHere() {
		return f.marker
	}
	return 0
}

// A Gate is for a fan-out whose caller has work of its own to do, such as a loop body. The fan-out's tasks may
// borrow the caller's slots only while it is blocked. A nil Gate does nothing.
type Gate struct {
	ctx     valuesContext
	frame   frame
	caller  *frame
	blocked atomic.Int32
}

// NewGate returns the context for the tasks. The Gate is nil if the calling goroutine has nothing to lend.
func NewGate(ctx context.Context) (context.Context, *Gate) {
	v := valuesOf(ctx)
	if !v.frame.hasLinks() || !v.frame.isRunningHere() {
		return ctx, nil
	}
	g := &Gate{caller: v.frame}
	g.frame.marker = v.frame.marker.next()
	for l := range v.frame.links {
		if l.gate == nil {
			l.gate = g
		}
		g.frame.outer = append(g.frame.outer, l)
	}
	g.ctx.init(ctx, v)
	g.ctx.setFrame(&g.frame)
	return &g.ctx, g
}

func (g *Gate) isBlocked() bool { return g.blocked.Load() > 0 }

// Marker is the one to run the fan-out's tasks under.
func (g *Gate) Marker() Marker {
	if g == nil {
		return 0
	}
	return g.frame.marker
}

// Block calls wait, and lends the caller's slots meanwhile. It returns once the caller has them back, or others in
// their place.
func (g *Gate) Block(wait func()) {
	if g == nil || !g.caller.isRunningHere() {
		wait()
		return
	}
	g.setBlocked(+1)
	defer g.setBlocked(-1)
	wait()
}

func (g *Gate) setBlocked(change int32) {
	g.blocked.Add(change)
	for _, l := range g.frame.outer {
		if l.gate == g && !l.background {
			l.lease.key.s.loans.gateMoved(l)
		}
	}
}

// End says that the fan-out is over.
func (g *Gate) End() {
	if g != nil {
		g.frame.state.Store(ended)
	}
}
