package ration

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/sched"
)

var errLostRace = errors.New("ration: the other attempt of a hedged call has been answered")

// A race is an attempt and the hedge that may join it. The first to be answered wins, and cancels the other.
type race struct {
	mu       sync.Mutex
	cancels  [2]context.CancelCauseFunc
	leases   [2]*sched.Lease
	returned [2]bool
	isOver   bool
	hedgeWon bool

	hedgeEnded sync.WaitGroup
	panicked   *PanicError // the hedge's
}

// The sides of a race.
const (
	firstSide = iota
	hedgeSide
)

// enter gives an attempt a context that ends if it loses.
func (r *race) enter(a *attempt, side int) {
	ctx, cancel := context.WithCancelCause(a.ctx)
	stopTimeout := a.cancel
	a.ctx, a.cancel = ctx, func() {
		cancel(nil)
		if stopTimeout != nil {
			stopTimeout()
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cancels[side], r.leases[side] = cancel, a.permit.grant.Lease()
	if r.isOver {
		cancel(errLostRace)
	}
	if r.returned[1-side] {
		r.leases[1-side].WaitFor(r.leases[side])
	}
}

// leave is for an attempt that has returned. If it has a response, that keeps its slots until the other has too.
func (r *race) leave(side int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.returned[side] = true
	if r.returned[1-side] {
		r.leases[side].ReleaseRival()
	} else if other := r.leases[1-side]; other != nil {
		r.leases[side].WaitFor(other)
	}
}

// win does nothing if the other side already has.
func (r *race) win(side int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isOver {
		return
	}
	r.isOver, r.hedgeWon = true, side == hedgeSide
	if cancel := r.cancels[1-side]; cancel != nil {
		cancel(errLostRace)
	}
}

func (c *call) side() int {
	if c.request.Traits.IsHedge {
		return hedgeSide
	}
	return firstSide
}

// runRace makes c's attempt with first, on this goroutine. If that is slow, and mayHedge and the limiter agree, it makes
// another with hedge, for twin, which is a copy of c. It returns when both have ended, and reports whether the hedge won.
// If so, c has its verdict.
func (c *call) runRace(twin *call, after time.Duration, first func(), mayHedge func() bool, hedge func(Permit)) (hedgeWon bool) {
	r, marker := new(race), sched.Inherit(c.ctx)
	c.race, twin.race = r, r
	twin.request.Traits.IsHedge, twin.request.NoWait, twin.request.Place = true, true, sched.Place{}
	r.hedgeEnded.Add(1)
	timer := time.AfterFunc(after, func() {
		defer r.hedgeEnded.Done()
		if mayHedge() {
			marker.Run(func() { twin.runHedge(hedge) })
		}
	})
	// A hedge whose first attempt has failed gets a while to finish, but must not hold up the retry for long.
	const patience = 4
	grace := time.Duration(0)
	func() {
		defer func() { r.end(timer, grace) }()
		first()
		r.leave(firstSide)
		if !c.last.isAnswer() {
			grace = patience * after
		}
	}()
	c.race = nil
	if r.panicked != nil {
		r.panicked.raise()
	}
	if r.hedgeWon {
		c.last, c.advice = twin.last, twin.advice
	}
	return r.hedgeWon
}

// end follows the first attempt. It returns once the hedge, if its timer has fired, has ended too.
func (r *race) end(timer *time.Timer, grace time.Duration) {
	if timer.Stop() {
		return
	}
	if grace == 0 {
		r.win(firstSide)
	} else {
		defer time.AfterFunc(grace, func() { r.win(firstSide) }).Stop()
	}
	r.hedgeEnded.Wait()
}

// runHedge does nothing unless c can start at once. Observers hear only of a hedge that does.
func (c *call) runHedge(hedge func(Permit)) {
	grant, err := c.core.scheduler.Acquire(c.ctx, c.nextRequest(), nil)
	if err != nil {
		return
	}
	defer func() {
		if recovered := recover(); recovered != nil {
			c.race.panicked = capturePanic(recovered)
			c.race.win(hedgeSide)
		}
	}()
	var t *trace
	if c.core.observers != nil {
		t = c.core.newTrace(c.ctx, &c.request, sched.Priority(c.ctx))
	}
	hedge(newPermit(grant, t))
	c.race.leave(hedgeSide)
	if c.last.isAnswer() {
		c.race.win(hedgeSide)
	}
}

func (v *verdict) isAnswer() bool { return v.result.Outcome == control.Success }

// tryHedged is try for a policy that may have a Hedge. It is kept apart because it makes fn escape to the heap.
func tryHedged[T any](c *call, permit Permit, fn Func[T]) T {
	after := permit.grant.Lease().HedgeAfter()
	if after == 0 {
		return try(c, permit, fn, nil)
	}
	var first, second T
	twin := new(*c)
	hedgeWon := c.runRace(twin, after, func() { first = try(c, permit, fn, nil) },
		func() bool { return true }, func(permit Permit) { second = try(twin, permit, fn, nil) })
	if hedgeWon {
		return second
	}
	return first
}

func wrapHedged[In, Out any](fn func(context.Context, In) (Out, error), l *Limiter, p *RetryPolicy) func(context.Context, In) (Out, error) {
	standsIn := l == nil
	if standsIn {
		l = newStandIn()
	}
	return func(ctx context.Context, in In) (out Out, err error) {
		var c call
		c.init(ctx, l, p)
		c.passesPushback = standsIn
		bound := func(ctx context.Context) (Out, error) { return fn(ctx, in) }
		err = c.run(func(permit Permit) { out = tryHedged(&c, permit, bound) }, nil)
		return out, err
	}
}
