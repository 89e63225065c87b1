package sched

import (
	"cmp"
	"fmt"
	"iter"
	"time"

	"github.com/ration/ration/internal/control"
)

// This file is the scheduler's decisions: who starts, who waits and who is refused. The lock is held throughout.

// admit says when p lets w start, taking so many of its slots.
func (s *Scheduler) admit(p *pool, w *Waiter, slots int) (verdict control.Verdict) {
	if !p.controls.Empty() {
		w.describe(&s.scratch, p, slots)
		s.scratch.Reserved = reservedAhead(w, p)
		verdict = p.controls.Admit(s.clock.now(), &s.scratch)
	}
	if p.paused || !p.fits(slots) {
		verdict.At = control.Never
	}
	return verdict
}

// admitBoth says when the total and w's key let it start.
func (s *Scheduler) admitBoth(w *Waiter, n need) control.Verdict {
	return s.admit(&s.total, w, n.total).And(s.admit(&w.key.pool, w, n.key))
}

func (s *Scheduler) hasControllers(k *key) bool {
	return !k.controls.Empty() || !s.total.controls.Empty()
}

func (s *Scheduler) isTooHeavy(w *Waiter) bool { return w.weight > min(s.total.limit, w.key.limit) }

// checkWeight returns an error if w could never start.
func (s *Scheduler) checkWeight(w *Waiter) error {
	if !s.isTooHeavy(w) {
		return nil
	}
	return fmt.Errorf("%w: weight is %d, above the limit of %d", ErrInvalid, w.weight, min(s.total.limit, w.key.limit))
}

// arrive starts w or puts it in line. If it returns an error it has done neither.
func (s *Scheduler) arrive(w *Waiter, r *Request, priority int) error {
	k := s.keys.get(r.Target)
	w.arrive(s, k)
	s.line.rank(w, priority)
	s.loans.makeClaims(w)
	loan := bestLoan(w)
	var verdict control.Verdict
	if s.total.waiting == 0 || s.hasControllers(k) {
		verdict = s.admitBoth(w, loan.need)
	}
	err := cmp.Or(s.checkWeight(w), s.checkCost(w), verdict.Err)
	if err == nil && w.missesDeadline(verdict.Earliest) {
		err = errCannotStart
	}
	if err != nil {
		s.line.refresh(k)
		return err
	}
	if s.total.waiting == 0 && s.clock.reached(verdict.At) {
		s.grant(w, loan)
		return nil
	}

	// A retry was let in once, and a call that can borrow is part of a task that was.
	protected := r.Attempt > 1 || hasFreeLender(w)
	s.line.add(w, protected, verdict.Earliest)
	if !s.line.isBehindOthers(w) {
		s.line.refresh(k)
		s.dispatch()
	}
	if !w.inLine() {
		return nil
	}
	switch victim := s.overflow(w, r, protected); victim {
	case nil:
		return nil
	case w:
		s.line.remove(w)
		s.line.refresh(k)
		err = ErrQueueFull
	default:
		s.refuse(victim, ErrQueueFull)
	}
	s.dispatch()
	return err
}

// overflow is who must leave the line now that newcomer has joined it, or nil.
func (s *Scheduler) overflow(newcomer *Waiter, r *Request, protected bool) *Waiter {
	switch {
	case r.NoWait:
		return newcomer
	case protected || s.line.queued() <= s.config.MaxQueue:
		return nil
	}
	return s.line.shedder.victim(newcomer, s.line.queued(), s.config.MaxQueue)
}

// dispatch starts everything that can start, and refuses what never will.
func (s *Scheduler) dispatch() {
	if s.loans.anyRecalled() {
		s.loans.settleRecalls()
	}
	s.line.setTotalOpens(control.Never)
	if s.total.waiting > 0 {
		s.line.wakeKeys()
		s.startWaiters()
		for s.refuseHopeless() {
			s.startWaiters()
		}
	}
	s.auditor.plan()
}

