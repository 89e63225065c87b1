package ration

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A scheduler decides who starts next, for a Limiter and all its views.
//
// Whenever mu is not held:
//   - no waiter could start, unless the timer is about to fire for it;
//   - running is the sum of the keys' running, and a chain of loans counts once in each (see hold);
//   - every key has been refreshed since it last changed;
//   - the timer exists only while somebody waits for a time to come;
//   - if the gate is open, nobody waits, and running and keyless.running are stale until lock shuts it.
//
// No hook, callback or task runs under mu. Decisions collect in decided, and unlock delivers them.
type scheduler struct {
	settings

	// gate is 1 more than the free slots, which calls without a key take and return without the lock. 0 is shut.
	gate     atomic.Uint64
	arrivals atomic.Uint64
	lends    atomic.Bool // a task's context has carried a slot, so contexts are worth searching

	mu busyMutex
	bounds
	decided waiterList

	keyless   keyState
	keys      table[string, *keyState]
	spareKeys ring[*keyState]
	asleep    heap[*keyState] // keys whose waiters wait for a time
	lingering heap[*keyState] // idle keys, by when they can be forgotten

	ready      heap[*lane]
	express    []*expressClass
	passedOver heap[*lane] // blocked main lanes that borrowers would starve

	families heap[*hold] // tasks with nested calls waiting
	offering ring[*hold] // those of them whose slot may be free and not yet offered to every such call
	claims   int         // theirs, in all
	auditAt  instant     // when to look for a deadlock

	watches  watchSet        // for blocked goroutines; each queue has its own
	lastDone <-chan struct{} // of the last goroutine to block

	convoy      convoyMeter
	clock       clock
	agingFrom   instant
	timer       *time.Timer
	timerAt     instant
	rateOpensAt instant // if the total's rate is what stopped the last dispatch
}

func newScheduler(limit int, opts []LimiterOption) *scheduler {
	s := &scheduler{bounds: bounds{limit: ceiling(limit)}, auditAt: never, rateOpensAt: never}
	s.keyLimit, s.maxQueue = ceiling(Unlimited), ceiling(Unlimited)
	for _, opt := range opts {
		must(checkNotNil("an option", opt == nil))
		opt(s)
	}
	s.keyless.init("", ceiling(Unlimited))
	s.openGate()
	return s
}

func (s *scheduler) lock() {
	s.mu.Lock()
	s.clock.fresh = false
	if s.gate.Load() != 0 {
		running := s.limit - int(s.gate.Swap(0)-1)
		s.keyless.running += running - s.running
		s.running = running
	}
	s.ringAlarms(&s.lingering)
}

func (s *scheduler) unlock() {
	if decided := s.unlockUndelivered(); decided.first != nil {
		decided.deliver(false, nil)
	}
}

// unlockAndSettle returns only when the tasks that were refused have had their callbacks.
func (s *scheduler) unlockAndSettle() {
	var done sync.WaitGroup
	s.unlockUndelivered().deliver(false, &done)
	done.Wait()
}

func (s *scheduler) unlockUndelivered() (decided waiterList) {
	if at := s.nextWake(); at != never || s.timer != nil {
		s.setTimer(at)
	}
	decided, s.decided = s.decided, waiterList{}
	s.mu.Unlock()
	return decided
}

func (s *scheduler) nextWake() instant {
	if s.waiting == 0 {
		return never
	}
	return min(nextAlarm(&s.asleep), s.auditAt, s.rateOpensAt)
}

func (s *scheduler) tooHeavy(k *keyState, weight int) bool { return weight > min(s.limit, k.limit) }

func (s *scheduler) checkFit(k *keyState, weight int) error {
	if !s.tooHeavy(k, weight) {
		return nil
	}
	return invalid("weight is %d, above the limit of %d", weight, min(s.limit, k.limit))
}

// arrive gives w its key and rank. A retry comes with the seq and arrival time of its first attempt.
func (s *scheduler) arrive(w *waiter, v view, priority int, retry bool) {
	w.key, w.weight = s.keyFor(v), v.weight()
	if w.seq == 0 {
		w.seq = s.arrivals.Add(1)
	}
	if s.tracksWaiters() {
		w.extras().queuedAt = s.now()
		if !retry {
			w.extra.arrived = s.now()
		}
		if s.waiting == 0 {
			s.agingFrom = s.now()
		}
	}
	s.setPriority(w, priority)
}

// admit decides w or leaves it in line. If w is too heavy, or more than room calls would be waiting, admit only
// returns the error. A call that can borrow is part of a task that was let in already, so it always has room.
func (s *scheduler) admit(w *waiter, room int) error {
	if err := s.checkFit(w.key, w.weight); err != nil {
		s.refresh(w.key)
		return err
	}
	lenders := w.item.lenders(s)
	lender := bestLender(w, lenders)
	if s.waiting == 0 && s.canStart(w.key, lender.shortfall(w.key, w.weight)) {
		s.grant(w, lender)
		return nil
	}
	s.enqueue(w, lenders)
	s.dispatch()
	if w.inHeap() && s.waiting > room && !lender.canLend() {
		s.dequeue(w)
		s.refresh(w.key)
		s.dispatch()
		return ErrQueueFull
	}
	return nil
}

