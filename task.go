package ration

import (
	"context"
	"runtime/pprof"
)

// This file is the scheduler's side of a Future: running its task and settling its outcome.

// taskExtra is what only some tasks need.
type taskExtra struct {
	onSuccess func()
	onError   func(error)
}

func newFuture[T any](ctx context.Context, q *queueState, t *Task[T]) *Future[T] {
	f := &Future[T]{queue: q, run: t.Run}
	f.item, f.ctx = f, ctx
	if f.hooked = t.OnSuccess != nil || t.OnError != nil || q.s.observed(); f.hooked {
		f.extras().task = &taskExtra{onError: t.OnError}
		if onSuccess := t.OnSuccess; onSuccess != nil {
			f.extra.task.onSuccess = func() { onSuccess(f.value) }
		}
	}
	return f
}

func (f *Future[T]) lender(s *scheduler) *hold {
	if f.awaited {
		if h := s.firstLender(&f.audience().lenders); h != nil {
			return h
		}
	}
	return s.firstLender(&f.queue.lenders)
}

func (f *Future[T]) stopWaiting()       { f.queue.waiting-- }
func (f *Future[T]) runsUserCode() bool { return f.hooked || f.refusal() == nil }

func (f *Future[T]) proceed() (next *waiter) {
	s := f.queue.s
	if err := f.refusal(); err != nil {
		s.reportRefusal(&f.waiter, err)
		f.settle(err)
		return nil
	}
	pprof.SetGoroutineLabels(f.ctx)
	permit := f.permit(s)
	returned := false
	defer func() {
		if !returned {
			repanic(recover())
			f.settle(permit.finish(ErrGoexit))
		}
	}()
	if s.observed() {
		s.emit(permit.event(Started))
	}
	ctx := permit.lend(f.ctx)
	ctx.queue = f.queue
	value, err := f.run(ctx)
	f.value, returned = value, true

	if f.hooked || err != nil {
		f.settle(permit.finish(err))
		return nil
	}
	// No user code is left to run, so one turn of the lock does it all and this goroutine takes the next task.
	s.lock()
	s.release(&permit)
	f.markFinished()
	return s.unlockUndelivered().deliver(true, nil)
}

// repanic lets a panic go on before anybody is told that its task has ended. Only Goexit gets past it.
func repanic(recovered any) {
	if recovered != nil {
		panic(recovered)
	}
}

func (f *Future[T]) settle(err error) {
	if err != nil {
		f.extras().err = err
	}
	defer func() {
		repanic(recover())
		f.queue.s.lock()
		defer f.queue.s.unlock()
		f.markFinished()
	}()
	if !f.hooked {
		return
	}
	if hooks := f.extra.task; err == nil && hooks.onSuccess != nil {
		hooks.onSuccess()
	} else if err != nil && hooks.onError != nil {
		hooks.onError(err)
	}
}

func (f *Future[T]) markFinished() {
	f.run, f.ctx, f.key = nil, nil, nil // a kept Future keeps only its outcome
	f.finished.Store(true)
	if f.awaited {
		close(f.audience().done)
		f.queue.audiences.delete(&f.waiter)
	}
	f.queue.finishOne()
}
