package ration

import (
	"context"
	"time"
)

// unheard returns the pushback in err that no limiter has acted on yet, or nil.
func (s *scheduler) unheard(err error) *throttledError {
	if throttled := throttleIn(err); throttled != nil && !throttled.heard && !s.deaf {
		return throttled
	}
	return nil
}

// heardIn marks by wrapping, as the caller may use one Throttled value many times.
func (e *throttledError) heardIn(err error) error {
	return &throttledError{error: err, wait: e.wait, heard: true}
}

// hearPushback pauses p's key and teaches its learner. The lock is held. a is nil outside the attempt loop.
func (s *scheduler) hearPushback(p *Permit, wait time.Duration, a *attempts) {
	if wait > a.maxWait() {
		return
	}
	k, now := p.key, s.now()
	k.resumeAt = max(k.resumeAt, now.add(wait))
	if s.reached(k.learner.expiry()) {
		k.learner = newLearner(now)
	}
	r := refusal{wait: wait, attempt: 1, slots: p.weight, others: max(k.inFlight()-p.weight, 0), everServed: k.served.Load()}
	if a != nil {
		r.attempt = a.made
	}
	k.learner.refused(now, p.stamp(), r)
	if a != nil {
		// At the front of the line it would be the next scout too, until its attempts ran out.
		a.paused, a.scouted = true, wait == 0 && k.learner.waves > 0 && (k.learner.outage.dark || p.stamp().extra || a.made > 2)
	}
}

// pushBack is for a call that was refused but still needs its slot, to read the refusal.
func (p *Permit) pushBack(wait time.Duration, a *attempts) {
	p.lend(context.Background()) // makes sure of a hold to mark
	p.adjustKey(func() {
		p.s.hearPushback(p, wait, a)
		p.hold.refused = true
		p.hold.state.Store(entangled)
		p.key.refusedSlots += p.weight
	})
}

// pauseKey is for a call that was accepted, and told that the next one would not be.
func (p *Permit) pauseKey(wait time.Duration) {
	p.adjustKey(func() { p.key.resumeAt = max(p.key.resumeAt, p.s.now().add(wait)) })
}

func (p *Permit) adjustKey(change func()) {
	p.s.lock()
	defer p.s.unlock()
	change()
	p.s.refresh(p.key)
	p.s.dispatch()
}

// hearOutcome comes before the slot is freed, so that no call slips through ahead of a pause. The lock is held.
func (s *scheduler) hearOutcome(p *Permit, pushback *throttledError, a *attempts) {
	switch k := p.key; {
	case pushback != nil:
		s.hearPushback(p, pushback.wait, a)
	case p.hold != nil && p.hold.refused:
		k.refusedSlots -= p.weight
	default:
		k.noteServed()
		if k.learner != nil && !k.learner.accepted(s.now(), p.stamp()) {
			k.learner = nil
		}
	}
}

func (k *keyState) noteServed() {
	if !k.served.Load() {
		k.served.Store(true)
	}
}

func (p *Permit) stamp() stamp {
	if p.hold == nil || p.hold.trace == nil {
		return stamp{}
	}
	return p.hold.trace.stamp
}
