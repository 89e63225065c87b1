package ration

import (
	"context"
	"sync"
)

// A sleeper is a goroutine blocked in Acquire. It holds no channel or timer while pooled, as those would belong
// to one synctest bubble.
type sleeper struct {
	waiter
	latch  sync.WaitGroup
	signal chan struct{} // used instead of the latch when the sleeper watches its own context
}

var sleepers = sync.Pool{New: func() any { return new(sleeper) }}

func (z *sleeper) lenders(s *scheduler) []*hold { return s.appendLender(nil, z.ctx) }
func (z *sleeper) stopWaiting()                 {}
func (z *sleeper) runsUserCode() bool           { return false }

func (z *sleeper) proceed() *waiter {
	if z.signal != nil {
		close(z.signal)
	} else {
		z.latch.Done()
	}
	return nil
}

// waitInLine is called with the lock held, and releases it.
func (s *scheduler) waitInLine(ctx context.Context, v view, pl *place, onlyTry bool) (Permit, error) {
	z := sleepers.Get().(*sleeper)
	z.item, z.ctx = z, ctx
	retry := pl != nil && pl.retry
	if pl != nil {
		z.seq = pl.seq
	}
	if retry && s.tracksWaiters() {
		z.extras().arrived = pl.arrived
	}
	s.arrive(&z.waiter, v, priorityOf(ctx), retry)
	if pl != nil && z.extra != nil {
		pl.arrived = z.extra.arrived
	}
	room := s.room(retry)
	if onlyTry {
		room = 0
	}
	if err := s.admit(&z.waiter, room); err != nil {
		s.refuse(&z.waiter, err)
	}
	z.sleep(s, z.inHeap())

	p, err := z.permit(s), z.refusal()
	if err != nil {
		p = Permit{}
		s.reportRefusal(&z.waiter, err)
	} else if s.observed() {
		p.reportStart()
	}
	z.waiter, z.signal = waiter{}, nil
	sleepers.Put(z)
	return p, err
}

// sleep releases the lock and returns once the decision on z has been delivered.
func (z *sleeper) sleep(s *scheduler, waits bool) {
	// A shared watch is cheaper than a select only if it has many waiters to serve.
	const crowd = 4
	var done <-chan struct{}
	if waits {
		done = z.ctx.Done()
	}
	switch {
	case done == nil:
		z.latch.Add(1)
	case done == s.lastDone && s.waiting > crowd:
		z.latch.Add(1)
		s.watches.add(s, &z.waiter)
	default:
		z.signal, s.lastDone = make(chan struct{}), done
	}
	if waits && s.observed() {
		z.reportQueued(s)
	} else {
		s.unlock()
	}
	if z.signal != nil {
		select {
		case <-z.signal:
			return
		case <-done:
			z.leave(s, contextError(z.ctx))
		}
	}
	z.await()
}

func (z *sleeper) await() {
	if z.signal != nil {
		<-z.signal
	} else {
		z.latch.Wait()
	}
}

// leave does nothing if a decision came first.
func (z *sleeper) leave(s *scheduler, err error) {
	s.lock()
	defer s.unlock()
	if z.inHeap() {
		s.refuse(&z.waiter, err)
		s.dispatch()
	}
}

// reportQueued gives up z's place, or its slot, if an observer panics.
func (z *sleeper) reportQueued(s *scheduler) {
	reported := false
	defer func() {
		if reported {
			return
		}
		z.leave(s, context.Canceled)
		if z.await(); z.refusal() == nil {
			p := z.permit(s)
			p.Release()
		}
	}()
	s.unlockAndReportQueued(&z.waiter)
	reported = true
}
