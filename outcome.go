package ration

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ration/ration/internal/adapter"
	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/sched"
)

// Permanent marks err as not worth retrying. The result has err's message and matches it. Permanent(nil) is nil.
// To a [Limiter] it means that the service answered.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// Throttled marks err as the service pushing back, and asking for a wait if that is above 0. The result has
// err's message and matches it. It is an error even if err is nil.
//
// The wait is a floor for the call's back-off. The innermost [Limiter] that the error passes through pauses the
// call's key for that long, and learns from many such errors how much the service accepts. A wait above the policy's
// MaxWait, or above 2 minutes without a policy, fails the call at once. After several, the key's calls get
// [ErrUnavailable] until it is over.
func Throttled(err error, wait time.Duration) error {
	return &throttledError{error: cmp.Or(err, errThrottled), wait: max(wait, 0)}
}

var errThrottled = errors.New("ration: throttled")

type throttledError struct {
	error
	wait  time.Duration
	heard bool // by a limiter, so that those further out ignore it and everything that it wraps
}

func (e *throttledError) Unwrap() error { return e.error }

// Why an error is not to be retried, whatever attempts are left.
var (
	errIsPermanent  = errors.New("the error is permanent")
	errNotRetryable = errors.New("the error is not retryable")
)

// A verdict is how one attempt ended. It is decided once, and both the limiter and the attempt loop act on it.
type verdict struct {
	err     error         // what the caller is to get
	result  sched.Result  // what the limiter is told
	wait    time.Duration // the least that a retry must wait
	noRetry error         // why there must be none, or nil
}

var noVerdict = verdict{result: sched.Result{Result: control.Result{IsUnjudged: true}}}

// judge reads an attempt's error.
func (v *verdict) judge(err error) {
	*v = verdict{}
	v.err = err
	if err == nil {
		v.result.Outcome = control.Success
		return
	}
	if final, ok := err.(*adapter.FinalError); ok {
		v.err, v.result.Outcome, v.noRetry = final.Err, final.Outcome, errNotRetryable
		return
	}
	v.result.Outcome = control.Failed
	if _, permanent := errors.AsType[*permanentError](err); permanent {
		v.result.Outcome, v.noRetry = control.Success, errIsPermanent
	}
	v.addPushback(err)
}

// addPushback takes in every Throttled in err's tree. Joined errors may hold several.
func (v *verdict) addPushback(err error) {
	switch e := err.(type) {
	case *throttledError:
		v.wait = max(v.wait, e.wait)
		if !e.heard {
			v.result.Outcome, v.result.Wait = control.Throttled, max(v.result.Wait, e.wait)
			v.addPushback(e.error)
		} else if v.result.Outcome == control.Failed {
			v.result.Outcome = control.Ignored // it is about some other service
		}
	case interface{ Unwrap() error }:
		v.addPushback(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			v.addPushback(inner)
		}
	}
}

// markHeard is for when a limiter is told of v. It marks by wrapping, as one Throttled value may be used many times.
func (v *verdict) markHeard() {
	if v.result.Outcome == control.Throttled {
		v.err = &throttledError{error: v.err, wait: v.wait, heard: true}
	}
}

func isCancellation(err error) bool { return errors.Is(err, context.Canceled) }
