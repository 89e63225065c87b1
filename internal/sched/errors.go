package sched

import (
	"context"
	"errors"
	"fmt"
)

// The root package documents these.
var (
	ErrInvalid   = errors.New("ration: invalid argument")
	ErrQueueFull = errors.New("ration: queue is full")
	ErrClosed    = errors.New("ration: queue is shut down")
	ErrDeadlock  = errors.New("ration: deadlock: nested calls are waiting for each other's slots")
)

var (
	errCannotStart = &deadlineError{"ration: the call could not start before its deadline"}
	errCannotEnd   = &deadlineError{"ration: the call waited too long to finish before its deadline"}
	errOverRelease = fmt.Errorf("%w: a Permit was released more than once, through a copy", ErrInvalid)
)

// A deadlineError refuses a call before its deadline has passed.
type deadlineError struct{ message string }

func (e *deadlineError) Error() string { return e.message + ": " + e.Unwrap().Error() }
func (e *deadlineError) Unwrap() error { return context.DeadlineExceeded }

// Timeout is for url.Error, which asks the error that it holds and does not unwrap.
func (e *deadlineError) Timeout() bool { return true }

// ContextError is ctx.Err() itself or, where a cause was given, an error that matches both.
func ContextError(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); cause != err {
		return &causedError{err, cause}
	}
	return err
}

type causedError struct{ err, cause error }

func (e *causedError) Error() string   { return e.err.Error() + ": " + e.cause.Error() }
func (e *causedError) Unwrap() []error { return []error{e.err, e.cause} }
func (e *causedError) Timeout() bool   { return e.err == context.DeadlineExceeded }
