package ration

import (
	"slices"
	"sync/atomic"
)

// keyState is what the scheduler knows about one key. Calls without a key share one that has no limits of its own.
type keyState struct {
	bounds
	name         string
	permits      int         // calls in progress, weightless ones included; not kept for calls without a key
	served       atomic.Bool // a call has ended without pushback
	learner      *learner    // nil until the first pushback
	refusedSlots int         // held by calls that are only reading their refusal
	budget       *budget
	resumeAt     instant // the end of the pause that the service asked for

	main    lane    // every waiter that takes slots, in order
	express []*lane // those that may pass them, by what they need

	spare   bool // it is in scheduler.spareKeys
	alarm   node[*keyState]
	alarmIn *heap[*keyState]
}

func (k *keyState) init(name string, limit int) {
	k.name, k.limit = name, limit
	k.main.key, k.main.item = k, &k.main
	k.alarm.item = k
}

// opensAt is the earliest that the key lets a call start that needs this many of its slots.
func (k *keyState) opensAt(slots int) instant {
	if k.paused || !fits(slots, k.running, k.limit) {
		return never
	}
	return max(k.rates.opensAt(), k.resumeAt, k.learner.opensAt(slots, k.inFlight()))
}

// inFlight is the slots of calls that the service may be working on.
func (k *keyState) inFlight() int { return max(k.running-k.refusedSlots, 0) }

func fits(slots, held, limit int) bool { return slots == 0 || slots <= limit-held }

// neededUntil is when a key becomes the same as a new one.
func (s *scheduler) neededUntil(k *keyState) instant {
	if k == &s.keyless || k.permits+k.waiting > 0 || k.paused || k.limit != s.keyLimit || !k.rates.sameLimits(s.keyRates) {
		return never
	}
	return max(k.rates.emptyAt(), k.budget.expiry(), k.resumeAt, k.learner.expiry())
}

func (k *keyState) forgetThePast() {
	k.rates.forgetStarts()
	k.budget, k.learner, k.resumeAt = nil, nil, 0
}

// setAlarm files k under a time in one of the scheduler's two alarm heaps, or in neither if that time is never.
func (k *keyState) setAlarm(in *heap[*keyState], at instant) {
	if at == never {
		in = nil
	}
	if k.alarmIn != nil || in != nil {
		k.alarm.rank = -int64(at)
		k.alarmIn = k.alarm.move(k.alarmIn, in)
	}
}

func nextAlarm(h *heap[*keyState]) instant {
	if h.empty() {
		return never
	}
	return instant(-h.top().rank)
}

// ringAlarms looks again at every key whose time has come.
func (s *scheduler) ringAlarms(h *heap[*keyState]) {
	for !h.empty() && nextAlarm(h) <= s.now() {
		s.refresh(h.top().item)
	}
}

// keyFor finds or makes the state of a view's key. The caller must refresh it before unlocking.
func (s *scheduler) keyFor(v view) *keyState {
	if !v.keyed {
		return &s.keyless
	}
	k := s.keys.entries[v.key]
	if k == nil {
		k = &keyState{bounds: bounds{rates: slices.Clone(s.keyRates)}}
		k.init(v.key, s.keyLimit)
		s.keys.set(v.key, k)
	}
	return k
}

// rest forgets a key without waiters, now or when it has stopped mattering. There is no timer for that: the
// next use of the limiter sweeps.
func (s *scheduler) rest(k *keyState) {
	if until := s.neededUntil(k); !s.reached(until) {
		k.setAlarm(&s.lingering, until)
		return
	}
	k.setAlarm(nil, never)
	k.forgetThePast()
	if k.spare {
		return
	}
	k.spare = true
	if s.spareKeys.push(k); s.spareKeys.size > mostSpareKeys {
		oldest := s.spareKeys.pop()
		if oldest.spare = false; oldest.alarmIn == nil && s.neededUntil(oldest) == 0 {
			s.keys.delete(oldest.name)
		}
	}
}

// mostSpareKeys is how many forgotten keys keep their memory, so that keys used in turn are not made anew each time.
const mostSpareKeys = 64
