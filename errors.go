package ration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/sched"
)

var (
	// ErrInvalid is matched by every error about a bad argument. The message names the argument.
	ErrInvalid = sched.ErrInvalid
	// ErrQueueFull refuses a call for which there is no room under [MaxQueue], or that has waited for [MaxQueueWait].
	ErrQueueFull = sched.ErrQueueFull
	// ErrClosed refuses a task after [PriorityQueue.Shutdown].
	ErrClosed = sched.ErrClosed
	// ErrDeadlock refuses a nested call that waits for slots whose holders are themselves waiting.
	ErrDeadlock = sched.ErrDeadlock
	// ErrUnavailable refuses a call, unsent, while its key is down under [Breaker], or while the service has asked
	// for a wait above MaxWait.
	ErrUnavailable = control.ErrUnavailable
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

func checkNotNegative(name string, n int) error {
	if n < 0 {
		return invalid("%s is %d, want at least 0", name, n)
	}
	return nil
}

func checkRate(n int, per time.Duration) error {
	return cmp.Or(checkPositive("per", per), checkLimit("rate", n))
}

func checkPositive(name string, d time.Duration) error {
	if d <= 0 {
		return invalid("%s is %v, want more than 0", name, d)
	}
	return nil
}

func checkDuration(name string, d time.Duration) error {
	if d < 0 {
		return invalid("%s is %v, want at least 0", name, d)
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
		return sched.Unlimited
	}
	return limit
}

// withCause adds the context's cause to a task's error if that is the bare ctx.Err().
func withCause(ctx context.Context, err error) error {
	if err != nil && err == ctx.Err() {
		return sched.ContextError(ctx)
	}
	return err
}