// handOver is dispatch for the usual release under load: all the waiters are k's, only slots hold them back, and
// the first takes the last free one. It reports false if the case is any other.
func (s *Scheduler) handOver(k *key) bool {
	q := &k.queues.main
	if k.waiting != s.total.waiting || !k.queues.hasOnlyMain() || s.loans.any() || s.hasControllers(k) || k.paused || s.total.paused {
		return false
	}
	w := q.first()
	if w.weight != min(s.total.limit-s.total.running, k.limit-k.running) || s.reasonToRefuse(w) != nil {
		return false
	}
	s.line.remove(w)
	s.grant(w, noLoan(w))
	return true
}

func (s *Scheduler) startWaiters() {
	for s.total.waiting > 0 && !s.total.paused {
		q := s.line.next()
		if q != nil && !s.decide(q) {
			return
		}
		if !s.loans.offerMore() && q == nil {
			return
		}
	}
}

// decide starts or refuses q's first waiter. It reports false if the total's controllers hold everybody back.
func (s *Scheduler) decide(q *waitQueue) bool {
	w := q.first()
	loan, current := s.loans.loanFor(q)
	if !current {
		return true
	}
	if !s.total.controls.Empty() {
		if verdict := s.admit(&s.total, w, 0); !s.clock.reached(verdict.At) {
			s.line.setTotalOpens(verdict.At)
			if s.total.deadlines > 0 && s.total.sweepIsDue(s.clock.now(), verdict.Earliest) && s.sweep(s.line.waiters) {
				return true
			}
			return false
		}
	}
	verdict := s.admit(&q.key.pool, w, loan.need.key)
	switch err := cmp.Or(s.reasonToRefuse(w), verdict.Err); {
	case err != nil:
		s.refuse(w, err)
	case s.clock.reached(verdict.At) && s.total.fits(loan.need.total):
		s.line.remove(w)
		s.grant(w, loan)
	default:
		s.line.refresh(q.key) // what made it ready has changed
	}
	return true
}

// reasonToRefuse is for a waiter whose turn has come.
func (s *Scheduler) reasonToRefuse(w *Waiter) error {
	if w.ctx.Err() != nil { // its goroutine or its watch has yet to notice
		return ContextError(w.ctx)
	}
	if w.hasDeadline() && s.line.isContended(w) && w.isTooLate(s.clock.now(), w.key.controls.SlowRun(s.slowRun(w.key))) {
		return errCannotEnd
	}
	return s.checkWeight(w)
}

// slowRun is how long k's slower calls take. A key with no calls to go by is taken to be like a fair sample of the rest.
func (s *Scheduler) slowRun(k *key) time.Duration {
	if k.runs.calls == 0 && s.total.runs.calls >= runMemory {
		return s.total.runs.slow()
	}
	return k.runs.slow()
}

// refuseHopeless refuses the waiters that have had MaxQueueWait or cannot start in time, and reports whether there
// were any.
func (s *Scheduler) refuseHopeless() (refused bool) {
	for w := s.line.timedOut(); w != nil; w = s.line.timedOut() {
		s.refuse(w, ErrQueueFull)
		refused = true
	}
	for k := s.line.nextToSweep(); k != nil; k = s.line.nextToSweep() {
		refused = s.sweep(k.queues.waiters) || refused
	}
	return refused
}

// sweep refuses those of waiters that cannot start before their deadline, and reports whether there were any.
func (s *Scheduler) sweep(waiters iter.Seq[*Waiter]) bool {
	var late []*Waiter
	for w := range waiters {
		if w.hasDeadline() && w.missesDeadline(s.admitBoth(w, need{}).Earliest) {
			late = append(late, w)
		}
	}
	for _, w := range late {
		s.refuse(w, errCannotStart)
	}
	return late != nil
}

