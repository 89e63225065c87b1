package ration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/httpx"
	"github.com/ration/ration/internal/sched"
)

// A call is one call's progress through the attempt loop: wait for a slot, run, report the outcome, release the
// slot, decide on a retry, back off.
type call struct {
	ctx     context.Context
	core    *core // nil: no slot is needed
	request sched.Request
	policy  RetryPolicy
	retries bool // if not, there is one attempt, whose error is returned as it is

	// passesPushback is set if the limiter only stands in for a nil one, so pushback is for one further out.
	passesPushback bool

	race *race // while an attempt may be hedged

	attempts int
	refunded float64        // how many of those do not count, by the limiter's advice
	last     verdict        // on the last attempt
	advice   control.Advice // from the limiter, after that attempt
	failure  error          // the last one worth telling the caller of
	refused  bool           // the next attempt could not start
}

// newStandIn returns a limiter for a call that passesPushback.
func newStandIn() *Limiter { return NewLimiter(Unlimited, NoLearning()) }

// init copies p. Either l or p may be nil.
func (c *call) init(ctx context.Context, l *Limiter, p *RetryPolicy) {
	c.ctx = ctx
	if l != nil {
		c.core = l.core()
		c.request.Key, c.request.Keyed, c.request.Weight = l.key, l.keyed, l.extraWeight+1
	}
	if p != nil {
		c.policy, c.retries, c.request.Traits = *p, true, p.traits()
	}
}

// run is the attempt loop for a caller that blocks. A queued task takes the same steps, with the scheduler and a
// timer waiting in its place. try makes one attempt. beforeRetry, if not nil, may rule a retry out.
func (c *call) run(try func(Permit), beforeRetry func() error) error {
	for {
		permit, err := c.acquire()
		if err != nil {
			return c.interrupted(err)
		}
		try(permit)
		backoff, retry, err := c.decide(beforeRetry)
		if !retry {
			return err
		}
		sleep(c.ctx, backoff)
	}
}

func (c *call) acquire() (Permit, error) {
	if c.core == nil {
		return Permit{}, sched.ContextError(c.ctx)
	}
	return c.core.acquire(c.ctx, c.nextRequest())
}

func (c *call) nextRequest() *sched.Request {
	c.request.Attempt = c.attempts + 1
	return &c.request
}

// An attempt is one try, from when it has its slots until it gives them back.
type attempt struct {
	ctx    context.Context
	marker sched.Marker
	permit Permit
	cancel context.CancelFunc // nil without a Timeout or a race
}

func (c *call) begin(a *attempt, permit Permit) {
	c.attempts++
	a.ctx, a.permit = c.ctx, permit
	if lease := permit.grant.Lease(); lease != nil {
		a.ctx, a.marker, c.request.Place = lease.Context(), lease.Marker(), lease.Place()
	}
	if c.policy.Timeout > 0 {
		a.ctx, a.cancel = context.WithTimeout(a.ctx, c.policy.Timeout)
	}
	if c.race != nil {
		c.race.enter(a, c.side())
	}
}

// end does nothing the second time.
func (a *attempt) end(v *verdict, next *sched.Decision) control.Advice {
	if a.cancel != nil {
		a.cancel()
	}
	return a.permit.finish(v, next)
}

// endUnlessReturned must be deferred. It ends an attempt whose function panicked or called Goexit, and lets that go
// on. It recovers only if there are observers, to tell them which.
func (a *attempt) endUnlessReturned(returned *bool) {
	if *returned {
		return
	}
	v := verdict{err: ErrGoexit}
	if a.permit.trace != nil {
		if recovered := recover(); recovered != nil {
			v.err = capturePanic(recovered)
			defer panic(recovered)
		}
	}
	a.end(&v, nil)
}

