package ration

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ration/ration/internal/httpx"
	"github.com/ration/ration/internal/sched"
)

// SequenceOptions configures [Sequence]. The zero value is ready. The functions in it never overlap within one
// call, even with ContinueParallel.
type SequenceOptions[In, Out any] struct {
	// Wait runs from one call's end, hooks included, to the next's start. It is given the number of inputs so far
	// and the last one's error. nil: Fixed(100ms).
	Wait    Delay
	WaitFor func(next In) time.Duration // instead of Wait

	Retry        RetryPolicy                   // here a nil Backoff is Fixed(2s)
	RetryWaitFor func(In, error) time.Duration // instead of Retry.Backoff

	ContinueParallel bool         // move on after a failure, and retry it in the background
	StopOnError      bool         // default: go on after an input has failed for good
	Limiter          *Limiter     // each attempt takes a slot; nil: no limit
	Logger           *slog.Logger // gets indexes and errors, never inputs; nil: silent

	OnSuccess func(i int, in In, out Out)
	OnError   func(i int, in In, err error) // every failed attempt
	OnFailure func(i int, in In, err error) // once, when the input is given up
}

var errNotReached = errors.New("ration: not run, because another input failed")

// Sequence returns a function that calls fn on one input after another, with a wait between calls and retries
// after failures. That function is reusable, also concurrently. Sequence panics if fn is nil or opts is invalid.
//
// Results keep their input's index. The error is nil or an [Errors], which names the inputs that failed for good
// and those never reached; their results are zero. If ctx ends, no further wait or attempt starts, and the call
// returns once those in progress have.
func Sequence[In, Out any](fn func(context.Context, In) (Out, error), opts SequenceOptions[In, Out]) func(context.Context, []In) ([]Out, error) {
	must(cmp.Or(checkNotNil("fn", fn == nil), opts.Retry.checkWith(opts.Limiter)))
	if opts.Wait == nil {
		opts.Wait = Fixed(100 * time.Millisecond)
	}
	if opts.Retry.Backoff == nil {
		opts.Retry.Backoff = Fixed(2 * time.Second)
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	return func(ctx context.Context, in []In) ([]Out, error) {
		s := &sequenceSource[In, Out]{opts: &opts, fn: fn, in: in, out: make([]Out, len(in)), errs: make(Errors, len(in))}
		if opts.ContinueParallel {
			s.turn = make(chan struct{}, 1)
		}
		s.init(ctx, Unlimited, s)
		s.passBaton(nil)
		s.wait()
		notReached := cmp.Or(sched.ContextError(ctx), errNotReached)
		for i := s.next; i < len(in); i++ {
			s.errs[i] = notReached
		}
		return s.out, s.errs.orNil()
	}
}

// A sequenceSource is a relay: the worker with the baton moves down the list. To retry in the background, it
// passes the baton to a new worker and stays with its input.
type sequenceSource[In, Out any] struct {
	pool
	opts *SequenceOptions[In, Out]
	fn   func(context.Context, In) (Out, error)
	in   []In
	out  []Out
	errs Errors

	// turn keeps hooks from overlapping. It is no mutex, as a hook that sleeps would then stall a synctest clock.
	turn chan struct{}

	batonFree atomic.Bool
	next      int   // belongs to the baton
	lastErr   error // belongs to the baton
}

func (s *sequenceSource[In, Out]) pending() bool { return s.batonFree.Load() }

func (s *sequenceSource[In, Out]) passBaton(lastErr error) {
	s.lastErr = lastErr
	if s.next < len(s.in) {
		s.batonFree.Store(true)
		s.spawn()
	}
}

func (s *sequenceSource[In, Out]) drain() {
	if !s.batonFree.CompareAndSwap(true, false) {
		return
	}
	r := &sequenceRunner[In, Out]{sequenceSource: s, hasBaton: true, policy: s.opts.Retry}
	r.policy.OnRetry = r.onRetry
	if s.opts.Retry.If != nil {
		r.policy.If = func(err error) bool {
			r.takeTurn()
			return s.opts.Retry.If(err)
		}
	}
	if s.opts.RetryWaitFor != nil {
		r.policy.Backoff = func(_ int, err error) time.Duration { return s.opts.RetryWaitFor(s.in[r.i], err) }
	}
	defer r.endTurn()
	s.guard(func() {
		for r.hasBaton && s.next < len(s.in) && !s.halted() {
			r.runNext()
		}
	}, func() { s.guard(r.afterGoexit, func() {}) })
}

// A sequenceRunner is one worker's state.
type sequenceRunner[In, Out any] struct {
	*sequenceSource[In, Out]
	policy            RetryPolicy
	i                 int
	concluded         bool // input i has had its last hook called
	hasBaton, hasTurn bool
}

func (r *sequenceRunner[In, Out]) takeTurn() {
	if r.turn != nil && !r.hasTurn {
		r.turn <- struct{}{}
		r.hasTurn = true
	}
}

func (r *sequenceRunner[In, Out]) endTurn() {
	if r.hasTurn {
		r.hasTurn = false
		<-r.turn
	}
}

func (r *sequenceRunner[In, Out]) runNext() {
	r.i, r.concluded = r.next, false
	r.next++
	i, in := r.i, r.in[r.i]
	if i > 0 {
		sleep(r.ctx, r.gap()) // the attempt reports an ended context
	}
	var out Out
	var c call
	c.init(r.ctx, r.opts.Limiter, &r.policy)
	err := c.run(func(permit Permit) {
		out = tryHedged(&c, permit, func(ctx context.Context) (Out, error) { return r.fn(ctx, in) })
		r.takeTurn()
		if c.last.err != nil && r.opts.OnError != nil {
			r.opts.OnError(i, in, c.last.err)
		}
	}, nil)
	r.takeTurn()
	if c.attempts == 0 && r.ctx.Err() != nil {
		r.next-- // it was never reached
	} else {
		r.conclude(out, err)
	}
	r.endTurn()
}

func (r *sequenceRunner[In, Out]) gap() time.Duration {
	r.takeTurn()
	defer r.endTurn()
	if r.opts.WaitFor != nil {
		return r.opts.WaitFor(r.in[r.i])
	}
	return r.opts.Wait(r.i, r.lastErr)
}

func (r *sequenceRunner[In, Out]) onRetry(attempt int, err error, wait time.Duration) {
	r.opts.Logger.WarnContext(r.ctx, "ration: retrying", "index", r.i, "attempt", attempt, "wait", wait, "error", httpx.WithoutURL(err))
	if r.opts.Retry.OnRetry != nil {
		r.opts.Retry.OnRetry(attempt, err, wait)
	}
	if r.opts.ContinueParallel && r.hasBaton {
		r.hasBaton = false
		r.passBaton(err)
	}
	r.endTurn()
}

func (r *sequenceRunner[In, Out]) conclude(out Out, err error) {
	i, opts := r.i, r.opts
	r.concluded = true
	if r.hasBaton {
		r.lastErr = err
	}
	if err == nil {
		r.out[i] = out
		opts.Logger.LogAttrs(r.ctx, slog.LevelDebug, "ration: succeeded", slog.Int("index", i))
		if opts.OnSuccess != nil {
			opts.OnSuccess(i, r.in[i], out)
		}
		return
	}
	r.errs[i] = err
	if opts.StopOnError {
		r.fail(err)
	}
	opts.Logger.ErrorContext(r.ctx, "ration: gave up", "index", i, "error", httpx.WithoutURL(err))
	if opts.OnFailure != nil {
		opts.OnFailure(i, r.in[i], err)
	}
}

// afterGoexit fails the input, whether fn or a hook exited, and lets another worker go on with the list.
func (r *sequenceRunner[In, Out]) afterGoexit() {
	if r.hasBaton {
		defer r.passBaton(ErrGoexit)
	}
	r.takeTurn()
	if r.concluded {
		r.errs[r.i] = cmp.Or(r.errs[r.i], ErrGoexit)
		return
	}
	var zero Out
	r.conclude(zero, ErrGoexit)
}
