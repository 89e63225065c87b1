package ration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	defaultAttempts = 6
	defaultMaxWait  = 2 * time.Minute
)

var defaultBackoff = Exponential(100*time.Millisecond, 10*time.Second)

// A RetryPolicy says when and how often to try again. The zero value is ready.
type RetryPolicy struct {
	Attempts int              // the first included; 0: 6; or Unlimited
	Backoff  Delay            // nil: Exponential(100ms, 10s)
	If       func(error) bool // whether to retry an error that is not Permanent; nil: always
	Timeout  time.Duration    // per attempt, counted from its start, not from queueing; 0: none
	MaxWait  time.Duration    // the longest wait that a server may ask for; 0: 2 minutes

	// OnRetry is called before each back-off, with the attempt that failed, counted from 1.
	OnRetry func(attempt int, err error, wait time.Duration)
}

func (p *RetryPolicy) check() error {
	if p == nil || p.Attempts >= Unlimited && p.Timeout >= 0 && p.MaxWait >= 0 {
		return nil
	}
	return p.fault()
}

func (p *RetryPolicy) fault() error {
	return cmp.Or(checkDuration("Timeout", p.Timeout), checkDuration("MaxWait", p.MaxWait), checkLimit("Attempts", p.Attempts))
}

// Retry calls fn on the caller's goroutine until it succeeds or p gives up. The error then matches the last
// failure, and says how many attempts were made and why no more.
//
// If ctx ends, Retry stops at once and the error matches the context's too. If the next attempt would start after
// ctx's deadline, it returns without waiting, with an error that matches [context.DeadlineExceeded].
func Retry[T any](ctx context.Context, fn Func[T], p RetryPolicy) (value T, err error) {
	if fn == nil {
		return value, invalid("fn is nil")
	}
	if err := p.check(); err != nil {
		return value, err
	}
	// Most calls succeed at once, and they should not pay for setting up the loop.
	if p.Timeout == 0 && ctx.Err() == nil {
		if value, err = fn(ctx); err == nil {
			return value, nil
		}
	}
	return resumeLoop(ctx, fn, p, value, err)
}

// resumeLoop enters the loop with the first attempt's outcome, if firstErr says that there was one.
func resumeLoop[T any](ctx context.Context, fn Func[T], p RetryPolicy, first T, firstErr error) (T, error) {
	a := attempts{policy: &p}
	return loop(ctx, &a, func() (T, error) {
		if a.made == 0 && firstErr != nil {
			a.made++
			return first, firstErr
		}
		return tryOnce(ctx, &a, fn)
	}, nil)
}

// Wrap returns fn limited by l and retried by p, as in [Do] and [Retry]. Either may be nil. A slot is held only
// during an attempt, and a retry keeps its place in line. Wrap copies p, and panics if fn is nil or p is invalid.
func Wrap[In, Out any](fn func(context.Context, In) (Out, error), l *Limiter, p *RetryPolicy) func(context.Context, In) (Out, error) {
	must(cmp.Or(checkNotNil("fn", fn == nil), p.check()))
	p = p.clone()
	return func(ctx context.Context, in In) (Out, error) {
		a := attempts{policy: p, limiter: l}
		call := func(ctx context.Context) (Out, error) { return fn(ctx, in) }
		return loop(ctx, &a, func() (Out, error) { return tryOnce(ctx, &a, call) }, nil)
	}
}

func (p *RetryPolicy) clone() *RetryPolicy {
	if p == nil {
		return nil
	}
	return new(*p)
}

// attempts is one call's progress through the attempt loop: take a slot, call, give the slot back, judge the
// error, wait.
type attempts struct {
	policy  *RetryPolicy // nil: one attempt, whose error is returned as it is
	limiter *Limiter     // nil: no slot is needed
	private bool         // nobody else can reach the limiter, so there is nobody to lend to
	place   place
	made    int
	last    error // the last attempt's failure
	refused bool  // the next attempt could not start
	paused  bool  // the last failure paused the limiter's key
	inLine  bool  // it sits that pause out in line, so as to be at the front when it ends
	scouted bool  // the last attempt served to test the service, so the retry goes to the back
}

// loop calls try, which makes one attempt, until the call is decided. beforeWait, if given, has the last
// word on a retry.
func loop[T any](ctx context.Context, a *attempts, try func() (T, error), beforeWait func() error) (T, error) {
	for {
		value, err := try()
		if err == nil || a.refused {
			return value, err
		}
		wait, err := a.judge(ctx, err)
		if err != nil {
			return value, err
		}
		if beforeWait != nil {
			if err := beforeWait(); err != nil {
				return value, a.giveUp(err)
			}
		}
		_ = sleep(ctx, a.commit(wait)) // the next attempt reports an ended context
	}
}