// grant starts w, which is not in line.
func (s *Scheduler) grant(w *Waiter, loan loan) {
	k := w.key
	if loan.isRevocable() && s.total.fits(w.weight) && s.clock.reached(s.admit(&k.pool, w, w.weight).At) && s.line.isNext(w) {
		loan = noLoan(w) // with slots of its own it will keep no lender waiting
	}
	g := Grant{key: k, weight: w.weight}
	if w.isNested() || w.hasDeadline() || s.hasControllers(k) {
		g.lease = newLease(g, tracked)
	}
	if s.hasControllers(k) {
		call := g.lease.noteStart()
		call.Start = s.clock.now()
		w.describe(call, &s.total, loan.need.total)
		s.total.controls.Started(call.Start, call)
		w.describe(call, &k.pool, loan.need.key)
		k.controls.Started(call.Start, call)
		if call.HasCost && s.hasQuotas(k) {
			w.extra.cost.noteCharge(k, call, w.isPrepaid(&s.total))
		}
	}
	if w.isNested() {
		s.loans.nest(g.lease, w, loan)
	} else {
		s.take(k, loan.need)
	}
	k.addCall(+1)
	s.line.refresh(k)
	s.conclude(w, g, nil)
}

// take moves slots out of the total and out of k, or back if n is negative. The caller refreshes k.
func (s *Scheduler) take(k *key, n need) {
	s.total.addRunning(n.total)
	k.addRunning(n.key)
}

// refuse also serves a task that is parked. The caller dispatches.
func (s *Scheduler) refuse(w *Waiter, err error) {
	if w.inLine() {
		s.line.remove(w)
		s.line.refresh(w.key)
	}
	s.conclude(w, Grant{}, err)
}

// conclude ends w's wait, and leaves word for unlock to deliver.
func (s *Scheduler) conclude(w *Waiter, g Grant, err error) {
	if g.weight > 0 && s.loans.any() {
		s.auditor.noteChange(g.key)
	}
	w.setClaims(nil)
	var d *Decision
	switch owner := w.node.Item.(type) {
	case *blockedCall:
		d = s.outbox.addBlocked(owner)
	case Task:
		owner.Set().watches.remove(w)
		d = s.outbox.addTask(owner)
	}
	d.Grant, d.Err, d.Priority, d.place = g, err, w.priority(s.config.Aging), w.place()
}

// report tells the controllers how g's call ended. It comes before the slots are freed, so that no call slips
// through ahead of a pause.
func (s *Scheduler) report(g *Grant, result *Result) control.Advice {
	k := g.key
	now, call := s.clock.now(), g.lease.call()
	if call == nil { // it started when there was no controller to tell
		call = &control.Call{Slots: g.slots(), Attempt: max(result.Attempt, 1), Start: cmp.Or(g.lease.startedAt(), now)}
	}
	call.Load = k.load()
	call.Load.InFlight, call.Load.Open = max(call.Load.InFlight-g.slots(), 0), call.Load.Open-g.slots()
	if result.IsPushback() {
		k.controls.PrepareForPushback()
	}
	s.total.controls.Finished(now, call, result.Result, &s.advice)
	s.advice = control.Advice{}
	k.controls.Finished(now, call, result.Result, &s.advice)
	k.controls.DropExpired(now)
	return s.advice
}

// release gives back g's slots, for a call that ran until end, if that is known.
func (s *Scheduler) release(g *Grant, outcome control.Outcome, end control.Time) {
	k, lease := g.key, g.lease
	k.addCall(-1)
	if g.weight > 0 && s.loans.any() {
		s.auditor.noteChange(k)
	}
	if lease == nil {
		s.take(k, wholeNeed(-g.weight))
		return
	}
	if start := lease.startedAt(); start != 0 {
		k.runs.add(end.Sub(start), outcome != control.Success)
		s.total.runs.add(end.Sub(start), outcome != control.Success)
		s.auditor.noteRun(lease, end)
	}
	if call := lease.call(); call != nil {
		k.controls.Released(s.clock.now(), call)
	}
	if lease.isReported() {
		k.addAnswered(-lease.told.answered)
	}
	lease.end()
	if lease.nesting == nil {
		s.take(k, wholeNeed(-g.weight))
	} else {
		s.loans.unnest(lease)
	}
}
