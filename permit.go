package ration

import (
	"context"
	"runtime"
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
			s.finish(p, nil, nil, nil)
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

// finish releases p after a call that returned err, and returns the error to pass on. a is nil outside the
// attempt loop.
func (p *Permit) finish(err error, a *attempts) error {
	s := p.s
	p.s = nil
	if pushback := s.unheard(err); pushback != nil {
		s.finish(p, err, pushback, a)
		return pushback.heardIn(err)
	}
	if p.key == &s.keyless && (p.hold == nil || p.hold.state.CompareAndSwap(alone, ended)) && s.leaveGate(p.weight) {
		p.key.noteServed()
	} else {
		s.finish(p, err, nil, a)
	}
	return err
}

func (s *scheduler) finish(p *Permit, err error, pushback *throttledError, a *attempts) {
	s.lock()
	s.hearOutcome(p, pushback, a)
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
