package ration

import (
	"context"
	"log/slog"
	"time"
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

// An Event is one step of one attempt on a Limiter.
type Event struct {
	Kind     EventKind
	Key      string
	Priority int
	Waited   time.Duration // for a slot; zero when Queued
	Ran      time.Duration // when Finished
	Err      error         // why it was Refused (ErrQueueFull for TryAcquire), or the error that it Finished with
}

// Observe calls fn for every [Event], on the goroutine concerned and under no lock, so fn must be safe for
// concurrent use and may use the limiter. One attempt's events come in order. Finished is reported after the slot
// has been handed on, so it may come after the next call's Started. Observe may be given several times.
func Observe(fn func(Event)) LimiterOption {
	must(checkNotNil("Observe's function", fn == nil))
	return func(s *scheduler) { s.observers = append(s.observers, fn) }
}

// Log writes every [Event] to logger: refusals at warning level and the rest at debug level.
func Log(logger *slog.Logger) LimiterOption {
	must(checkNotNil("logger", logger == nil))
	return Observe(func(e Event) {
		level := slog.LevelDebug
		if e.Kind == Refused {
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

// A trace is what is remembered of a running call for its events and for the learner.
type trace struct {
	priority int
	waited   time.Duration
	started  instant
	stamp    stamp
}

func (s *scheduler) emit(e Event) {
	for _, observe := range s.observers {
		observe(e)
	}
}

func (p *Permit) event(kind EventKind) Event {
	return Event{Kind: kind, Key: p.key.name, Priority: p.hold.trace.priority, Waited: p.hold.trace.waited}
}

// reportStart gives the slot back if an observer panics.
func (p *Permit) reportStart() {
	reported := false
	defer func() {
		if !reported {
			p.Release()
		}
	}()
	p.s.emit(p.event(Started))
	reported = true
}

func (s *scheduler) reportRefusal(w *waiter, err error) {
	if s.observed() {
		s.lock()
		e := Event{Kind: Refused, Key: w.key.name, Priority: w.extra.priority, Waited: s.now().since(w.extra.queuedAt), Err: err}
		s.unlock()
		s.emit(e)
	}
}

func (s *scheduler) reportDeadContext(v view, priority int, err error) error {
	s.emit(Event{Kind: Refused, Key: v.key, Priority: priority, Err: err})
	return err
}

// unlockAndReportQueued tells the observers if w is in line, and holds back any decision on it until they have heard.
func (s *scheduler) unlockAndReportQueued(w *waiter) {
	if !s.observed() || !w.inHeap() {
		s.unlock()
		return
	}
	w.extra.announcing = true
	e := Event{Kind: Queued, Key: w.key.name, Priority: w.extra.priority}
	s.unlock()
	defer func() {
		s.lock()
		defer s.unlock()
		if w.extra.withheld {
			s.decided.add(w)
		}
		w.extra.announcing, w.extra.withheld = false, false
	}()
	s.emit(e)
}