// room is MaxQueue, except that a retry was let in once and is not turned away.
func (s *scheduler) room(retry bool) int {
	if retry {
		return ceiling(Unlimited)
	}
	return s.maxQueue
}

func (s *scheduler) canStart(k *keyState, n need) bool {
	return !s.paused && fits(n.slots, s.running, s.limit) && s.reached(max(s.rates.opensAt(), k.opensAt(n.keySlots)))
}

func (w *waiter) lane() *lane {
	if w.weight == 0 {
		return w.key.expressLane(need{})
	}
	return &w.key.main
}

func (s *scheduler) enqueue(w *waiter, lenders []*hold) {
	s.waiting++
	w.key.waiting++
	w.lane().waiters.add(&w.node)
	for _, lender := range lenders {
		s.addClaim(w, lender)
	}
	s.refresh(w.key)
}

// dequeue leaves it to the caller to refresh w's key.
func (s *scheduler) dequeue(w *waiter) {
	s.waiting--
	w.key.waiting--
	w.lane().waiters.remove(&w.node)
	s.dropClaims(w)
}

// reprioritise also serves a waiter that is in no lane. The caller dispatches.
func (s *scheduler) reprioritise(w *waiter, priority int) {
	if w.inHeap() {
		s.dequeue(w)
		defer func() { s.enqueue(w, w.item.lenders(s)) }()
	}
	s.setPriority(w, priority)
}

// dispatch starts everything that can start.
func (s *scheduler) dispatch() {
	if s.waiting > 0 {
		s.ringAlarms(&s.asleep)
	}
	s.rateOpensAt = never
	for s.waiting > 0 && !s.paused {
		if at := s.rates.opensAt(); !s.reached(at) {
			s.rateOpensAt = at
			break
		}
		l := s.nextLane()
		if l != nil {
			s.decide(l)
		}
		if !s.offerMore() && l == nil {
			break
		}
	}
	s.planAudit()
}

func (s *scheduler) decide(l *lane) {
	w := l.first()
	switch {
	case w.ctx.Err() != nil: // its watch has yet to notice
		s.refuse(w, contextError(w.ctx))
	case s.tooHeavy(w.key, w.weight):
		s.refuse(w, s.checkFit(w.key, w.weight))
	default:
		if lender, current := s.loanFor(l); current {
			s.dequeue(w)
			s.grant(w, lender)
		}
	}
}

func (s *scheduler) grant(w *waiter, lender *hold) {
	if h := s.start(w.ctx, w.key, w.weight, lender); h != nil {
		w.extras().hold = h
		if s.observed() {
			h.trace.priority, h.trace.waited = w.extra.priority, s.now().since(w.extra.queuedAt)
		}
	}
	s.conclude(w)
}

// start spends slots and rate together. It returns a hold if the call needs more than a plain Permit.
func (s *scheduler) start(ctx context.Context, k *keyState, weight int, lender *hold) (h *hold) {
	taken := lender.shortfall(k, weight)
	s.running += taken.slots
	k.running += taken.keySlots
	if k != &s.keyless {
		k.permits++
	}
	if len(s.rates)+len(k.rates) > 0 {
		s.rates.record(s.now())
		k.rates.record(s.now())
	}
	if s.budgeted {
		k.budgetAt(s.now()).countStart()
	}
	borrows := weight > 0 && lender.canLend()
	if k.learner != nil && s.reached(k.learner.expiry()) {
		k.learner = nil
	}
	traced := s.observed() || k.learner != nil
	if borrows || traced {
		h = &hold{Context: ctx, s: s, key: k, weight: weight}
		h.state.Store(entangled)
		if borrows {
			h.lender, lender.borrower = lender, h
		}
		if traced {
			h.trace = &trace{started: s.now()}
		}
		if k.learner != nil {
			h.trace.stamp = k.learner.started(s.now(), taken.keySlots, k.inFlight())
		}
	}
	s.refresh(k)
	return h
}

// release gives back what p holds, and starts whoever can use it.
func (s *scheduler) release(p *Permit) {
	k, freed := p.key, need{p.weight, p.weight}
	if p.hold != nil {
		freed = s.endHold(p.hold)
	}
	s.running -= freed.slots
	k.running -= freed.keySlots
	if k != &s.keyless {
		k.permits--
	}
	s.refresh(k)
	s.dispatch()
}

// refuse also serves a waiter that is in no lane, such as a task between attempts. The caller dispatches.
func (s *scheduler) refuse(w *waiter, err error) {
	if w.inHeap() {
		s.dequeue(w)
		s.refresh(w.key)
	}
	w.extras().err = err
	s.conclude(w)
}

func (s *scheduler) conclude(w *waiter) {
	if w.watched() {
		w.unwatch()
	}
	w.item.stopWaiting()
	if w.extra != nil && w.extra.announcing {
		w.extra.withheld = true
		return
	}
	s.decided.add(w)
}
