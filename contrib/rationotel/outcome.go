package rationotel

import (
	"context"
	"errors"

	"github.com/ration/ration"
)

// An outcome is one of a few fixed words for how an attempt ended. An error's own text has no bound, and may hold secrets.
type outcome int

const (
	succeeded outcome = iota
	failed
	throttled
	canceled
	timedOut
	panicked
	queueFull
	unavailable
	deadlocked
	closed
	invalid
)

var outcomeNames = [...]string{
	succeeded:   "ok",
	failed:      "error",
	throttled:   "throttled",
	canceled:    "canceled",
	timedOut:    "timeout",
	panicked:    "panic",
	queueFull:   "queue_full",
	unavailable: "unavailable",
	deadlocked:  "deadlock",
	closed:      "closed",
	invalid:     "invalid",
}

func (o outcome) String() string { return outcomeNames[o] }

func outcomeOf(e *ration.Event) outcome {
	if e.Throttled {
		return throttled
	}
	if e.Err == nil {
		return succeeded
	}
	if _, isPanic := errors.AsType[*ration.PanicError](e.Err); isPanic {
		return panicked
	}
	// A call that ran may return these too, but then they are about some call nested in it.
	if e.Kind == ration.Refused {
		switch {
		case errors.Is(e.Err, ration.ErrQueueFull):
			return queueFull
		case errors.Is(e.Err, ration.ErrUnavailable):
			return unavailable
		case errors.Is(e.Err, ration.ErrDeadlock):
			return deadlocked
		case errors.Is(e.Err, ration.ErrClosed):
			return closed
		case errors.Is(e.Err, ration.ErrInvalid):
			return invalid
		}
	}
	switch {
	case errors.Is(e.Err, context.Canceled):
		return canceled
	case errors.Is(e.Err, context.DeadlineExceeded):
		return timedOut
	}
	return failed
}
