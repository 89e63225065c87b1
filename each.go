package ration

import (
	"context"
	"iter"
)

// Each calls fn on every value of in, at most limit at a time. It reads in on the caller's goroutine and holds
// at most twice limit values, so in may be endless.
//
// Errors and cancellation act as in [All]; values that were read but had not started are dropped. Each cannot
// interrupt in: it returns once in has yielded again or ended. For a channel, use [Consume].
func Each[In any](ctx context.Context, in iter.Seq[In], limit int, fn func(context.Context, In) error) error {
	if proceed, err := checkSeq(ctx, in, limit, fn == nil); !proceed {
		return err
	}
	s := &eachSource[In]{fn: fn}
	s.open(ctx, limit, 2, s)
	read := false
	defer func() {
		if !read { // in panicked or called Goexit, and that goes on once the tasks have ended
			s.fail(context.Canceled)
			s.join()
		}
	}()
	s.read(in, s.gate)
	read = true
	s.wait()
	return s.outcome(s.skipped())
}

type eachSource[In any] struct {
	feed[In]
	fn func(context.Context, In) error
}

func (s *eachSource[In]) drain() {
	defer s.wakeIfHalted()
	s.guard(func() {
		s.mu.Lock()
		for s.backlog.Len() > 0 && !s.halted() {
			value := s.takeAndUnlock()
			if err := s.fn(s.ctx, value); err != nil {
				s.fail(err)
			}
			s.mu.Lock()
			s.held--
		}
		s.wakeReader()
		s.mu.Unlock()
	}, s.failGoexit)
}
