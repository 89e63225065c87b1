package ration

import (
	"context"
	"sync/atomic"
)

// A Future is a submitted task and, in time, its outcome. It is safe for concurrent use.
type Future[T any] struct {
	waiter
	queue    *queueState
	run      Func[T]
	value    T
	finished atomic.Bool
	hooked   bool // it has callbacks, retries or observers
	awaited  bool // it has an audience; guarded by the scheduler's lock
}

// An audience is those who wait for an unfinished Future. Few Futures have one, so the queue keeps them.
type audience struct {
	done     chan struct{}
	awaiters awaiters
}

func (f *Future[T]) audience() *audience {
	if !f.awaited {
		f.awaited = true
		f.queue.audiences.set(&f.waiter, &audience{done: make(chan struct{})})
	}
	return f.queue.audiences.entries[&f.waiter]
}

// Wait returns the task's outcome. If ctx ends first it returns the context's error, and the task goes on.
//
// A task that waits for another on the same limiter must pass its own context: the other may then run in its slot.
func (f *Future[T]) Wait(ctx context.Context) (value T, err error) {
	if s := f.queue.s; f.lockIfUnfinished() {
		a := f.audience()
		if err := s.unlockAndAwait(ctx, a.done, &a.awaiters, func(yield func(*waiter) bool) { yield(&f.waiter) }); err != nil {
			return value, err
		}
	}
	return f.value, f.refusal()
}

// Done returns a channel that is closed once the task has ended and its callback has run. Unlike Wait, receiving
// from it lends no slot.
func (f *Future[T]) Done() <-chan struct{} {
	if f.lockIfUnfinished() {
		defer f.queue.s.unlock()
		return f.audience().done
	}
	done := make(chan struct{})
	close(done)
	return done
}

func (f *Future[T]) lockIfUnfinished() bool {
	if f.finished.Load() {
		return false
	}
	f.queue.s.lock()
	if f.finished.Load() {
		f.queue.s.unlock()
		return false
	}
	return true
}

// Cancel fails the task with [context.Canceled] if it is waiting, and reports whether it was. A running task is
// cancelled through the context given to Submit.
func (f *Future[T]) Cancel() bool {
	s := f.queue.s
	s.lock()
	defer s.unlockAndSettle()
	if !f.watched() {
		return false
	}
	s.refuse(&f.waiter, context.Canceled)
	s.dispatch()
	return true
}

// SetPriority changes the task's priority if it is waiting, and reports whether it was. Among tasks of the new
// priority it stands by its original arrival.
func (f *Future[T]) SetPriority(p int) bool { return f.reprioritise(p, false) }

// reprioritise may also change a running task's priority, for its next attempt.
func (f *Future[T]) reprioritise(p int, evenIfRunning bool) bool {
	s := f.queue.s
	s.lock()
	defer s.unlock()
	if !f.watched() && !evenIfRunning {
		return false
	}
	s.reprioritise(&f.waiter, p)
	s.dispatch()
	return true
}
