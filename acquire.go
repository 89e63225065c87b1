package ration

import "context"

// Acquire waits for l's slots and rate, and returns a Permit that the caller must release. If ctx ends first it
// returns the context's error, having spent neither. Inside a task of the same limiter, and given that task's
// context, it may borrow the task's slot. A Permit itself lends nothing: for calls that nest, use [Do].
func (l *Limiter) Acquire(ctx context.Context) (Permit, error) { return l.acquire(ctx, nil) }

func (l *Limiter) acquire(ctx context.Context, pl *place) (Permit, error) {
	if l == nil {
		return Permit{}, invalid("limiter is nil")
	}
	s, weight := l.scheduler(), l.view.weight()
	// holdIn looks at lends too, but does not inline, and this path is two atomic operations long.
	if !l.view.keyed && ctx.Err() == nil && (!s.lends.Load() || s.holdIn(ctx) == nil) && (s.enterGate(weight) || s.lingerAtGate(weight)) {
		return Permit{s: s, key: &s.keyless, weight: weight}, nil
	}
	return s.acquireLocking(ctx, l.view, pl, false)
}

// TryAcquire is Acquire at priority 0, if that would not have to wait.
func (l *Limiter) TryAcquire() (Permit, bool) {
	s := l.scheduler()
	if weight := l.view.weight(); !l.view.keyed && s.enterGate(weight) {
		return Permit{s: s, key: &s.keyless, weight: weight}, true
	}
	p, err := s.acquireLocking(context.Background(), l.view, nil, true)
	return p, err == nil
}

// Do runs fn on the caller's goroutine while holding l's slots, and gives them back however fn ends. If ctx ends
// while it waits, fn does not run and Do returns the context's error.
//
// Calls on the same limiter that are made with the context given to fn run in fn's slot, one at a time, or in
// any other that is free. If nested calls wait for each other's slots, one of them gets [ErrDeadlock].
//
// fn's error is returned as it is, except that a [Throttled] one, which l acts on, is wrapped.
func Do[T any](ctx context.Context, l *Limiter, fn Func[T]) (value T, err error) {
	if fn == nil {
		return value, invalid("fn is nil")
	}
	permit, err := l.Acquire(ctx)
	if err != nil {
		return value, err
	}
	defer func() { err = permit.finish(err, nil) }()
	return fn(permit.lend(ctx))
}

// A place is a call's position in line, which it keeps from one attempt to the next.
type place struct {
	seq     uint64
	arrived instant
	retry   bool
}

func (s *scheduler) acquireLocking(ctx context.Context, v view, pl *place, onlyTry bool) (Permit, error) {
	if err := contextError(ctx); err != nil {
		return Permit{}, s.reportDeadContext(v, priorityOf(ctx), err)
	}
	s.lock()
	if s.waiting > 0 || s.tracksWaiters() {
		return s.waitInLine(ctx, v, pl, onlyTry)
	}
	k, weight, lender := s.keyFor(v), v.weight(), s.lenderIn(ctx)
	if s.tooHeavy(k, weight) || !s.canStart(k, lender.shortfall(k, weight)) {
		return s.waitInLine(ctx, v, pl, onlyTry)
	}
	p := Permit{s: s, key: k, weight: weight, hold: s.start(ctx, k, weight, lender)}
	s.unlock()
	return p, nil
}
