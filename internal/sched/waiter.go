package sched

import (
	"container/list"
	"context"
	"time"

	"github.com/ration/ration/internal/container"
	"github.com/ration/ration/internal/control"
)

// An entry is what stands in a wait queue: a blocked call, a Task, or a claim group on behalf of its first waiter.
type entry interface{ Waiter() *Waiter }

// A Waiter is one call's place in line. There may be millions, so what few of them need is kept in extra.
type Waiter struct {
	node   container.Node[entry] // its rank and arrival; the item is the blocked call or the Task
	ctx    context.Context
	key    *key
	weight int
	watch  watchLink
	extra  *waiterExtra
}

type waiterExtra struct {
	attempt  int // counted from 1, with 0 for the first too
	priority int // kept under Aging, where the rank differs from it

	arrived            control.Time // of its first attempt; kept under Aging
	queuedAt, deadline control.Time // kept if it has a deadline

	cost   *cost // kept if it matters
	traits control.Traits
	lane   *waitQueue // where it stands, if it has been moved out of the way of its key's other calls

	timeout   *container.Node[*Waiter] // under MaxQueueWait
	candidate *candidate               // under MaxQueue
	claims    []*claim
	awaits    *list.List // of *Await, for a Task
}

// A Place is a call's position in line, which it may keep from one attempt to the next. The zero value is the back.
type Place struct {
	seq     uint64
	arrived control.Time
}

// seqStep is the gap between two arrivals' sequence numbers. A call's nested calls stand in the gap behind it.
const seqStep = 1 << 16

func (w *Waiter) extras() *waiterExtra {
	if w.extra == nil {
		w.extra = new(waiterExtra)
	}
	return w.extra
}

func (w *Waiter) inLine() bool { return w.node.Queued() }

func (w *Waiter) attempt() int {
	if w.extra == nil {
		return 1
	}
	return max(w.extra.attempt, 1)
}

// describe fills in what controllers need to know of w, which takes so many of p's slots.
func (w *Waiter) describe(call *control.Call, p *pool, slots int) {
	call.Attempt, call.Slots, call.Load = w.attempt(), slots, p.load()
	w.describeCost(call, p)
	if e := w.extra; e != nil {
		call.Traits, call.Arrived, call.Deadline = e.traits, e.queuedAt, e.deadline
	} else {
		call.Traits, call.Arrived, call.Deadline = control.Traits{}, 0, 0
	}
}

func (w *Waiter) lane() *waitQueue {
	if w.extra == nil {
		return nil
	}
	return w.extra.lane
}

func (w *Waiter) setLane(q *waitQueue) { w.extras().lane = q }

func (w *Waiter) claims() []*claim {
	if w.extra == nil {
		return nil
	}
	return w.extra.claims
}

// isNested reports whether w has a claim, or had a parent when it arrived.
func (w *Waiter) isNested() bool { return len(w.claims()) > 0 || w.node.Seq%seqStep != 0 }

func (w *Waiter) setClaims(claims []*claim) {
	if len(w.claims()) > 0 || len(claims) > 0 {
		w.extras().claims = claims
	}
}

func (w *Waiter) awaitList() *list.List {
	if w.extras().awaits == nil {
		w.extra.awaits = list.New()
	}
	return w.extra.awaits
}

// prepare sets w up for a request. It needs no lock if w is new.
func (w *Waiter) prepare(ctx context.Context, owner entry, r *Request) {
	w.node.Item, w.node.Seq, w.ctx, w.weight = owner, r.Place.seq, ctx, r.Weight
	if r.Attempt > 1 || r.Traits.NeedControllers() || w.extra != nil {
		w.extras().attempt = r.Attempt
		w.extra.arrived, w.extra.traits = r.Place.arrived, r.Traits
	}
	if deadline, ok := ctx.Deadline(); ok {
		now := Now()
		w.extras().queuedAt, w.extra.deadline = now, max(now.Add(time.Until(deadline)), 1)
	}
}

// arrive gives w its key and, unless it has one, its place.
func (w *Waiter) arrive(s *Scheduler, k *key) {
	w.key = k
	if w.extra != nil {
		k.controls.PrepareFor(&w.extra.traits)
	}
	if w.extra != nil && w.extra.traits.IsRequest || s.hasQuotas(k) {
		w.extras().cost = valuesOf(w.ctx).cost
	}
	if w.node.Seq == 0 {
		w.node.Seq = s.arrivals.Add(seqStep)
	}
	if s.config.Aging > 0 && w.extras().arrived == 0 {
		w.extra.arrived = s.clock.now()
	}
}

// standAt is for a nested call, which waits in its parent's place.
func (w *Waiter) standAt(place Place) { w.node.Seq, w.extras().arrived = place.seq, place.arrived }

func (w *Waiter) place() Place {
	if w.extra == nil {
		return Place{seq: w.node.Seq}
	}
	return Place{w.node.Seq, w.extra.arrived}
}

// setPriority ranks w, which must not be in line. Under Aging every waiter gains a level on the same beat, so that
// waiting changes no order: it is enough to mark a newcomer down by the beats that it missed.
func (w *Waiter) setPriority(priority int, aging time.Duration, firstBeat control.Time) {
	w.node.Rank = int64(priority)
	if aging > 0 {
		const bound = 1 << 62 // leaves room to subtract
		w.extras().priority = priority
		w.node.Rank = min(max(w.node.Rank, -bound), bound) - int64(w.extra.arrived.Sub(firstBeat)/aging)
	}
}

func (w *Waiter) priority(aging time.Duration) int {
	if aging > 0 {
		return w.extras().priority
	}
	return int(w.node.Rank)
}

func (w *Waiter) isHedge() bool { return w.extra != nil && w.extra.traits.IsHedge }

func (w *Waiter) hasDeadline() bool { return w.extra != nil && w.extra.deadline != 0 }

// missesDeadline reports whether a start at the given time would be too late.
func (w *Waiter) missesDeadline(start control.Time) bool {
	return w.hasDeadline() && start >= w.extra.deadline
}

// isTooLate reports whether w has spent most of its time in line, and has less left than a call may take.
func (w *Waiter) isTooLate(now control.Time, slowRun time.Duration) bool {
	left := w.extra.deadline.Sub(now)
	return left < now.Sub(w.extra.queuedAt) && left <= slowRun
}

// Forget drops what a finished task has no more use for. The scheduler must be done with w.
func (w *Waiter) Forget() { w.ctx, w.key = nil, nil }
