package sched

import (
	"context"

	"github.com/ration/ration/internal/control"
)

// A Grant is the slots that a call was given. The zero value holds none.
type Grant struct {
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
func (g *Grant) Held() bool { return g.key != nil }

// Forced reports whether the call runs in slots whose holders were only presumed to be waiting.
func (g *Grant) Forced() bool { return g.lease != nil && g.lease.forced }

// Lease is nil for some Permits, and until a Task's grant is opened.
func (g *Grant) Lease() *Lease { return g.lease }

// open prepares the context for g's function. It needs no lock.
func (g *Grant) open(ctx context.Context, at *position, place Place) {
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
	s := g.key.s
	s.lock()
	defer s.unlock()
	var advice control.Advice
	if s.hasControllers(g.key) || result.IsPushback() {
		advice = s.report(g, result)
	}
	g.lease.noteReport(g.slots())
	g.key.addAnswered(g.slots())
	if s.total.waiting > 0 {
		s.line.refresh(g.key)
		s.dispatch()
	}
	return advice
}

// ReleaseByFastPath gives back a plain Permit's slots if that needs no lock, and reports whether it did.
func (g *Grant) ReleaseByFastPath() bool {
	k := g.key
	if k != nil && k.keyless && g.lease == nil && k.s.fast.release(g.weight) {
		g.key = nil
		return true
	}
	return false
}

// Finish reports the call's outcome and gives its slots back. It does nothing if g is not held, and panics if a copy
// of g has been released. If next is not nil, a task that starts in those slots is stored there, for the caller to
// run.
func (g *Grant) Finish(result *Result, next *Decision) (advice control.Advice) {
	held, k, lease := *g, g.key, g.lease
	if k == nil {
		return advice
	}
	g.key = nil
	s := k.s
	var end control.Time
	if lease != nil {
		end = Now()
	}
	// A call that ends here can no longer lend, whether or not the fast path turns out to be open.
	quiet := k.keyless && !result.IsPushback() && (lease == nil || lease.endUntracked(end))
	if quiet && s.fast.release(held.weight) {
		return advice
	}

	s.lock()
	if !k.holds(held.slots()) || !quiet && lease != nil && lease.hasEnded() {
		s.unlock()
		panic(errOverRelease)
	}
	if (s.hasControllers(k) || result.IsPushback()) && !lease.isReported() {
		advice = s.report(&held, result)
	}
	s.release(&held, result.Outcome, end)
	if s.total.waiting == 0 && !s.loans.anyRecalled() {
		s.keys.retire(k)
		if k.keyless {
			s.openFastPath()
		}
	} else if !s.handOver(k) {
		s.line.refresh(k)
		s.dispatch()
	}
	s.unlockTaking(next)
	return advice
}
