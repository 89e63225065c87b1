package ration

import (
	"cmp"
	"errors"
	"time"
)

// Permanent marks err as not worth retrying. The result has err's message and matches it. Permanent(nil) is nil.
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
// call's key for that long, and learns from it how much the service accepts. A wait above the policy's MaxWait, or
// above 2 minutes without a policy, fails the call at once and pauses nobody.
func Throttled(err error, wait time.Duration) error {
	return &throttledError{error: cmp.Or(err, errThrottled), wait: max(wait, 0)}
}

var errThrottled = errors.New("ration: throttled")

type throttledError struct {
	error
	wait  time.Duration
	heard bool // by a limiter, so that those further out ignore it
}

func (e *throttledError) Unwrap() error { return e.error }

func throttleIn(err error) *throttledError {
	if err == nil {
		return nil
	}
	throttled, _ := errors.AsType[*throttledError](err)
	return throttled
}