// try makes one attempt at fn, and leaves the verdict in c. next is as in Permit.finish.
func try[T any](c *call, permit Permit, fn Func[T], next *sched.Decision) (value T) {
	a, returned := new(attempt), false
	c.begin(a, permit)
	defer a.endUnlessReturned(&returned)
	var err error
	a.marker.Run(func() { value, err = fn(a.ctx) })
	c.last.judge(err)
	c.weigh(a)
	if c.passesPushback && c.last.result.IsPushback() {
		c.last.result.Outcome, c.last.result.Wait = control.Overloaded, 0 // which only stops hedges
	} else if c.core != nil {
		c.last.markHeard()
	}
	returned = true
	c.advice = a.end(&c.last, next)
	return value
}

// weigh completes the last verdict with what the contexts and the policy have to say.
func (c *call) weigh(a *attempt) {
	v := &c.last
	v.result.Attempt, v.result.MaxWait = c.attempts, cmp.Or(c.policy.MaxWait, defaultMaxWait)
	if v.result.Outcome == control.Throttled && c.spreadsWaits() {
		v.result.Spread = between(0, min(v.result.Wait/10, mostSpread))
	}
	if v.err == nil {
		return
	}
	outcome, lostRace := v.result.Outcome, c.race != nil && context.Cause(a.ctx) == errLostRace
	switch {
	case c.ctx.Err() == context.Canceled || lostRace:
		outcome = control.Ignored
	case c.ctx.Err() != nil:
		outcome = control.Failed
	case v.noRetry == nil && c.policy.If != nil && !c.policy.If(v.err):
		outcome, v.noRetry = control.Success, errNotRetryable
	}
	if c.ctx.Err() == nil && a.ctx.Err() != nil && !lostRace { // the attempt's Timeout
		outcome, v.result.TimedOut = control.Overloaded, true
	}
	if v.result.Outcome != control.Throttled {
		v.result.Outcome = outcome
	}
}

// spreadsWaits reports whether to add a little to a wait that the service names. A caller's own Backoff is exact.
func (c *call) spreadsWaits() bool {
	return c.request.Holder == sched.Response || c.retries && c.policy.Backoff == nil && c.policy.Attempts != 1
}

// decide follows each attempt. It returns the back-off before the next one, or else the call's final error.
func (c *call) decide(beforeRetry func() error) (backoff time.Duration, retry bool, final error) {
	err := c.last.err
	if err == nil || !c.retries {
		return 0, false, withCause(c.ctx, err)
	}
	if c.ctx.Err() != nil {
		if err != c.ctx.Err() { // otherwise the failure before it says more
			c.failure = err
		}
		return 0, false, c.interrupted(sched.ContextError(c.ctx))
	}
	c.failure = err
	if c.attempts > 1 { // only a later attempt can show that the first was not the call's own fault
		c.refunded += c.advice.Refund
	}
	c.request.Traits.History = c.advice.History
	if why := c.reasonToStop(); why != nil {
		if c.attempts == 1 {
			return 0, false, err
		}
		return 0, false, c.giveUp(why)
	}
	wait, why := c.planRetry()
	if why == nil && beforeRetry != nil {
		why = beforeRetry()
	}
	if why != nil {
		return 0, false, c.giveUp(why)
	}

	if c.policy.OnRetry != nil {
		c.policy.OnRetry(c.attempts, err, wait)
	}
	if c.advice.LosePlace {
		c.request.Place = sched.Place{}
	}
	backoff = wait + min(c.last.result.Spread, math.MaxInt64-wait)
	if wait == c.last.wait && c.advice.ResumeAt.Sub(sched.Now()) > 0 && c.last.wait == c.last.result.Wait {
		backoff = 0 // it sits the pause out in line, so as to be at the front when that ends
	}
	if c.core != nil && c.core.observers != nil {
		c.tellOfRetry(backoff)
	}
	return backoff, true, nil
}

