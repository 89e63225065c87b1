package sched

import (
	"context"
	"sync"

	"github.com/ration/ration/internal/control"
)

// A Holder is what will hold a call's slots.
type Holder uint8

const (
	Function Holder = iota // a function that ration calls, and whose nested calls may borrow them
	Response               // a function, and then the response that it returns
	Permit                 // a value that the caller releases
)

// A Request is one attempt's wish to start.
type Request struct {
	Target
	Holder  Holder
	Attempt int   // counted from 1
	Place   Place // from an earlier attempt's Grant
	Traits  control.Traits
	NoWait  bool // fail with ErrQueueFull instead

	BackoffBegan control.Time // only for observers; 0 if no back-off came before this attempt
}

// TryFastPath takes slots for a Permit without a key, if that needs no lock and the call cannot be nested.
func (s *Scheduler) TryFastPath(weight int) (Grant, bool) {
	return Grant{key: &s.keys.keyless, weight: weight}, !s.hasLeases.Load() && s.fast.acquire(weight)
}

// AcquirePermit is Acquire for a Permit. It spares one that is not nested the work of finding its position.
func (s *Scheduler) AcquirePermit(ctx context.Context, t Target) (Grant, error) {
	if ctx.Err() != nil || s.hasLeases.Load() && valuesOf(ctx).frame.linkTo(s).lease != nil {
		return s.Acquire(ctx, &Request{Target: t, Holder: Permit}, nil)
	}
	if g, ok := s.startAtOnce(t); ok {
		return g, nil
	}
	return s.wait(ctx, &Request{Target: t, Holder: Permit}, &position{values: valuesOf(ctx)}, nil)
}

// Acquire blocks until r is granted or refused. Unless the holder is a Permit, the grant has a Lease.
// onQueued, if not nil, is called under no lock if the call has to wait.
func (s *Scheduler) Acquire(ctx context.Context, r *Request, onQueued func()) (Grant, error) {
	if ctx.Err() != nil {
		return Grant{}, ContextError(ctx)
	}
	at := new(position)
	at.locate(ctx, s, r.Holder)
	g, ok := Grant{}, false
	if at.parent.lease == nil && !r.Traits.NeedControllers() {
		g, ok = s.startAtOnce(r.Target)
	}
	if !ok {
		return s.wait(ctx, r, at, onQueued)
	}
	if r.Holder != Permit {
		g.open(ctx, at, r.Place)
	}
	return g, nil
}

// startAtOnce takes t's slots if counting them is all that there is to do.
func (s *Scheduler) startAtOnce(t Target) (Grant, bool) {
	if !t.Keyed && s.fast.acquire(t.Weight) {
		return Grant{key: &s.keys.keyless, weight: t.Weight}, true
	}
	if s.crowded.Load() {
		return Grant{}, false
	}
	s.lock()
	k := s.keys.get(t)
	open := s.total.isOpenFor(t.Weight) && k.isOpenFor(t.Weight)
	if open {
		s.take(k, wholeNeed(t.Weight))
		k.addCall(+1)
	} else {
		s.keys.retire(k)
	}
	s.unlock()
	return Grant{key: k, weight: t.Weight}, open
}

// wait puts a call in line, unless it turns out that it can start, and blocks until it is decided.
func (s *Scheduler) wait(ctx context.Context, r *Request, at *position, onQueued func()) (Grant, error) {
	b := blockedCalls.Get().(*blockedCall)
	b.prepare(ctx, r, at.parent)
	w := &b.waiter

	s.lock()
	b.takeParentsPlace(s, at.within)
	if err := s.arrive(w, r, at.values.priority); err != nil {
		s.conclude(w, Grant{}, err)
	}
	queued := w.inLine()
	if queued {
		b.decided = make(chan struct{})
	}
	s.unlock()

	if queued {
		if onQueued != nil {
			b.announce(s, onQueued)
		}
		select {
		case <-b.decided:
		case <-ctx.Done():
			b.giveUp(s, ContextError(ctx))
		}
	}
	g, place, err := b.decision.Grant, b.decision.place, b.decision.Err
	b.recycle()
	if g.lease != nil || err == nil && r.Holder != Permit {
		g.open(ctx, at, place)
	}
	return g, err
}

// A blockedCall is a goroutine in Acquire.
type blockedCall struct {
	waiter   Waiter
	parent   link
	arrival  Place // where a nested call would have stood without its parent
	holder   Holder
	decision Decision
	next     *blockedCall  // in the outbox
	decided  chan struct{} // nil unless it had to queue; never reused, as a channel belongs to one synctest bubble
}

var blockedCalls = sync.Pool{New: func() any { return new(blockedCall) }}

func (b *blockedCall) Waiter() *Waiter { return &b.waiter }

func (b *blockedCall) wake() {
	if b.decided != nil {
		close(b.decided)
	}
}

func (b *blockedCall) prepare(ctx context.Context, r *Request, parent link) {
	b.parent, b.holder = parent, r.Holder
	b.waiter.prepare(ctx, b, r)
}

// takeParentsPlace needs the lock. A retry keeps the place that it has.
func (b *blockedCall) takeParentsPlace(s *Scheduler, within Marker) {
	b.parent = b.parent.track()
	if b.parent.lease == nil {
		return
	}
	b.parent = b.parent.inward(within)
	b.arrival = Place{s.arrivals.Add(seqStep), s.clock.now()}
	if b.waiter.place().seq == 0 {
		b.waiter.standAt(b.parent.lease.nextPlace())
	}
}

func (b *blockedCall) recycle() {
	*b = blockedCall{}
	blockedCalls.Put(b)
}

// giveUp refuses a call that has queued, unless it has been decided, and waits for the decision.
func (b *blockedCall) giveUp(s *Scheduler, err error) {
	s.lock()
	if b.waiter.inLine() {
		s.refuse(&b.waiter, err)
		s.dispatch()
	}
	s.unlock()
	<-b.decided
}

// announce calls onQueued. If that panics, the call gives up its place or its slots.
func (b *blockedCall) announce(s *Scheduler, onQueued func()) {
	returned := false
	defer func() {
		if returned {
			return
		}
		b.giveUp(s, context.Canceled)
		b.decision.Grant.Finish(new(Result), nil)
	}()
	onQueued()
	returned = true
}
