package ration

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
)

// Consume calls fn on every value received from in, at most limit at a time, until in is closed. It receives a
// value only when it can run it, so after an error or cancellation the rest are still in the channel.
//
// Errors and cancellation act as in [All], also while in is idle. A bad limit is forgiven if in is closed and
// empty; should that check meet a waiting sender, the one value is run before [ErrInvalid] is returned.
func Consume[In any](ctx context.Context, in <-chan In, limit int, fn func(context.Context, In) error) error {
	if err := cmp.Or(checkNotNil("in", in == nil), checkNotNil("fn", fn == nil)); err != nil {
		return err
	}
	s := &channelSource[In]{in: in, fn: fn}
	if badLimit := checkLimit("limit", limit); badLimit != nil {
		if value, ok := s.probe(); ok {
			return errors.Join(badLimit, Run(ctx, 1, func(ctx context.Context) error { return fn(ctx, value) }))
		} else if !s.closed.Load() {
			return badLimit
		}
		return nil
	}
	s.init(ctx, limit, s)
	s.spawn()
	s.wait()
	return s.outcome(!s.closed.Load())
}

type channelSource[In any] struct {
	pool
	in        <-chan In
	fn        func(context.Context, In) error
	listening atomic.Bool // a worker is blocked on in; one is enough
	closed    atomic.Bool
}

func (s *channelSource[In]) pending() bool { return !s.closed.Load() && !s.listening.Load() }

func (s *channelSource[In]) drain() {
	s.guard(func() {
		for !s.halted() {
			value, ok := s.poll()
			if !ok {
				value, ok = s.listen()
			}
			if !ok {
				break
			}
			if s.pending() {
				s.spawn()
			}
			s.run(value)
		}
		// Cancellation skipped nothing if in has ended. A sender is unlikely to be waiting at an empty buffer.
		if cap(s.in) > 0 && !s.failed.Load() && s.parent.Err() != nil {
			if value, ok := s.probe(); ok {
				s.run(value)
			}
		}
	}, s.failGoexit)
}

func (s *channelSource[In]) run(value In) {
	if err := s.fn(s.ctx, value); err != nil {
		s.fail(err)
	}
}

// probe finds out whether in is closed and empty. Only a receive can show that, so it may get a value from a
// sender who is just then ready, and the caller must run that value rather than lose it.
func (s *channelSource[In]) probe() (value In, ok bool) {
	if len(s.in) > 0 {
		return value, false
	}
	return s.poll()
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
