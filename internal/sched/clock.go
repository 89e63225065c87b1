package sched

import (
	"time"

	"github.com/ration/ration/internal/container"
	"github.com/ration/ration/internal/control"
)

var epoch = time.Now()

// Now reads the monotonic clock. It counts from a century before the epoch, because a synctest bubble's clock
// starts in the year 2000 and readings must stay above zero.
func Now() control.Time {
	const century = 100 * 365 * 24 * time.Hour
	return control.Time(century + time.Since(epoch))
}

// A clock is read at most once each time the scheduler's lock is held, and only if something needs the time.
type clock struct {
	reading  control.Time
	valid    bool
	onRewind func()
}

func (c *clock) invalidate() {
	if c.valid {
		c.valid = false
	}
}

func (c *clock) now() control.Time {
	if !c.valid {
		c.read()
	}
	return c.reading
}

func (c *clock) read() {
	last := c.reading
	c.reading, c.valid = Now(), true
	if c.reading < last {
		c.onRewind()
	}
}

// reached spares the clock for the usual answers, zero and Never.
func (c *clock) reached(t control.Time) bool {
	return t == 0 || t != control.Never && t <= c.now()
}

// A timer is the scheduler's only one.
type timer struct {
	timer *time.Timer
	at    control.Time
}

func (t *timer) isSet() bool { return t.timer != nil }

// set makes sure that s ticks by the given time, and stops the timer if that is Never.
func (t *timer) set(at control.Time, s *Scheduler) {
	if t.isSet() && (at == control.Never || at < t.at) {
		t.clear()
	}
	if !t.isSet() && at != control.Never {
		// A new timer each time, because one from an earlier synctest bubble cannot be reset.
		t.timer, t.at = time.AfterFunc(at.Sub(s.clock.now()), s.tick), at
	}
}

func (t *timer) clearIfDue(now control.Time) {
	if t.isSet() && t.at <= now {
		t.clear()
	}
}

func (t *timer) clear() {
	t.timer.Stop()
	t.timer = nil
}

// alarms holds items by when they are due.
type alarms[T any] struct{ heap container.Heap[T] }

// set removes the alarm if at is Never.
func (a *alarms[T]) set(alarm *container.Node[T], at control.Time) {
	if at == control.Never {
		a.heap.Remove(alarm)
		return
	}
	alarm.Rank = -int64(at)
	a.heap.Put(alarm)
}

func (a *alarms[T]) next() control.Time {
	if a.heap.Empty() {
		return control.Never
	}
	return control.Time(-a.heap.First().Rank)
}

// first is the item that next refers to.
func (a *alarms[T]) first() T { return a.heap.First().Item }

// ringAll makes every alarm due.
func (a *alarms[T]) ringAll() {
	for _, alarm := range a.heap.Nodes() {
		alarm.Rank = 0 // all equal, so it is still a heap
	}
}
