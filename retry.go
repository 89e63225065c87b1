package ration

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/ration/ration/internal/control"
)

const (
	defaultAttempts = 6
	defaultMaxWait  = 2 * time.Minute
	mostSpread      = 5 * time.Second // that is added at random to a wait that the service named
)

var defaultBackoff = Exponential(100*time.Millisecond, 10*time.Second)

// A RetryPolicy says when and how often to try again. The zero value is ready.
type RetryPolicy struct {
	Attempts int              // the first included, or Unlimited; 0: 6, and on a Limiter throttling spends time instead
	Backoff  Delay            // nil: Exponential(100ms, 10s)
	If       func(error) bool // whether to retry an error that is not Permanent; nil: always. It runs in the slot.
	Timeout  time.Duration    // per attempt, counted from its start, not from queueing; 0: none
	MaxWait  time.Duration    // the longest wait that a server may ask for, or that is spent on refusals; 0: 2 minutes

	// Hedge is the share of calls, from 0 to 1, that may get a second attempt while the first still runs; 0: none. The
	// delay is learned from that share. The first to be answered wins, and the call returns once the other, which is
	// cancelled, has ended. The function, and If, must be safe to run twice at once. Hedge needs a Limiter to learn in,
	// except in [Wrap] and [Transport].
	Hedge float64

	// OnRetry is called before each back-off, with the attempt that failed, counted from 1.
	OnRetry func(attempt int, err error, wait time.Duration)
}

func (p *RetryPolicy) check() error {
	if p == nil || p.Attempts >= Unlimited && p.Timeout >= 0 && p.MaxWait >= 0 && p.Hedge >= 0 && p.Hedge <= 1 {
		return nil
	}
	return p.fault()
}

// checkWith is check for a function that hedges only on a Limiter that it is given. l may be nil.
func (p *RetryPolicy) checkWith(l *Limiter) error {
	if l == nil && p != nil && p.Hedge > 0 {
		return invalid("Hedge is %v, but there is no Limiter to learn its delay in", p.Hedge)
	}
	return p.check()
}

func (p *RetryPolicy) fault() error {
	if !(p.Hedge >= 0 && p.Hedge <= 1) {
		return invalid("Hedge is %v, want 0 to 1", p.Hedge)
	}
	return cmp.Or(checkDuration("Timeout", p.Timeout), checkDuration("MaxWait", p.MaxWait), checkLimit("Attempts", p.Attempts))
}

func (p *RetryPolicy) clone() *RetryPolicy {
	if p == nil {
		return nil
	}
	return new(*p)
}

// Retry calls fn on the caller's goroutine until it succeeds or p gives up. The error then matches the last
// failure, and says how many attempts were made and why no more. An error that was not to be retried at all keeps
// its own message.
//
// If ctx ends, Retry stops at once and the error matches the context's too. If the next attempt would start after
// ctx's deadline, it returns without waiting, with an error that matches [context.DeadlineExceeded].
func Retry[T any](ctx context.Context, fn Func[T], p RetryPolicy) (value T, err error) {
	if fn == nil {
		return value, invalid("fn is nil")
	}
	if err := p.checkWith(nil); err != nil {
		return value, err
	}
	var c call
	c.init(ctx, nil, &p)
	err = c.run(func(permit Permit) { value = try(&c, permit, fn, nil) }, nil)
	return value, err
}

func (p *RetryPolicy) traits() control.Traits {
	return control.Traits{Hedge: p.Hedge, HasTimeout: p.Timeout > 0}
}

// Wrap returns fn limited by l and retried by p, as in [Do] and [Retry]. Either may be nil. A slot is held only
// during an attempt, and a retry usually keeps its place in line. Wrap copies p, and panics if fn is nil or p is invalid.
func Wrap[In, Out any](fn func(context.Context, In) (Out, error), l *Limiter, p *RetryPolicy) func(context.Context, In) (Out, error) {
	must(cmp.Or(checkNotNil("fn", fn == nil), p.check()))
	p = p.clone()
	if p != nil && p.Hedge > 0 {
		return wrapHedged(fn, l, p)
	}
	return func(ctx context.Context, in In) (out Out, err error) {
		var c call
		c.init(ctx, l, p)
		bound := func(ctx context.Context) (Out, error) { return fn(ctx, in) }
		err = c.run(func(permit Permit) { out = try(&c, permit, bound, nil) }, nil)
		return out, err
	}
}

// A Delay says how long to wait after an attempt, counted from 1, that returned err. The functions that make one
// panic on a bad argument.
type Delay func(attempt int, err error) time.Duration

// Fixed always waits d.
func Fixed(d time.Duration) Delay {
	must(checkDuration("d", d))
	return func(int, error) time.Duration { return d }
}

// Random waits between min and max, both included.
func Random(min, max time.Duration) Delay {
	must(checkDuration("min", min))
	if max < min {
		panic(invalid("max is %v, below min of %v", max, min))
	}
	return func(int, error) time.Duration { return between(min, max) }
}

// Exponential waits up to base after the first attempt and doubles that each time, up to max. Each wait is drawn
// from the upper half of that span, so that callers who failed together do not retry together.
func Exponential(base, max time.Duration) Delay {
	if base <= 0 || max <= 0 {
		panic(invalid("base is %v and max is %v, want both above 0", base, max))
	}
	return func(attempt int, _ error) time.Duration {
		span := min(base, max)
		for ; attempt > 1 && span < max; attempt-- {
			span += min(span, max-span)
		}
		return between(span-span/2, span)
	}
}

func between(low, high time.Duration) time.Duration {
	return low + time.Duration(rand.Uint64N(uint64(high-low)+1))
}
