package ration

import (
	"context"
	"runtime"
	"time"
)

// A Permit is the slots that Acquire granted. The zero value holds none. It belongs to one goroutine at a time,
// and only one copy of it may be released.
type Permit struct {
	s      *scheduler
	key    *keyState
	weight int
	hold   *hold
}

// Release gives the slots back. A second call does nothing.
func (p *Permit) Release() {
	if s := p.s; s != nil {
		if p.s = nil; p.hold != nil || p.key != &s.keyless || !s.leaveGate(p.weight) {
			s.finish(p, nil, nil)
		}
	}
}

// lend returns ctx carrying p's slots, for nested calls to borrow.
func (p *Permit) lend(ctx context.Context) *hold {
	if !p.s.lends.Load() {
		p.s.lends.Store(true)
	}
	if p.hold == nil {
		p.hold = &hold{Context: ctx, s: p.s, key: p.key, weight: p.weight}
	}
	return p.hold
}

// finish releases p after a call that returned err. It returns whether the limiter took that as pushback,
// and the error to pass on.
func (p *Permit) finish(err error, maxWait time.Duration) (heard bool, _ error) {
	s := p.s
	p.s = nil
	if throttled := throttleIn(err); throttled != nil && !throttled.heard && !s.deaf {
		// Marked by wrapping, as the caller may use one Throttled value many times.
		passOn := &throttledError{error: err, wait: throttled.wait, heard: true}
		if throttled.wait > maxWait {
			throttled = nil
		}
		s.finish(p, err, throttled)
		return throttled != nil, passOn
	}
	if p.key != &s.keyless || p.hold != nil && !p.hold.state.CompareAndSwap(alone, ended) || !s.leaveGate(p.weight) {
		s.finish(p, err, nil)
	}
	return false, err
}

// finish pauses the key for any pushback before the slot is free, so that no call slips through between the two.
func (s *scheduler) finish(p *Permit, err error, pushback *throttledError) {
	s.lock()
	if pushback != nil {
		p.key.resumeAt = max(p.key.resumeAt, s.now().add(pushback.wait))
	}
	s.release(p)
	if p.key == &s.keyless {
		s.openGate()
	}
	if !s.observed() {
		yield := s.decided.first != nil && s.inConvoy()
		if s.unlock(); yield {
			runtime.Gosched()
		}
		return
	}
	e := p.event(Finished)
	e.Ran, e.Err = s.now().since(p.hold.trace.started), err
	s.unlock()
	s.emit(e)
}