func (c *call) tellOfRetry(backoff time.Duration) {
	v := c.last
	if _, isStatus := errors.AsType[*StatusError](v.err); c.request.Traits.IsRequest && !isStatus {
		v.err = httpx.Redact(v.err)
	}
	c.core.newTrace(c.ctx, &c.request, sched.Priority(c.ctx)).retrying(backoff, &v)
	c.request.BackoffBegan = 0
	if backoff > 0 {
		c.request.BackoffBegan = sched.Now()
	}
}

var (
	errNoAttemptsLeft = errors.New("no attempts left")
	errBudgetSpent    = errors.New("the retry budget is spent")
	errTooLate        = fmt.Errorf("the next would start too late: %w", context.DeadlineExceeded)
)

// reasonToStop is why the policy does not want a retry, or nil.
func (c *call) reasonToStop() error {
	if c.last.noRetry != nil {
		return c.last.noRetry
	}
	if c.policy.Attempts != 0 && c.attempts >= ceiling(c.policy.Attempts) {
		return errNoAttemptsLeft
	}
	if c.policy.Attempts == 0 && c.advice.Refund < 1 && float64(c.attempts)-c.refunded >= defaultAttempts {
		return errNoAttemptsLeft
	}
	return nil
}

// planRetry returns the wait before a retry that the policy wants, or why there can be none.
func (c *call) planRetry() (wait time.Duration, why error) {
	asked, maxWait := c.last.wait, cmp.Or(c.policy.MaxWait, defaultMaxWait)
	if asked > maxWait {
		return 0, fmt.Errorf("asked to wait %v, above MaxWait of %v", asked, maxWait)
	}
	if c.advice.Stop == ErrUnavailable || c.advice.Stop != nil && c.policy.Attempts == 0 {
		return 0, c.advice.Stop
	}
	wait = max(c.backoff(), asked)
	// The key's pause may be longer than the call's own wait, if another call was told to wait.
	if deadline, ok := c.ctx.Deadline(); ok && max(wait, c.advice.ResumeAt.Sub(sched.Now())) >= time.Until(deadline) {
		return 0, errTooLate
	}
	free := c.last.result.Outcome == control.Throttled || c.advice.Backoff == control.NoBackoff
	if c.core != nil && !free && !c.core.scheduler.SpendRetry(c.request.Target) {
		return 0, errBudgetSpent
	}
	return wait, nil
}

func (c *call) backoff() time.Duration {
	const cappedSteps = 4
	switch {
	case c.advice.Backoff == control.NoBackoff:
		return 0
	case c.policy.Backoff != nil:
		return c.policy.Backoff(c.attempts, c.last.err)
	case c.advice.Backoff == control.ShortBackoff:
		return defaultBackoff(1, nil)
	case c.advice.Backoff == control.CappedBackoff:
		return defaultBackoff(min(c.attempts, cappedSteps), nil)
	case c.advice.Refund == 0: // attempts that did not count do not lengthen it
		return defaultBackoff(c.attempts-int(c.refunded), nil)
	}
	return defaultBackoff(c.attempts, nil)
}

// interrupted is the final error of a call whose next attempt could not start.
func (c *call) interrupted(why error) error {
	c.refused = true
	if c.failure == nil {
		return why
	}
	return c.giveUp(why)
}

func (c *call) giveUp(why error) error { return &gaveUpError{c.attempts, why, c.failure} }

type gaveUpError struct {
	attempts  int
	why, last error
}

func (e *gaveUpError) Error() string {
	noun := "attempts"
	if e.attempts == 1 {
		noun = "attempt"
	}
	return fmt.Sprintf("ration: gave up after %d %s (%v): %v", e.attempts, noun, e.why, e.last)
}

func (e *gaveUpError) Unwrap() []error { return []error{e.last, e.why} }

// Timeout is for url.Error, which asks the error that it holds and does not unwrap.
func (e *gaveUpError) Timeout() bool { return httpx.IsTimeout(e.why) || httpx.IsTimeout(e.last) }

// sleep returns early if ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	if d <= 0 {
		return
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}
