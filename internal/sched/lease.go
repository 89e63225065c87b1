package sched

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/ration/ration/internal/control"
)

// A Lease is a running call's slots, and the context through which nested calls find them.
type Lease struct {
	s      *Scheduler
	key    *key
	weight int
	state  atomic.Int32
	uses   atomic.Uint32 // odd while a Response is open and nobody is reading it

	// Set by open, before anybody has the context.
	ctx     valuesContext
	frame   frame
	place   Place
	arrival Place // its own, if place is its parent's
	started control.Time
	task    Task // nil for a blocked call

	// Guarded by the scheduler's lock.
	nesting  *nesting      // nil until it is nested or has a nested call
	control  *control.Call // nil if there was no controller to tell of its start
	answered int           // its share of its key's answered slots
	reported bool

	hasParent bool // it is nested on its own scheduler; set by open
	forced    bool // set with the grant
}

// A lease's state says whether it may end without the lock.
const (
	untracked int32 = iota // the scheduler has only counted its slots
	tracked
	ended
)

func newLease(g Grant, state int32) *Lease {
	l := &Lease{s: g.s, key: g.key, weight: g.weight}
	if state != untracked {
		l.state.Store(state)
	}
	return l
}

func (l *Lease) open(ctx context.Context, at position, place Place) {
	s, v := l.s, *at.values
	if !s.hasLeases.Load() {
		s.hasLeases.Store(true)
	}
	l.started, l.place, l.hasParent = Now(), place, at.parent.lease != nil
	if l.place.seq == 0 {
		l.place = Place{s.arrivals.Add(seqStep), l.started}
	}
	l.arrival = cmp.Or(at.arrival, l.place)
	l.frame = frame{marker: s.marker, lease: l, over: l, outer: at.outer}
	if v.frame != nil {
		l.frame.marker = v.frame.marker.next()
	}
	if l.weight == 0 && l.task == nil { // it has nothing to lend, so its nested calls look past it
		l.frame.lease = nil
		if l.hasParent {
			l.frame.outer = append(l.frame.outer, at.parent)
		}
	}
	v.frame = &l.frame
	l.ctx = withValues(ctx, v)
}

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

func (l *Lease) hasEnded() bool { return l.state.Load() == ended }

// isGone reports whether l has ended, and leads to no lease further out.
func (l *Lease) isGone() bool { return l.hasEnded() && !l.hasParent }

// track reports false if l has ended. If not, it can now end only under the lock, which is held.
func (l *Lease) track() bool {
	if l.state.Load() != tracked && !l.state.CompareAndSwap(untracked, tracked) {
		return false
	}
	if l.nesting == nil {
		l.nesting = &nesting{membership: membership{taken: wholeNeed(l.weight)}, placeOwner: l}
	}
	return true
}

// endUntracked ends l without the lock, unless the scheduler tracks it or should hear how long it ran.
func (l *Lease) endUntracked(now control.Time) bool {
	return now.Sub(l.started) < leastPatience/2 && l.state.CompareAndSwap(untracked, ended)
}

func (l *Lease) end() { l.state.Store(ended) }

func (l *Lease) startCall(call control.Call) *control.Call {
	l.control = &call
	return l.control
}

// call and startedAt serve a nil lease too.
func (l *Lease) call() *control.Call {
	if l == nil {
		return nil
	}
	return l.control
}

func (l *Lease) startedAt() control.Time {
	if l == nil {
		return 0
	}
	return l.started
}

func (l *Lease) setTask(task Task) { l.task = task }

// setNesting is for a lease that is being granted.
func (l *Lease) setNesting(n *nesting, forced bool) { l.nesting, l.forced = n, forced }

func (l *Lease) markAnswered(slots int) {
	l.answered, l.reported = slots, true
	l.state.Store(tracked)
}
