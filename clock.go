package ration

import (
	"math"
	"time"
)

// An instant is the time since a scheduler first read its clock. Zero is always in the past.
type instant int64

const never = instant(math.MaxInt64)

// add stops at never.
func (t instant) add(d time.Duration) instant {
	return t + min(instant(d), never-max(t, 0))
}

func (t instant) since(earlier instant) time.Duration { return time.Duration(t - earlier) }

// A clock is read at most once each time the scheduler's lock is held, and only if something needs the time.
type clock struct {
	epoch   time.Time
	reading instant
	fresh   bool
}

// read also reports whether time went back, as it does when a limiter moves to a new synctest bubble.
func (c *clock) read() (rewound bool) {
	now := instant(time.Since(c.epoch))
	if rewound = now < c.reading; rewound || c.epoch.IsZero() {
		c.epoch, now = time.Now(), 0
	}
	c.reading, c.fresh = now, true
	return rewound
}

func (s *scheduler) now() instant {
	if !s.clock.fresh && s.clock.read() {
		s.forgetThePast()
	}
	return s.clock.reading
}

// reached spares the clock for the usual answers, zero and never.
func (s *scheduler) reached(t instant) bool {
	return t == 0 || t != never && t <= s.now()
}

func (s *scheduler) forgetThePast() {
	s.rates.forgetStarts()
	s.keyless.forgetThePast()
	for _, k := range s.keys.entries {
		k.forgetThePast()
	}
	for _, n := range s.lingering.nodes {
		n.rank, n.seq = 0, 0 // all equal, so still a heap; each is looked at again by the next sweep
	}
}

// setTimer makes sure that the scheduler runs by the given time, and owns no timer if that is never.
func (s *scheduler) setTimer(at instant) {
	if s.timer != nil && (at == never || at < s.timerAt) {
		s.timer.Stop()
		s.timer = nil
	}
	if s.timer == nil && at != never {
		// A new timer each time, because one from an earlier synctest bubble cannot be reset.
		s.timer, s.timerAt = time.AfterFunc(at.since(s.now()), s.tick), at
	}
}

// tick may come late, early or twice, so it trusts only the clock.
func (s *scheduler) tick() {
	s.lock()
	defer s.unlock()
	if s.timer != nil && s.reached(s.timerAt) {
		s.setTimer(never)
	}
	s.dispatch()
	if s.reached(s.auditAt) {
		s.auditAt = never
		if s.breakDeadlocks() {
			s.dispatch()
		}
	}
}
