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
	if p.s != nil {
		p.finish(nil)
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

// finish releases p after a call that returned err, and returns the error to pass on.
func (p *Permit) finish(err error) error {
	s := p.s
	if p.key == &s.keyless && (p.hold == nil || p.hold.state.CompareAndSwap(alone, ended)) && s.leaveGate(p.weight) {
		p.s = nil
		return err
	}
	return p.finishLocking(err)
}

func (p *Permit) finishLocking(err error) error {
	s := p.s
	p.s = nil
	s.lock()
	s.release(p)
	if p.key == &s.keyless {
		s.openGate()
	}
	if !s.observed() {
		yield := s.decided.first != nil && s.inConvoy()
		if s.unlock(); yield {
			runtime.Gosched()
		}
		return err
	}
	e := p.event(Finished)
	e.Ran, e.Err = s.now().since(p.hold.trace.started), err
	s.unlock()
	s.emit(e)
	return err
}
