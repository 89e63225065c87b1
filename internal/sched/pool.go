package sched

import (
	"time"

	"github.com/ration/ration/internal/control"
)

// A need is a number of slots from the total, and a number from one key.
type need struct{ total, key int }

// wholeNeed is that of a call with no loan.
func wholeNeed(weight int) need { return need{weight, weight} }

func (n need) negated() need { return need{-n.total, -n.key} }

// A pool is the limits and counts that the total and each key both have.
type pool struct {
	limit    int
	running  int // slots held
	answered int // of those, the slots of calls that have reported their outcome
	waiting  int
	wanted   int // slots, by the waiters
	paused   bool
	controls control.Set

	retries    int          // waiters that are
	deadlines  int          // waiters that have one
	sweptTo    control.Time // waiters with a deadline before this have been refused
	runs       runTimes
	lastChange control.Time // when a slot was last taken or returned; kept only while nested calls wait
}

func (p *pool) setLimit(limit int)    { p.limit = limit }
func (p *pool) setPaused(paused bool) { p.paused = paused }
func (p *pool) addRunning(slots int)  { p.running += slots }
func (p *pool) addAnswered(slots int) { p.answered += slots }

func (p *pool) noteChange(now control.Time) { p.lastChange = now }

// addWaiter counts a waiter in, or out if sign is -1.
func (p *pool) addWaiter(w *Waiter, sign int) {
	p.waiting += sign
	p.wanted += sign * w.weight
	if w.attempt() > 1 {
		p.retries += sign
	}
	if w.hasDeadline() {
		p.deadlines += sign
	}
}

func (p *pool) fits(slots int) bool { return fits(slots, p.running, p.limit) }

func fits(slots, held, limit int) bool { return slots == 0 || slots <= limit-held }

// isOpenFor reports whether a call can take so many slots with nothing else to consider.
func (p *pool) isOpenFor(slots int) bool {
	return p.waiting == 0 && !p.paused && p.controls.Empty() && p.fits(slots)
}

func (p *pool) load() control.Load {
	return control.Load{InFlight: max(p.running-p.answered, 0), Open: p.running, Waiting: p.waiting, Retries: p.retries}
}

// sweepIsDue reports whether to look for waiters whose deadline is before earliest. That reads every waiter, so it
// is done only for a wait that is long beside the time that it takes.
func (p *pool) sweepIsDue(now, earliest control.Time) bool {
	const timePerWaiter = 10 * time.Microsecond
	if earliest.Sub(max(p.sweptTo, now)) < time.Duration(p.waiting)*timePerWaiter {
		return false
	}
	p.sweptTo = earliest
	return true
}

// reset forgets what has happened, and keeps the settings.
func (p *pool) reset() {
	if !p.controls.Empty() {
		p.controls.Reset()
	}
	p.sweptTo, p.runs, p.lastChange = 0, runTimes{}, 0
}

// runTimes estimates how long a pool's slower calls take, in the way that TCP estimates a timeout.
type runTimes struct {
	mean, deviation time.Duration
	calls           int // up to runMemory
}

const runMemory = 16

// add is told whether the call was cut short, and so may have needed longer.
func (r *runTimes) add(ran time.Duration, cutShort bool) {
	r.calls = min(r.calls+1, runMemory)
	switch {
	case r.mean == 0:
		r.mean, r.deviation = ran, ran/8
	case !cutShort || ran > r.mean:
		r.deviation += ((ran - r.mean).Abs() - r.deviation) / runMemory
		r.mean += (ran - r.mean) / runMemory
	}
}

// slow is 0 until a call has been timed.
func (r *runTimes) slow() time.Duration { return r.mean + 4*r.deviation }
