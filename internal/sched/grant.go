package sched

import (
	"context"

	"github.com/ration/ration/internal/control"
)

// A Grant is the slots that a call was given. The zero value holds none.
type Grant struct {
	s      *Scheduler
	key    *key
	weight int
	lease  *Lease // nil for a Permit of which only the slots need to be known
}

// A Result is how an attempt ended.
type Result struct {
	control.Result
	Attempt int
}

// Held reports whether g has yet to be released.
func (g *Grant) Held() bool { return g.s != nil }

// Forced reports whether the call runs in slots whose holders were only presumed to be waiting.
func (g *Grant) Forced() bool { return g.lease != nil && g.lease.forced }

// Lease is nil for some Permits, and until a Task's grant is opened.
func (g *Grant) Lease() *Lease { return g.lease }

// open prepares the context for g's function. It needs no lock.
func (g *Grant) open(ctx context.Context, at position, place Place) {
	if g.lease == nil {
		g.lease = newLease(*g, untracked)
	}
	g.lease.open(ctx, at, place)
}

// slots is how many of its key's g took for itself.
func (g *Grant) slots() int {
	if g.lease != nil && g.lease.nesting != nil {
		return g.lease.nesting.taken.key
	}
	return g.weight
}

// Report tells the controllers how the call ended, for one that keeps its slots a while longer. It must have a
// lease. Finish then reports nothing more.
func (g *Grant) Report(result *Result) control.Advice {
	s := g.s
	s.lock()
	defer s.unlock()
	advice := s.report(g, result)
	g.lease.markAnswered(g.slots())
	g.key.addAnswered(g.slots())
	s.line.refresh(g.key)
	s.dispatch()
	return advice
}

// Release is Finish for a call whose outcome is not known.
func (g *Grant) Release() {
	if g.s == nil {
		return
	}
	if g.lease == nil && g.key.keyless && g.s.fast.release(g.weight) {
		g.s = nil
		return
	}
	g.Finish(&Result{}, nil)
}

// Finish reports the call's outcome and gives its slots back. It does nothing if g is not held, and panics if a copy
// of g has been released. If next is not nil, a task that starts in those slots is stored there, for the caller to
// run.
func (g *Grant) Finish(result *Result, next *Decision) (advice control.Advice) {
	s, lease := g.s, g.lease
	if s == nil {
		return advice
	}
	g.s = nil
	var end control.Time
	if lease != nil {
		end = Now()
	}
	// A call that ends here can no longer lend, whether or not the fast path turns out to be open.
	quiet := g.key.keyless && !result.IsPushback() && (lease == nil || lease.endUntracked(end))
	if quiet && s.fast.release(g.weight) {
		return advice
	}

	s.lock()
	if !g.key.holds(g.slots()) || !quiet && lease != nil && lease.hasEnded() {
		s.unlock()
		panic(errOverRelease)
	}
	if lease == nil || !lease.reported {
		advice = s.report(g, result)
	}
	s.release(g, result.Outcome, end)
	s.line.refresh(g.key)
	s.dispatch()
	if g.key.keyless {
		s.openFastPath()
	}
	s.unlockTaking(next)
	return advice
}
