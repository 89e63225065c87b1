// Package sched decides which call starts next, for one limiter. It owns the lock, the slot counts, the wait
// queues, the keys, leases and loans, and the timer. docs/architecture.md follows one call through it.
package sched

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration/ration/internal/control"
)

// Unlimited is the count that no limit reaches.
const Unlimited = control.Unlimited

// Config is a Scheduler's settings. They do not change, so they need no lock.
type Config struct {
	Limit, KeyLimit int
	MaxQueue        int
	MaxQueueWait    time.Duration // 0: no bound
	Aging           time.Duration // 0: none

	Total, EachKey, Keyless control.Config

	// OnRefused is told of tasks that will not start. It is called under no lock, and must not block.
	OnRefused func([]Decision)
}

// A Scheduler shares slots among calls.
//
// Whenever mu is not held:
//   - no waiter could start, unless the timer is about to fire for it;
//   - the total's running is the sum of the keys', and a chain of loans counts once in each;
//   - every key has been refreshed since it last changed;
//   - the timer exists only while somebody waits for a time to come;
//   - if the fast path is open, nobody waits, and the running counts leave out what it has done since it opened.
//
// No hook or task runs under mu. Decisions collect in the outbox, and unlock delivers them.
type Scheduler struct {
	config    Config
	marker    Marker // from which its calls' are counted
	fast      fastPath
	crowded   atomic.Bool // when the lock was last released, the total had waiters or controllers
	hasLeases atomic.Bool // a context has carried one of its leases, so contexts are worth searching

	_ [64]byte // under load the fields above are only read, so they keep off the cache lines that are written

	mu       sync.Mutex
	arrivals atomic.Uint64 // also used without the lock
	outbox   outbox
	total    pool
	clock    clock
	timer    timer
	keys     keyTable
	line     line
	loans    loans
	auditor  auditor

	// Controllers are handed these by pointer, which would otherwise cost an allocation.
	scratch control.Call
	advice  control.Advice
}

// New returns a Scheduler with nothing running.
func New(config Config) *Scheduler {
	s := &Scheduler{config: config, marker: NewMarker()}
	s.total = pool{limit: config.Limit, controls: control.NewSet(config.Total)}
	s.clock.onRewind = s.forgetThePast
	s.keys.init(s)
	s.line.init(s)
	s.loans.s = s
	s.auditor.init(s)
	s.openFastPath()
	return s
}

func (s *Scheduler) lock() {
	s.mu.Lock()
	s.clock.invalidate()
	if s.fast.isOpen() || s.keys.anyExpiring() {
		s.catchUp()
	}
}

// catchUp accounts for what has happened without the lock.
func (s *Scheduler) catchUp() {
	if s.fast.isOpen() {
		s.take(&s.keys.keyless, wholeNeed(s.fast.close()-s.keys.keyless.running))
	}
	s.keys.forgetExpired()
}

// forgetThePast is for when time has gone back, as it does when a limiter moves to a new synctest bubble.
func (s *Scheduler) forgetThePast() {
	s.total.reset()
	s.keys.resetAll()
	s.auditor.init(s)
}

func (s *Scheduler) unlock() { s.unlockTaking(nil) }

// unlockTaking is unlock for a goroutine that is free to run a task. It stores one in next, if any has started.
func (s *Scheduler) unlockTaking(next *Decision) {
	if s.total.waiting > 0 || s.timer.isSet() || s.loans.anyRecalled() {
		s.timer.set(s.nextWake(), s)
	}
	if crowded := s.total.waiting > 0 || !s.total.controls.Empty(); crowded != s.crowded.Load() {
		s.crowded.Store(crowded)
	}
	if s.outbox.empty() {
		s.mu.Unlock()
	} else {
		s.outbox.unlockAndDeliver(s, next)
	}
}

func (s *Scheduler) nextWake() control.Time {
	if s.total.waiting == 0 && !s.loans.anyRecalled() {
		return control.Never
	}
	return min(s.line.nextWake(), s.auditor.dueAt)
}

// tick may come late, early or twice, so it trusts only the clock.
func (s *Scheduler) tick() {
	s.lock()
	defer s.unlock()
	s.timer.clearIfDue(s.clock.now())
	s.dispatch()
	if s.clock.reached(s.auditor.dueAt) && s.auditor.run() {
		s.dispatch()
	}
}

