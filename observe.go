package ration

import (
	"context"
	"log/slog"
	"time"

	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/httpx"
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

// These are about a call between its attempts, or about its key. Learned, Down and Recovered have a Reason.
const (
	Retrying  EventKind = "retrying"  // the attempt has failed with Err, and another follows after Backoff
	Hedged    EventKind = "hedged"    // just before Started, for an attempt that is a hedge
	Learned   EventKind = "learned"   // the key has been paused, or its learned limit has changed by half or more
	Down      EventKind = "down"      // the key's calls keep failing; only under a Transport or a Breaker
	Recovered EventKind = "recovered" // it is no longer down
)

// An Event is one step of one attempt on a Limiter.
type Event struct {
	Kind     EventKind
	Key      string
	Priority int
	Waited   time.Duration // in line; zero when Queued, and for an attempt that never was
	Ran      time.Duration // when Finished
	Err      error         // why it was Refused (ErrQueueFull for TryAcquire), or how it Finished: an error or a *PanicError

	Context   context.Context // the call's, which may have ended
	Attempt   int             // counted from 1; a hedge has the number of the attempt that it joins
	Backoff   time.Duration   // that came before the attempt joined the line; when Retrying, the one that is planned
	Throttled bool            // when Finished or Retrying: Err is the service's pushback
	Reason    string          // in words, for people; from Queued on, what the attempt first had to wait for
	Limiter   *Limiter        // whose event it is, without a key or a weight
}

// Observe calls fn for every [Event], on the goroutine concerned and under no lock, so fn must be safe for
// concurrent use and may use the limiter. One attempt's events come in order. Finished is reported after the slot
// has been handed on, so it may come after the next call's Started. Observe may be given several times.
func Observe(fn func(Event)) LimiterOption {
	must(checkNotNil("Observe's function", fn == nil))
	return option(func(s *settings) { s.observers = append(s.observers, fn) })
}

// Log writes every [Event] to logger, with the call's context. Refusals, forced loans and Down are warnings, Learned and
// Recovered are at info level, and the rest at debug level. So is a call that its caller cancelled while it waited.
func Log(logger *slog.Logger) LimiterOption {
	must(checkNotNil("logger", logger == nil))
	return Observe(func(e Event) {
		if level := e.level(); logger.Enabled(e.Context, level) {
			logger.LogAttrs(e.Context, level, "ration: "+string(e.Kind), e.attrs()...)
		}
	})
}

func (e *Event) level() slog.Level {
	switch e.Kind {
	case Refused:
		if !isCancellation(e.Err) {
			return slog.LevelWarn
		}
	case ForcedLoan, Down:
		return slog.LevelWarn
	case Learned, Recovered:
		return slog.LevelInfo
	}
	return slog.LevelDebug
}

func (e *Event) attrs() []slog.Attr {
	attrs := []slog.Attr{slog.String("key", e.Key)}
	if e.Kind == Learned || e.Kind == Down || e.Kind == Recovered {
		return append(attrs, slog.String("reason", e.Reason))
	}
	attrs = append(attrs, slog.Int("priority", e.Priority))
	if e.Backoff > 0 {
		attrs = append(attrs, slog.Duration("backoff", e.Backoff))
	}
	if e.Kind != Retrying && e.Kind != Queued {
		attrs = append(attrs, slog.Duration("waited", e.Waited))
	}
	if e.Reason != "" {
		attrs = append(attrs, slog.String("for", e.Reason))
	}
	if e.Kind == Finished {
		attrs = append(attrs, slog.Duration("ran", e.Ran))
	}
	if e.Attempt > 1 {
		attrs = append(attrs, slog.Int("attempt", e.Attempt))
	}
	if e.Throttled {
		attrs = append(attrs, slog.Bool("throttled", true))
	}
	if e.Err != nil {
		attrs = append(attrs, slog.Any("error", httpx.WithoutURL(e.Err)))
	}
	return attrs
}

// A trace tells the observers about one attempt.
type trace struct {
	core      *core
	target    sched.Target
	event     Event        // what all its events have in common
	since     control.Time // when it arrived or, later, when it started
	isHedge   bool
	hasQueued bool
}

func (c *core) newTrace(ctx context.Context, r *sched.Request, priority int) *trace {
	event := Event{Key: r.Key, Priority: priority, Context: ctx, Attempt: max(r.Attempt, 1), Limiter: c.whole}
	now := sched.Now()
	if r.BackoffBegan != 0 && !r.Traits.IsHedge {
		event.Backoff = now.Sub(r.BackoffBegan)
	}
	return &trace{core: c, target: r.Target, event: event, since: now, isHedge: r.Traits.IsHedge}
}

func (t *trace) emit(kind EventKind, err error) {
	e := t.event
	e.Kind, e.Err = kind, err
	t.send(e)
}

func (t *trace) send(e Event) {
	for _, observe := range t.core.observers {
		observe(e)
	}
}

func (t *trace) eventFor(kind EventKind, v *verdict) Event {
	e := t.event
	e.Kind, e.Err, e.Throttled = kind, v.err, v.result.Outcome == control.Throttled
	return e
}

func (t *trace) retrying(backoff time.Duration, v *verdict) {
	e := t.eventFor(Retrying, v)
	e.Backoff = backoff
	t.send(e)
}

// tell does nothing if there is no news, as there is none without observers.
func (t *trace) tell(news *control.News) {
	if news == nil {
		return
	}
	for _, item := range [...]struct {
		kind   EventKind
		reason string
	}{{Down, news.Down}, {Recovered, news.Recovered}, {Learned, news.Learned}} {
		if e := t.event; item.reason != "" {
			e.Kind, e.Reason = item.kind, item.reason
			t.send(e)
		}
	}
}

func (t *trace) queued() {
	t.hasQueued, t.event.Reason = true, t.core.scheduler.Obstacle(t.target)
	t.emit(Queued, nil)
}

func (t *trace) endWait() {
	now := sched.Now()
	if t.hasQueued {
		t.event.Waited = now.Sub(t.since)
	}
	t.since = now
}

func (t *trace) refused(err error) {
	t.endWait()
	t.emit(Refused, err)
}

func (t *trace) started(forced bool) {
	t.endWait()
	if forced {
		t.emit(ForcedLoan, nil)
	}
	if t.isHedge {
		t.emit(Hedged, nil)
	}
	t.emit(Started, nil)
}

func (t *trace) finished(v *verdict) {
	e := t.eventFor(Finished, v)
	e.Ran = sched.Now().Sub(t.since)
	t.send(e)
}

func (t *trace) setPriority(priority int) { t.event.Priority = priority }
