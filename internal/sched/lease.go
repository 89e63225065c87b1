package sched

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ration/ration/internal/control"
)

// A Lease is a running call's slots, and the context through which nested calls find them.
type Lease struct {
	key    *key
	weight int
	uses   atomic.Uint32 // odd while a Response is open and nobody is reading it
	forced bool

	// Set by open, before anybody has the context.
	hasParent bool // it is nested on its own scheduler
	ctx       valuesContext
	frame     frame
	place     Place
	started   control.Time
	task      Task // nil for a blocked call

	// Guarded by the scheduler's lock.
	nesting *nesting // nil until it is nested or has a nested call
	told    *told    // nil while the controllers have been told nothing
}

// told is what the controllers have been told of a call.
type told struct {
	call     control.Call
	reported bool
	answered int // its share of its key's answered slots
}

// A lease's state says whether it may end without the lock.
const (
	untracked int32 = iota // the scheduler has only counted its slots
	tracked
	ended
)

func newLease(g Grant, state int32) *Lease {
	l := &Lease{key: g.key, weight: g.weight}
	if state != untracked {
		l.frame.state.Store(state)
	}
	return l
}

func (l *Lease) open(ctx context.Context, at *position, place Place) {
	s := l.key.s
	if !s.hasLeases.Load() {
		s.hasLeases.Store(true)
	}
	l.started, l.place, l.hasParent = Now(), place, at.parent.lease != nil
	if l.place.seq == 0 {
		l.place = Place{s.arrivals.Add(seqStep), l.started}
	}
	f := &l.frame
	f.lease, f.outer = l, at.outer
	if f.marker == 0 {
		f.marker = s.marker.forPlace(l.place)
	}
	f.lends = l.weight > 0 || l.task != nil
	if !f.lends && l.hasParent { // its nested calls look past it
		f.outer = append(f.outer, at.parent)
	}
	l.ctx.init(ctx, at.values)
	l.ctx.setFrame(f)
}

// LeaseOf must be given a context that is made from a lease's.
func LeaseOf(ctx context.Context) *Lease { return valuesOf(ctx).frame.lease }

// Context is the one to give to the call's function.
func (l *Lease) Context() context.Context { return &l.ctx }

// Marker is the one to run the call's function under.
func (l *Lease) Marker() Marker { return l.frame.marker }

// Place is where a retry of the call should stand.
func (l *Lease) Place() Place { return l.place }

// ToggleIdle is called when a Response is handed to its caller, and before and after each read of it.
func (l *Lease) ToggleIdle() {
	if l.hasParent {
		l.uses.Add(1)
	}
}

func (l *Lease) hasEnded() bool { return l.frame.state.Load() == ended }

// isGone reports whether l has ended, and leads to no lease further out.
func (l *Lease) isGone() bool { return l.hasEnded() && !l.hasParent }

// track reports false if l has ended. If not, it can now end only under the lock, which is held.
func (l *Lease) track() bool {
	if l.frame.state.Load() != tracked && !l.frame.state.CompareAndSwap(untracked, tracked) {
		return false
	}
	if l.nesting == nil {
		l.nesting = &nesting{membership: membership{taken: wholeNeed(l.weight)}, placeOwner: l, arrival: l.place}
	}
	return true
}

// endUntracked ends l without the lock, unless the scheduler tracks it or should hear how long it ran.
func (l *Lease) endUntracked(now control.Time) bool {
	return now.Sub(l.started) < leastPatience/2 && l.frame.state.CompareAndSwap(untracked, ended)
}

func (l *Lease) end() { l.frame.state.Store(ended) }

func (l *Lease) noteStart() *control.Call {
	l.told = new(told)
	return &l.told.call
}

// noteReport is for a call that keeps its slots after its outcome is known.
func (l *Lease) noteReport(slots int) {
	if l.told == nil {
		l.told = new(told)
	}
	l.told.answered, l.told.reported = slots, true
	l.frame.state.Store(tracked)
}

// The next four serve a nil lease too.

// HedgeAfter is when a hedge may join the attempt, or 0 if none may.
func (l *Lease) HedgeAfter() time.Duration {
	if call := l.call(); call != nil {
		return call.HedgeAfter
	}
	return 0
}

func (l *Lease) isReported() bool { return l != nil && l.told != nil && l.told.reported }

// call is nil if the controllers were not told of its start.
func (l *Lease) call() *control.Call {
	if l == nil || l.told == nil {
		return nil
	}
	return &l.told.call
}

func (l *Lease) startedAt() control.Time {
	if l == nil {
		return 0
	}
	return l.started
}

func (l *Lease) setTask(task Task) { l.task = task }

// setNesting is for a lease that is being granted.
func (l *Lease) setNesting(n *nesting, place Place, forced bool) {
	l.nesting, l.forced, l.frame.marker = n, forced, l.key.s.marker.forPlace(place)
}