// openFastPath lets calls without a key bypass the lock, if counting slots is all that they need. It comes last
// before unlocking.
func (s *Scheduler) openFastPath() {
	keyless := &s.keys.keyless
	if s.total.waiting > 0 || s.total.paused || !s.total.controls.Empty() || s.loans.anyRecalled() {
		return
	}
	if keyless.controls.Empty() {
		s.fast.open(keyless.running, s.total.limit-s.total.running)
	}
}

// Stats is the state of the total or of one key.
type Stats struct {
	Limit, Running, Waiting int
	Paused                  bool
	Learned                 control.Learned
}

// Stats describes t's key if it has one, and otherwise the total.
func (s *Scheduler) Stats(t Target) (stats Stats) {
	s.update(t, func(k *key, p *pool) { stats = s.stats(k, p) })
	return stats
}

// Keys describes every key that is in use, or of which something is remembered.
func (s *Scheduler) Keys() map[string]Stats {
	s.lock()
	defer s.unlock()
	all := map[string]Stats{}
	for k := range s.keys.named.Values {
		if k.inUse() || k.expiry.Queued() {
			all[k.name] = s.stats(k, &k.pool)
		}
	}
	return all
}

func (s *Scheduler) stats(k *key, p *pool) Stats {
	stats := Stats{Limit: p.limit, Running: p.running, Waiting: p.waiting, Paused: p.paused}
	if !k.controls.Empty() {
		stats.Learned = k.controls.Learned(s.clock.now())
		stats.Learned.Limit = min(stats.Learned.Limit, k.limit, s.total.limit)
		stats.Learned.Rate = min(stats.Learned.Rate, k.controls.PerSecond(), s.total.controls.PerSecond())
	}
	return stats
}

// Obstacle names what holds t's calls back now, for observers.
func (s *Scheduler) Obstacle(t Target) string {
	s.lock()
	defer s.unlock()
	k := s.keys.get(t)
	defer s.keys.retire(k)
	switch {
	case s.total.paused || k.paused:
		return "Pause"
	case !k.fits(t.Weight):
		return "the key's limit"
	case !s.total.fits(t.Weight):
		return "the limit"
	}
	now := s.clock.now()
	own, total := k.controls.Obstacle(now, k.load().InFlight), s.total.controls.Obstacle(now, 0)
	return cmp.Or(own, total, "other calls, or the service's limit on requests like it")
}

// SetLimit changes the slots of t's key, or of the total.
func (s *Scheduler) SetLimit(t Target, limit int) {
	s.update(t, func(k *key, p *pool) {
		p.setLimit(limit)
		s.keys.noteSettings(k)
	})
}

// SetRate changes one rate of t's key, or of the total.
func (s *Scheduler) SetRate(t Target, rate control.Rate) {
	s.update(t, func(k *key, p *pool) {
		p.controls.SetRate(rate)
		s.keys.noteSettings(k)
	})
}

// SetPaused pauses or resumes t's key, or the total.
func (s *Scheduler) SetPaused(t Target, paused bool) {
	s.update(t, func(k *key, p *pool) {
		p.setPaused(paused)
		s.keys.noteSettings(k)
	})
}

// SpendRetry reports whether the retry budget of t's key, if there is one, allows another retry.
func (s *Scheduler) SpendRetry(t Target) (allowed bool) {
	if s.config.EachKey.RetryBudget == nil {
		return true
	}
	s.update(t, func(k *key, _ *pool) { allowed = k.controls.SpendRetry(s.clock.now()) })
	return allowed
}

// CheckDeadline returns an error if a call on t could not start before ctx's deadline.
func (s *Scheduler) CheckDeadline(ctx context.Context, t Target) (err error) {
	if _, ok := ctx.Deadline(); !ok {
		return nil
	}
	w := new(Waiter)
	w.prepare(ctx, nil, &Request{Target: t})
	s.update(t, func(k *key, _ *pool) {
		w.arrive(s, k)
		if w.missesDeadline(s.admitBoth(w, need{}).Earliest) {
			err = errCannotStart
		}
	})
	return err
}

// update calls change under the lock, with t's key and the pool that t names, and then acts on the change.
func (s *Scheduler) update(t Target, change func(*key, *pool)) {
	s.lock()
	defer s.unlock()
	k := s.keys.get(t)
	if t.Keyed {
		change(k, &k.pool)
	} else {
		change(k, &s.total)
	}
	s.line.refresh(k)
	s.dispatch()
}
