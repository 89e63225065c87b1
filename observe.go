package ration

import (
	"context"
	"log/slog"
	"time"

	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/sched"
)

// EventKind says what happened to a call.
type EventKind string

// An attempt is Queued if it has to wait. It is then either Refused, or Started and later Finished.
const (
	Queued   EventKind = "queued"
	Started  EventKind = "started"
	Finished EventKind = "finished"
	Refused  EventKind = "refused"
)

// ForcedLoan comes just before Started, for a call that is to run in the slot of a task that was only presumed to be
// waiting for it. It is the one case in which a limit may be exceeded. See docs/limiter.md on nesting.
const ForcedLoan EventKind = "forced loan"

// An Event is one step of one attempt on a Limiter.
type Event struct {
	Kind     EventKind
	Key      string
	Priority int
	Waited   time.Duration // for a slot; zero when Queued
	Ran      time.Duration // when Finished
	Err      error         // why it was Refused (ErrQueueFull for TryAcquire), or how it Finished: an error or a *PanicError
}

// Observe calls fn for every [Event], on the goroutine concerned and under no lock, so fn must be safe for
// concurrent use and may use the limiter. One attempt's events come in order. Finished is reported after the slot
// has been handed on, so it may come after the next call's Started. Observe may be given several times.
func Observe(fn func(Event)) LimiterOption {
	must(checkNotNil("Observe's function", fn == nil))
	return option(func(s *settings) { s.observers = append(s.observers, fn) })
}

// Log writes every [Event] to logger: refusals and forced loans at warning level and the rest at debug level.
func Log(logger *slog.Logger) LimiterOption {
	must(checkNotNil("logger", logger == nil))
	return Observe(func(e Event) {
		level := slog.LevelDebug
		if e.Kind == Refused || e.Kind == ForcedLoan {
			level = slog.LevelWarn
		}
		if !logger.Enabled(context.Background(), level) {
			return
		}
		attrs := []slog.Attr{slog.String("key", e.Key), slog.Int("priority", e.Priority), slog.Duration("waited", e.Waited)}
		if e.Kind == Finished {
			attrs = append(attrs, slog.Duration("ran", e.Ran))
		}
		if e.Err != nil {
			attrs = append(attrs, slog.Any("error", e.Err))
		}
		logger.LogAttrs(context.Background(), level, "ration: "+string(e.Kind), attrs...)
	})
}

// A trace tells the observers about one attempt.
type trace struct {
	observers []func(Event)
	event     Event        // what all its events have in common
	since     control.Time // when it arrived or, later, when it started
}

func (c *core) newTrace(r *sched.Request, priority int) *trace {
	return &trace{observers: c.observers, event: Event{Key: r.Key, Priority: priority}, since: sched.Now()}
}

func (t *trace) emit(kind EventKind, ran time.Duration, err error) {
	e := t.event
	e.Kind, e.Ran, e.Err = kind, ran, err
	for _, observe := range t.observers {
		observe(e)
	}
}

func (t *trace) queued() { t.emit(Queued, 0, nil) }

func (t *trace) endWait() {
	now := sched.Now()
	t.event.Waited, t.since = now.Sub(t.since), now
}

func (t *trace) refused(err error) {
	t.endWait()
	t.emit(Refused, 0, err)
}

func (t *trace) started(forced bool) {
	t.endWait()
	if forced {
		t.emit(ForcedLoan, 0, nil)
	}
	t.emit(Started, 0, nil)
}

func (t *trace) finished(err error) { t.emit(Finished, sched.Now().Sub(t.since), err) }

func (t *trace) setPriority(priority int) { t.event.Priority = priority }
