package sched

import (
	"cmp"
	"slices"
	"time"

	"github.com/ration/ration/internal/control"
)

// leastPatience is how long nothing must have started or ended before holders are presumed to be waiting.
const leastPatience = time.Second

// An auditor keeps nested calls from waiting for ever. Some time after things have changed, it looks at all of them:
//
//  1. One that has the slots it needs, and is only behind a call that waits for its parent, is let past.
//  2. If holders are known to wait for each other, one call on the cycle gets ErrDeadlock.
//  3. If calls are stuck should their holders be waiting for them, and nothing has moved for a while, the holders
//     are presumed to be waiting and lend their slots.
type auditor struct {
	s     *Scheduler
	dueAt control.Time
	work  int // claims made and slots moved since the last audit

	longestRun   time.Duration // among recent calls, leaving out any time spent stalled
	longestUntil control.Time  // when that stops being recent
	lastForced   control.Time
}

func (a *auditor) init(s *Scheduler) { *a = auditor{s: s, dueAt: control.Never} }

// plan must follow every change.
func (a *auditor) plan() {
	const delay, delayPerClaim = 10 * time.Millisecond, 20 * time.Microsecond
	if loans := &a.s.loans; loans.any() {
		a.lookAgainAt(a.s.clock.now().Add(delay + time.Duration(loans.claims)*delayPerClaim))
	} else {
		a.dueAt = control.Never
	}
}

func (a *auditor) lookAgainAt(at control.Time) { a.dueAt = min(a.dueAt, at) }

func (a *auditor) noteWork() { a.work++ }

// noteChange is told when a call that has weight starts or ends on k while nested calls wait.
func (a *auditor) noteChange(k *key) {
	a.work++
	a.s.total.noteChange(a.s.clock.now())
	k.noteChange(a.s.clock.now())
}

// noteFirstClaim is told when a call begins to wait for a lease that nobody was waiting for.
func (a *auditor) noteFirstClaim(lease *Lease) {
	a.noteChange(lease.key)
	if n := lease.nesting; n.borrower == nil && a.s.clock.now().Sub(n.childEnded) > leastPatience {
		n.presumeWaiting(false)
	}
}

// noteRun is told of a call that has ended. The time until its last background call ended is left out: if it was
// waiting for that call, the time includes a stall, and each stall would then double the next.
func (a *auditor) noteRun(lease *Lease, end control.Time) {
	from := max(lease.started, a.lastForced)
	if n := lease.nesting; n != nil {
		from = max(from, n.childEnded)
		for parent := range waitersFor(lease) {
			if !parent.isCertain() || n.childEnded != 0 {
				parent.lease.nesting.noteChildEnded(end)
			}
		}
	}
	if ran := end.Sub(from); ran >= leastPatience/2 && (ran >= a.longestRun || end >= a.longestUntil) {
		a.longestRun, a.longestUntil = ran, end.Add(time.Minute).Add(ran).Add(ran)
	}
}

// patience is how long to wait for something to move.
func (a *auditor) patience() time.Duration {
	if a.s.clock.reached(a.longestUntil) {
		return leastPatience
	}
	return max(leastPatience, 2*a.longestRun)
}

// hasPassed reports whether a time has come, and if not has the audit run again then.
func (a *auditor) hasPassed(at control.Time) bool {
	if a.s.clock.reached(at) {
		return true
	}
	a.lookAgainAt(at)
	return false
}

// isQuiet reports whether nothing has moved in p for long enough. That doubles for each forced loan in w's chain.
func (a *auditor) isQuiet(p *pool, w *Waiter) bool {
	const mostDoublings = 30 // more would overflow
	depth := 0
	for _, c := range w.claims() {
		if chain := c.lease.nesting.chain; chain != nil {
			depth = max(depth, chain.forced)
		}
	}
	patience := a.patience()
	for range min(depth, mostDoublings) {
		patience = max(patience, 2*patience)
	}
	return a.hasPassed(p.lastChange.Add(patience))
}

// isAbandoned reports whether lease is a Permit or a Response that has gone unused for long enough.
func (a *auditor) isAbandoned(lease *Lease) bool {
	h := lease.nesting.handle
	return h != nil && a.hasPassed(h.abandonedAt(lease.uses.Load(), a.s.clock.now(), a.patience()))
}

