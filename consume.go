package ration

import (
	"cmp"
	"context"
	"sync/atomic"
)

// Consume calls fn on every value received from in, at most limit at a time, until in is closed. It receives a
// value only when it can run it, so after an error or cancellation the rest are still in the channel.
//
// Errors and cancellation act as in [All], also while in is idle.
func Consume[In any](ctx context.Context, in <-chan In, limit int, fn func(context.Context, In) error) error {
	if err := cmp.Or(checkNotNil("in", in == nil), checkNotNil("fn", fn == nil)); err != nil {
		return err
	}
	s := &channelSource[In]{in: in, fn: fn}
	badLimit := checkLimit("limit", limit)
	if badLimit != nil {
		limit = 1
		s.probing = true
	}
	s.init(ctx, limit, s)
	s.hire()
	s.wait()
	if badLimit != nil && !s.closed.Load() {
		return badLimit
	}
	return s.outcome(!s.closed.Load())
}

type channelSource[In any] struct {
	crew
	in        <-chan In
	fn        func(context.Context, In) error
	probing   bool        // the limit is bad, which is forgiven if in proves closed and empty
	listening atomic.Bool // a worker is blocked on in; one is enough
	closed    atomic.Bool
}

func (s *channelSource[In]) pending() bool {
	return !s.probing && !s.closed.Load() && !s.listening.Load()
}

func (s *channelSource[In]) drain() {
	s.guard(func() {
		for !s.probing && !s.halted() {
			value, ok := s.poll()
			if !ok {
				value, ok = s.listen()
			}
			if !ok {
				break
			}
			if s.pending() {
				s.hire()
			}
			s.run(value)
		}
		s.probeForEnd()
	}, s.failGoexit)
}

func (s *channelSource[In]) run(value In) {
	if err := s.fn(s.ctx, value); err != nil {
		s.fail(err)
	}
}

// probeForEnd finds out whether anything was left undone. Only a receive can show that a channel is closed, so
// it tries one when a value is unlikely, and runs any that it gets rather than lose it.
func (s *channelSource[In]) probeForEnd() {
	cancelledOnBuffer := cap(s.in) > 0 && !s.failed.Load() && s.parent.Err() != nil
	if (s.probing || cancelledOnBuffer) && len(s.in) == 0 {
		if value, ok := s.poll(); ok {
			s.run(value)
		}
	}
}

func (s *channelSource[In]) poll() (value In, ok bool) {
	select {
	case value, ok = <-s.in:
		s.noteClosed(ok)
	default:
	}
	return value, ok
}

func (s *channelSource[In]) listen() (value In, ok bool) {
	if s.closed.Load() || !s.listening.CompareAndSwap(false, true) {
		return value, false
	}
	defer s.listening.Store(false)
	select {
	case value, ok = <-s.in:
		s.noteClosed(ok)
	case <-s.ctx.Done():
	}
	return value, ok
}

func (s *channelSource[In]) noteClosed(received bool) {
	if !received {
		s.closed.Store(true)
	}
}
