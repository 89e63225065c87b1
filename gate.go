package ration

import (
	"sync/atomic"
	"time"
)

// openGate lets calls without a key bypass the lock, if counting slots is all that they need. It comes last
// before unlocking.
func (s *scheduler) openGate() {
	if s.waiting > 0 || s.paused || s.running > s.limit || len(s.rates) > 0 || s.tracksWaiters() || s.budgeted || !s.lingering.empty() {
		return
	}
	if k := &s.keyless; s.reached(max(k.resumeAt, k.learner.expiry())) {
		k.learner, k.resumeAt = nil, 0
		s.gate.Store(uint64(s.limit-s.running) + 1)
	}
}

func (s *scheduler) enterGate(slots int) bool {
	for {
		gate := s.gate.Load()
		if gate <= uint64(slots) {
			return false
		}
		if s.gate.CompareAndSwap(gate, gate-uint64(slots)) {
			return true
		}
	}
}

func (s *scheduler) leaveGate(slots int) bool {
	for {
		gate := s.gate.Load()
		if gate == 0 {
			return false
		}
		if s.gate.CompareAndSwap(gate, gate+uint64(slots)) {
			return true
		}
	}
}

// lingerAtGate tries again for about a microsecond while nobody waits, because the first call to queue shuts the
// gate for everybody. It gives a convoy some tens of microseconds to drain, which joining it would prevent.
func (s *scheduler) lingerAtGate(slots int) bool {
	const brief, long = 1 << 11, 1 << 16
	for spins := 64; spins <= brief && s.gate.Load() != 0 || s.convoy.formed.Load(); spins *= 2 {
		if spin(spins); s.enterGate(slots) {
			return true
		}
		if spins == long {
			s.convoy.formed.Store(false)
			break
		}
	}
	return false
}

// A convoyMeter notices when slots are held for less time than it takes to hand one over. A line then keeps
// itself going, as each goroutine rejoins it at once. It drains if those who release yield the processor.
type convoyMeter struct {
	handovers uint8
	since     instant
	formed    atomic.Bool
}

// inConvoy counts one handover.
func (s *scheduler) inConvoy() bool {
	const sample, briefHold = 32, 4 * time.Microsecond
	m := &s.convoy
	if m.handovers++; m.handovers%sample == 0 {
		m.formed.Store(s.now().since(m.since)/sample < briefHold/time.Duration(max(s.running, 1)))
		m.since = s.now()
	}
	return m.formed.Load()
}
