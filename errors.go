package ration

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

var (
	// ErrInvalid is matched by every error about a bad argument. The message names the argument.
	ErrInvalid = errors.New("ration: invalid argument")
	// ErrQueueFull refuses a call that would have to wait when [MaxQueue] calls already do.
	ErrQueueFull = errors.New("ration: queue is full")
	// ErrClosed refuses a task after [PriorityQueue.Shutdown].
	ErrClosed = errors.New("ration: queue is shut down")
	// ErrDeadlock refuses a nested call that waits for slots whose holders are themselves waiting.
	ErrDeadlock = errors.New("ration: deadlock: nested calls are waiting for each other's slots")
	// ErrMissingKey is a [Batch] lookup's outcome when the reply has no value for its key.
	ErrMissingKey = errors.New("ration: key is missing from the batch's reply")
	// ErrGoexit is the outcome of a task that called [runtime.Goexit], as t.FailNow does.
	ErrGoexit = errors.New("ration: task called runtime.Goexit")
)

// Errors has one entry per input, nil where that input succeeded. [errors.Is] and [errors.As] see every entry.
type Errors []error

// Error counts the failures and quotes the first three with their indexes.
func (e Errors) Error() string {
	const quoted = 3
	var details strings.Builder
	failed := 0
	for i, err := range e {
		if err == nil {
			continue
		}
		if failed++; failed <= quoted {
			fmt.Fprintf(&details, "; [%d] %v", i, err)
		}
	}
	if failed > quoted {
		fmt.Fprintf(&details, "; and %d more", failed-quoted)
	}
	return fmt.Sprintf("ration: %d of %d failed%s", failed, len(e), details.String())
}

// Unwrap returns the entries that are not nil.
func (e Errors) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(e), func(err error) bool { return err == nil })
}

// orNil keeps a run without failures from returning a non-nil error.
func (e Errors) orNil() error {
	if slices.ContainsFunc(e, func(err error) bool { return err != nil }) {
		return e
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// must is how constructors, which return no error, report a bad argument.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func checkLimit(name string, n int) error {
	if n < 1 && n != Unlimited {
		return invalid("%s is %d, want at least 1 or Unlimited", name, n)
	}
	return nil
}

func checkNotNil(name string, isNil bool) error {
	if isNil {
		return invalid("%s is nil", name)
	}
	return nil
}

// ceiling turns a checked limit into a number that counts can be compared with.
func ceiling(limit int) int {
	if limit == Unlimited {
		return math.MaxInt
	}
	return limit
}

// contextError is ctx.Err() itself or, where a cause was given, an error that matches both.
func contextError(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); cause != err {
		return &causedError{err, cause}
	}
	return err
}

// withCause adds the context's cause to a task's error if that is the bare ctx.Err().
func withCause(ctx context.Context, err error) error {
	if err != nil && err == ctx.Err() {
		return contextError(ctx)
	}
	return err
}

type causedError struct{ err, cause error }

func (e *causedError) Error() string   { return e.err.Error() + ": " + e.cause.Error() }
func (e *causedError) Unwrap() []error { return []error{e.err, e.cause} }

// Timeout is for url.Error, which asks the error that it holds and does not unwrap.
func (e *causedError) Timeout() bool { return e.err == context.DeadlineExceeded }

func isA[E error](err error) bool {
	_, found := errors.AsType[E](err)
	return found
}