func tryOnce[T any](ctx context.Context, a *attempts, fn Func[T]) (value T, err error) {
	var t attempt
	if ctx, err = a.begin(ctx, &t); err != nil {
		return value, err
	}
	defer func() { err = t.end(err, a) }()
	return fn(ctx)
}

// An attempt is what one try holds until it is over.
type attempt struct {
	permit Permit
	cancel context.CancelFunc
}

// begin waits for a slot, and returns the attempt's context.
func (a *attempts) begin(ctx context.Context, t *attempt) (_ context.Context, err error) {
	if a.limiter == nil {
		err = contextError(ctx)
	} else {
		if a.made == 0 && a.policy != nil {
			a.place.seq = a.limiter.scheduler().arrivals.Add(1)
		}
		t.permit, err = a.limiter.acquire(ctx, &a.place)
	}
	if err != nil {
		return nil, a.interrupted(err)
	}
	return a.granted(ctx, t), nil
}

// granted is the rest of begin, for an attempt that has its slot.
func (a *attempts) granted(ctx context.Context, t *attempt) context.Context {
	a.made++
	a.paused, a.scouted = false, false
	if t.permit.s != nil && !a.private {
		ctx = t.permit.lend(ctx)
	}
	if a.policy != nil && a.policy.Timeout > 0 {
		ctx, t.cancel = context.WithTimeout(ctx, a.policy.Timeout)
	}
	return ctx
}

// end gives back what t holds, and returns the error to pass on. A second call does nothing. a is the call, if it
// may yet be retried.
func (t *attempt) end(err error, a *attempts) error {
	if t.cancel != nil {
		t.cancel()
	}
	if t.permit.s != nil {
		return t.permit.finish(err, a)
	}
	return err
}

func (a *attempts) maxWait() time.Duration {
	if a == nil || a.policy == nil || a.policy.MaxWait == 0 {
		return defaultMaxWait
	}
	return a.policy.MaxWait
}

// judge returns the wait before the next attempt, or else the call's final error.
func (a *attempts) judge(ctx context.Context, err error) (wait time.Duration, final error) {
	p := a.policy
	if p == nil {
		return 0, withCause(ctx, err)
	}
	if ctx.Err() != nil {
		if err != ctx.Err() { // otherwise the failure before it says more
			a.last = err
		}
		return 0, a.interrupted(contextError(ctx))
	}
	a.last = err
	var asked time.Duration
	if throttled := throttleIn(err); throttled != nil {
		asked = throttled.wait
	}
	switch {
	case isA[*permanentError](err):
		return 0, a.giveUp(errors.New("the error is permanent"))
	case p.If != nil && !p.If(err):
		return 0, a.giveUp(errors.New("the error is not retryable"))
	case a.made >= ceiling(cmp.Or(p.Attempts, defaultAttempts)):
		return 0, a.giveUp(errors.New("no attempts left"))
	case asked > a.maxWait():
		return 0, a.giveUp(fmt.Errorf("asked to wait %v, above MaxWait of %v", asked, a.maxWait()))
	}

	backoff := p.Backoff
	if backoff == nil {
		backoff = defaultBackoff
	}
	wait = max(backoff(a.made, err), asked)
	if deadline, ok := ctx.Deadline(); ok && max(wait, a.pauseLeft()) >= time.Until(deadline) {
		return 0, a.giveUp(fmt.Errorf("the next would start too late: %w", context.DeadlineExceeded))
	}
	if a.limiter != nil && !a.limiter.spendRetry() {
		return 0, a.giveUp(errors.New("the retry budget is spent"))
	}
	a.inLine = a.paused && wait == asked
	return wait, nil
}

// commit announces the retry that judge allowed, and returns how long to sleep before queueing it.
func (a *attempts) commit(wait time.Duration) time.Duration {
	if a.policy.OnRetry != nil {
		a.policy.OnRetry(a.made, a.last, wait)
	}
	if a.place.retry = true; a.scouted {
		a.place.seq = 0 // others take a turn at scouting, or it would use up this call's attempts
	}
	if a.inLine {
		return 0
	}
	return wait
}

// pauseLeft may be longer than the call's own wait, if another call was told to wait.
func (a *attempts) pauseLeft() time.Duration {
	if a.limiter == nil {
		return 0
	}
	return a.limiter.Stats().ResumesIn
}

// interrupted is the final error of a call whose next attempt could not start.
func (a *attempts) interrupted(why error) error {
	if a.refused = true; a.last == nil {
		return why
	}
	return a.giveUp(why)
}

func (a *attempts) giveUp(why error) error { return &gaveUpError{a.made, why, a.last} }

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
func (e *gaveUpError) Timeout() bool { return isTimeout(e.why) || isTimeout(e.last) }

func isTimeout(err error) bool {
	var timeout interface{ Timeout() bool }
	return errors.As(err, &timeout) && timeout.Timeout()
}
