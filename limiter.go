package ration

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/sched"
)

const defaultLimit = 4

// A Limiter shares a number of slots, and optionally a rate, among all the calls made through it. Waiters start
// by priority (see [WithPriority]), then the key that holds the fewest slots goes first, then the earliest.
//
// The zero value is ready, with limit 4. A Limiter is safe for concurrent use and must not be copied. While
// idle it owns no goroutine and no timer, so there is nothing to close.
type Limiter struct {
	shared *core

	// A zero value makes its core at first use. An atomic pointer would move every view to the heap.
	lazy      *core
	lazyIsSet atomic.Bool

	// What Key and Weight have added.
	key         string
	keyed       bool
	extraWeight int // so that the zero value weighs 1
}

// A core is what a Limiter and all its views share.
type core struct {
	scheduler *sched.Scheduler
	observers []func(Event)
	whole     *Limiter // the view for events
}

// Default is a process-wide Limiter with limit 4. It is used only where a caller names it.
var Default = new(Limiter)

// NewLimiter returns a Limiter with limit slots. It panics if limit is below 1 and not [Unlimited].
func NewLimiter(limit int, opts ...LimiterOption) *Limiter {
	must(checkLimit("limit", limit))
	return newCore(limit, opts).whole
}

func (l *Limiter) core() *core {
	if l.shared != nil {
		return l.shared
	}
	if !l.lazyIsSet.Load() {
		lazyMu.Lock()
		if l.lazy == nil {
			l.lazy = newCore(defaultLimit, nil)
			l.lazyIsSet.Store(true)
		}
		lazyMu.Unlock()
	}
	return l.lazy
}

var lazyMu sync.Mutex

func (l *Limiter) target() sched.Target {
	return sched.Target{Key: l.key, Keyed: l.keyed, Weight: l.extraWeight + 1}
}

// Key returns a view of l whose calls count against the same total and also against that key's own limits. Any
// string is a key, the empty one included. On a Key view it replaces the key. Views need not be kept: two with the
// same key are the same thing.
func (l *Limiter) Key(key string) *Limiter {
	return &Limiter{shared: l.core(), key: key, keyed: true, extraWeight: l.extraWeight}
}

// Weight returns a view of l whose calls take n slots. With 0 they take none, and wait only for rates and pauses.
// It panics if n is negative. A call that weighs more than the limit fails with [ErrInvalid].
func (l *Limiter) Weight(n int) *Limiter {
	must(checkNotNegative("weight", n))
	return &Limiter{shared: l.core(), key: l.key, keyed: l.keyed, extraWeight: n - 1}
}

// WithPriority returns a context whose calls wait at the given priority. Higher goes first; the default is 0.
func WithPriority(ctx context.Context, priority int) context.Context {
	return sched.WithPriority(ctx, priority)
}

// WithCost returns a context whose calls each cost estimate, against a [Quota] and against the token quotas that an API
// states to a [Transport]. A call that is nested in one with the same cost is not charged again.
//
// settle corrects the charge for the last attempt, up or down, during the call or after it, and starts any waiters that
// now fit. Unless it is called, the estimate stands. Both functions panic on a negative number.
func WithCost(ctx context.Context, estimate int) (_ context.Context, settle func(actual int)) {
	must(checkNotNegative("estimate", estimate))
	ctx, correct := sched.WithCost(ctx, estimate)
	return ctx, func(actual int) {
		must(checkNotNegative("actual", actual))
		correct(actual)
	}
}

// SetLimit changes the number of slots: the key's on a Key view, and otherwise the total. Raising it starts
// waiters at once. Lowering it interrupts nobody, but a waiter that now weighs too much fails with [ErrInvalid].
func (l *Limiter) SetLimit(n int) error {
	if err := checkLimit("limit", n); err != nil {
		return err
	}
	l.core().scheduler.SetLimit(l.target(), ceiling(n))
	return nil
}

// SetRate sets the rate for one period, for the key on a Key view. [Unlimited] removes it. Rates for other periods
// stay. Starts that the period's rate has already counted still count.
func (l *Limiter) SetRate(n int, per time.Duration) error {
	if err := checkRate(n, per); err != nil {
		return err
	}
	l.core().scheduler.SetRate(l.target(), control.Rate{N: ceiling(n), Per: per})
	return nil
}

// Pause starts nothing more, nested calls included, until Resume. On a Key view it concerns that key alone.
func (l *Limiter) Pause() { l.core().scheduler.SetPaused(l.target(), true) }

// Resume undoes Pause on the same key, or on the total. Pauses do not nest.
func (l *Limiter) Resume() { l.core().scheduler.SetPaused(l.target(), false) }

// Stats is a Limiter's state at one moment.
type Stats struct {
	Limit   int  // as configured; may be Unlimited
	Running int  // slots held; a task and the calls that borrow its slot count once
	Waiting int  // calls in line
	Paused  bool // by Pause

	// What pushback has taught it about the key, or about calls without one. Each is zero if it does not apply.
	LearnedLimit int           // slots
	LearnedRate  float64       // starts per second
	ResumesIn    time.Duration // what is left of a wait that the service asked for
}

// Stats describes the key on a Key view, and otherwise the total.
func (l *Limiter) Stats() Stats { return publicStats(l.core().scheduler.Stats(l.target())) }

// Keys is a snapshot of the keys that are in use or remembered, in order. Any view gives them all.
func (l *Limiter) Keys() iter.Seq2[string, Stats] {
	all := l.core().scheduler.Keys()
	return func(yield func(string, Stats) bool) {
		for _, key := range slices.Sorted(maps.Keys(all)) {
			if !yield(key, publicStats(all[key])) {
				return
			}
		}
	}
}

func publicStats(s sched.Stats) Stats {
	if s.Limit == sched.Unlimited {
		s.Limit = Unlimited
	}
	return Stats{
		Limit: s.Limit, Running: s.Running, Waiting: s.Waiting, Paused: s.Paused,
		LearnedLimit: s.Learned.Limit, LearnedRate: s.Learned.Rate, ResumesIn: s.Learned.ResumesIn,
	}
}
