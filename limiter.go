package ration

import (
	"sync/atomic"
	"time"
)

const defaultLimit = 4

// A Limiter shares a number of slots, and optionally a rate, among all the calls made through it. Waiters start
// by priority (see [WithPriority]), then the key that holds the fewest slots goes first, then the earliest.
//
// The zero value is ready, with limit 4. A Limiter is safe for concurrent use and must not be copied. While
// idle it owns no goroutine and no timer, so there is nothing to close.
type Limiter struct {
	shared atomic.Pointer[scheduler]
	view   view
}

// A view is what Key and Weight add to a Limiter.
type view struct {
	key         string
	keyed       bool
	extraWeight int // so that the zero value weighs 1
}

func (v view) weight() int { return v.extraWeight + 1 }

func (v view) withKey(key string) view {
	v.key, v.keyed = key, true
	return v
}

func checkWeight(n int) error {
	if n < 0 {
		return invalid("weight is %d, want at least 0", n)
	}
	return nil
}

// Default is a process-wide Limiter with limit 4. It is used only where a caller names it.
var Default = new(Limiter)

// NewLimiter returns a Limiter with limit slots. It panics if limit is below 1 and not [Unlimited].
func NewLimiter(limit int, opts ...LimiterOption) *Limiter {
	must(checkLimit("limit", limit))
	return newScheduler(limit, opts).limiter(view{})
}

func (s *scheduler) limiter(v view) *Limiter {
	l := &Limiter{view: v}
	l.shared.Store(s)
	return l
}

func (l *Limiter) scheduler() *scheduler {
	if s := l.shared.Load(); s != nil {
		return s
	}
	return l.initZero()
}

func (l *Limiter) initZero() *scheduler {
	l.shared.CompareAndSwap(nil, newScheduler(defaultLimit, nil))
	return l.shared.Load()
}

// Key returns a view of l whose calls count against the same total and also against that key's own limits. Any
// string is a key, the empty one included. On a Key view it replaces the key. Views need not be kept: two with the
// same key are the same thing.
func (l *Limiter) Key(key string) *Limiter { return l.scheduler().limiter(l.view.withKey(key)) }

// Weight returns a view of l whose calls take n slots. With 0 they take none, and wait only for rates and pauses.
// It panics if n is negative. A call that weighs more than the limit fails with [ErrInvalid].
func (l *Limiter) Weight(n int) *Limiter {
	must(checkWeight(n))
	v := l.view
	v.extraWeight = n - 1
	return l.scheduler().limiter(v)
}

// SetLimit changes the number of slots: the key's on a Key view, and otherwise the total. Raising it starts
// waiters at once. Lowering it interrupts nobody, but a waiter that now weighs too much fails with [ErrInvalid].
func (l *Limiter) SetLimit(n int) error {
	if err := checkLimit("limit", n); err != nil {
		return err
	}
	l.adjust(func(b *bounds) { b.limit = ceiling(n) })
	return nil
}

// SetRate sets the rate for one period, for the key on a Key view. [Unlimited] removes it. Rates for other periods
// stay. Starts that the period's rate has already counted still count.
func (l *Limiter) SetRate(n int, per time.Duration) error {
	if err := checkRate(n, per); err != nil {
		return err
	}
	l.adjust(func(b *bounds) { b.rates.set(n, per) })
	return nil
}

// Pause starts nothing more, nested calls included, until Resume. On a Key view it concerns that key alone.
func (l *Limiter) Pause() { l.adjust(func(b *bounds) { b.paused = true }) }

// Resume undoes Pause on the same key, or on the total. Pauses do not nest.
func (l *Limiter) Resume() { l.adjust(func(b *bounds) { b.paused = false }) }

// bounds are the limits and counts that the total and each key both have.
type bounds struct {
	limit   int
	running int // slots held
	waiting int
	paused  bool
	rates   rates
}

func (l *Limiter) adjust(change func(*bounds)) {
	l.visit(func(_ *scheduler, _ *keyState, b *bounds) { change(b) })
}

// visit calls fn under the lock with the bounds that l's methods concern, and then acts on any change.
func (l *Limiter) visit(fn func(*scheduler, *keyState, *bounds)) {
	s := l.scheduler()
	s.lock()
	defer s.unlock()
	k := s.keyFor(l.view)
	if l.view.keyed {
		fn(s, k, &k.bounds)
	} else {
		fn(s, k, &s.bounds)
	}
	s.refresh(k)
	s.dispatch()
}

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
func (l *Limiter) Stats() (stats Stats) {
	l.visit(func(s *scheduler, k *keyState, b *bounds) {
		stats = Stats{Limit: b.limit, Running: b.running, Waiting: b.waiting, Paused: b.paused}
		if !s.reached(k.resumeAt) {
			stats.ResumesIn = k.resumeAt.since(s.now())
		}
		if !s.reached(k.learner.expiry()) {
			stats.LearnedLimit = min(k.learner.window, k.limit, s.limit)
			stats.LearnedRate = min(k.learner.rate, k.rates.perSecond(), s.rates.perSecond())
		}
	})
	if stats.Limit == ceiling(Unlimited) {
		stats.Limit = Unlimited
	}
	return stats
}
