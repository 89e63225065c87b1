package ration

import (
	"context"

	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/sched"
)

// A Permit is the slots that Acquire granted. The zero value holds none. It belongs to one goroutine at a time,
// and only one copy of it may be released: giving back more slots than are held panics.
type Permit struct {
	grant sched.Grant
	trace *trace // nil without observers
}

// Acquire waits for l's slots and rate, and returns a Permit that the caller must release. If ctx ends first it
// returns the context's error, having spent neither. Inside a task of the same limiter, and given that task's
// context, it may borrow the task's slot. A Permit itself lends nothing: for calls that nest, use [Do].
func (l *Limiter) Acquire(ctx context.Context) (Permit, error) {
	if l == nil {
		return Permit{}, invalid("limiter is nil")
	}
	c := l.shared
	if c == nil {
		c = l.core() // which does not inline
	}
	if !l.keyed && ctx.Err() == nil && c.observers == nil {
		if grant, ok := c.scheduler.TryFastPath(l.extraWeight + 1); ok {
			return Permit{grant: grant}, nil
		}
	}
	if c.observers != nil {
		return c.acquire(ctx, &sched.Request{Target: l.target(), Holder: sched.Permit})
	}
	grant, err := c.scheduler.AcquirePermit(ctx, l.target())
	return Permit{grant: grant}, err
}

// TryAcquire is Acquire at priority 0, if that would not have to wait.
func (l *Limiter) TryAcquire() (Permit, bool) {
	p, err := l.core().acquire(context.Background(), &sched.Request{Target: l.target(), Holder: sched.Permit, NoWait: true})
	return p, err == nil
}

// acquire blocks until r is granted or refused, and tells the observers.
func (c *core) acquire(ctx context.Context, r *sched.Request) (Permit, error) {
	if c.observers == nil {
		grant, err := c.scheduler.Acquire(ctx, r, nil)
		return Permit{grant: grant}, err
	}
	t := c.newTrace(ctx, r, sched.Priority(ctx))
	grant, err := c.scheduler.Acquire(ctx, r, t.queued)
	if err != nil {
		t.refused(err)
		return Permit{}, err
	}
	return newPermit(grant, t), nil
}

// newPermit tells the observers that an attempt has started. If one of them panics, it gives the slots back.
func newPermit(grant sched.Grant, t *trace) Permit {
	p := Permit{grant, t}
	if t == nil {
		return p
	}
	told := false
	defer func() {
		if !told {
			p.Release()
		}
	}()
	t.started(grant.Forced())
	told = true
	return p
}

// Release gives the slots back, and tells the limiter nothing of how the call went. After Release or Done, a
// further call of either does nothing.
func (p *Permit) Release() {
	if p.trace != nil {
		p.finish(&noVerdict, nil)
	} else if !p.grant.ReleaseByFastPath() {
		p.grant.Finish(&noVerdict.result, nil)
	}
}

// Done is Release with the call's outcome, from which the limiter learns as it does from [Do]: err may be nil,
// [Throttled], [Permanent] or any other failure.
func (p *Permit) Done(err error) {
	var v verdict
	v.judge(err)
	v.result.MaxWait = defaultMaxWait
	if isCancellation(err) {
		v.result.Outcome = control.Ignored
	}
	p.finish(&v, nil)
}

// finish reports v and gives the slots back. If next is not nil, a task that starts in them is stored there.
func (p *Permit) finish(v *verdict, next *sched.Decision) (advice control.Advice) {
	if !p.grant.Held() {
		return advice
	}
	advice = p.grant.Finish(&v.result, next)
	if p.trace != nil {
		p.trace.finished(v)
		p.trace.tell(advice.News)
	}
	return advice
}

// Do runs fn on the caller's goroutine while holding l's slots, and gives them back however fn ends. If ctx ends
// while it waits, fn does not run and Do returns the context's error.
//
// A call on the same limiter that is made with the context given to fn may run in fn's slot while fn waits for it:
// on fn's own goroutine, in a fan-out, or through Wait or a Batch. A call from any other goroutine waits for a slot
// of its own. If nested calls wait for each other's slots, one of them gets [ErrDeadlock].
//
// fn's error is returned as it is, except that a [Throttled] one, which l acts on, is wrapped.
func Do[T any](ctx context.Context, l *Limiter, fn Func[T]) (value T, err error) {
	if fn == nil {
		return value, invalid("fn is nil")
	}
	if l == nil {
		return value, invalid("limiter is nil")
	}
	var c call
	c.init(ctx, l, nil)
	permit, err := c.acquire()
	if err != nil {
		return value, err
	}
	value = try(&c, permit, fn, nil)
	return value, c.last.err
}