// run reports whether it changed anything, in which case the caller dispatches.
func (a *auditor) run() (changed bool) {
	s := a.s
	a.dueAt = control.Never
	// A lender that waits for a response which it is itself to close would wait for ever.
	for borrower := range s.loans.recalledLeases {
		if a.isAbandoned(borrower) {
			s.loans.endRecall(borrower)
		}
	}

	// An audit reads every claim, so it waits until enough has happened to pay for that, or nothing happens at all.
	const claimsPerChange = 16
	if (a.work+1)*claimsPerChange < s.loans.claims && !a.hasPassed(s.total.lastChange.Add(a.patience())) {
		return false
	}
	a.work = 0
	waiters := a.waiters()
	return a.refuseTooHeavy(waiters) || a.letPast(waiters) || a.breakDeadlocks(waiters) || a.forceLoans(waiters)
}

// waiters returns those that have a claim, in the order of the line.
func (a *auditor) waiters() (waiters []*Waiter) {
	for lease := range a.s.loans.claimed.Values {
		waiters = append(waiters, claimants(lease)...)
	}
	seen := make(map[*Waiter]bool, len(waiters))
	waiters = slices.DeleteFunc(waiters, func(w *Waiter) bool {
		repeated := seen[w]
		seen[w] = true
		return repeated
	})
	slices.SortFunc(waiters, func(v, w *Waiter) int {
		return cmp.Or(cmp.Compare(w.node.Rank, v.node.Rank), cmp.Compare(v.node.Seq, w.node.Seq))
	})
	return waiters
}

// refuseTooHeavy is for those that a lowered limit has left so, as they may never reach the front.
func (a *auditor) refuseTooHeavy(waiters []*Waiter) (changed bool) {
	for _, w := range waiters {
		if err := a.s.checkWeight(w); err != nil {
			a.s.refuse(w, err)
			changed = true
		}
	}
	return changed
}

func (a *auditor) letPast(waiters []*Waiter) (changed bool) {
	s := a.s
	for _, w := range waiters {
		loan := bestLoan(w)
		if w.ctx.Err() != nil || !a.hasPassed(s.admitBoth(w, loan.need).At) {
			continue
		}
		if loan.lender() != nil || a.isQuiet(&w.key.pool, w) {
			s.line.remove(w)
			s.grant(w, loan)
			changed = true
		}
	}
	return changed
}

func (a *auditor) breakDeadlocks(waiters []*Waiter) (changed bool) {
	victims := newWaitGraph(a.s, waiters, link.isCertain, a.isAbandoned).victims()
	for _, w := range victims {
		a.s.refuse(w, ErrDeadlock)
	}
	return victims != nil
}

func (a *auditor) forceLoans(waiters []*Waiter) (changed bool) {
	s := a.s
	graph := newWaitGraph(s, waiters, func(link) bool { return true }, a.isAbandoned)
	stalled := slices.DeleteFunc(graph.stuckCalls(), func(w *Waiter) bool {
		if graph.fullPool(w, need{key: w.weight}) != nil {
			return !a.isQuiet(&w.key.pool, w)
		}
		return !a.isQuiet(&s.total, w)
	})
	for _, w := range stalled {
		for _, c := range w.claims() {
			if !c.isOpen() {
				c.lease.nesting.presumeWaiting(true)
				s.loans.refile(c.lease)
				changed = true
			}
		}
	}
	changed = changed || a.overdraw(graph, stalled)
	if changed {
		a.lastForced = s.clock.now()
	}
	return changed
}

// overdraw is for calls that their own holders' slots are not enough for, because they are heavier or on another
// key. It starts one of them in the slots of all the stalled holders, and reports whether it did.
func (a *auditor) overdraw(graph *waitGraph, stalled []*Waiter) bool {
	s := a.s
	for _, w := range stalled {
		if graph.hasRoomBesideStalled(w) && w.ctx.Err() == nil && a.hasPassed(s.admitBoth(w, need{}).At) {
			loan := bestLoan(w)
			loan.forced = true
			s.line.remove(w)
			s.grant(w, loan)
			return true
		}
	}
	return false
}
