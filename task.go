package ration

import (
	"context"
	"runtime/pprof"
	"time"
)

// This file is the scheduler's side of a Future: running its task and settling its outcome.

// A queuedTask is a Future of any type.
type queuedTask interface {
	caller
	owner() *queueState
}

// taskExtra is what only some tasks need.
type taskExtra struct {
	onSuccess func()
	onError   func(error)
	attempts  *attempts   // nil unless it can back off
	timer     *time.Timer // guarded by the scheduler's lock
}

func newFuture[T any](ctx context.Context, q *queueState, t *Task[T]) *Future[T] {
	f := &Future[T]{queue: q, run: t.Run}
	f.item, f.ctx = f, ctx
	if f.hooked = t.OnSuccess != nil || t.OnError != nil || t.Retry != nil || q.s.observed(); f.hooked {
		f.extras().task = &taskExtra{onError: t.OnError}
		if onSuccess := t.OnSuccess; onSuccess != nil {
			f.extra.task.onSuccess = func() { onSuccess(f.value) }
		}
	}
	return f
}

func (f *Future[T]) lenders(s *scheduler) []*hold {
	lenders := f.queue.awaiters.appendLenders(s, nil)
	if f.awaited {
		lenders = f.audience().awaiters.appendLenders(s, lenders)
	}
	return lenders
}

func (f *Future[T]) owner() *queueState { return f.queue }

func (f *Future[T]) stopWaiting() {
	f.queue.waiting--
	if f.hooked && f.extra.task.timer != nil {
		f.extra.task.timer.Stop()
	}
}

func (f *Future[T]) runsUserCode() bool { return f.hooked || f.refusal() == nil }

func (f *Future[T]) proceed() (next *waiter) {
	s, a := f.queue.s, &attempts{}
	if f.hooked && f.extra.task.attempts != nil {
		a = f.extra.task.attempts
	}
	var t attempt
	returned := false
	defer func() {
		if !returned {
			repanic(recover())
			f.settle(t.end(ErrGoexit, a))
		}
	}()

	var wait time.Duration
	retry, err := false, f.refusal()
	if err != nil {
		s.reportRefusal(&f.waiter, err)
		err = a.interrupted(err)
	} else if err = f.attempt(a, &t); !f.hooked && err == nil {
		// No user code is left to run, so one turn of the lock does it all and this goroutine takes the next task.
		returned = true
		s.lock()
		s.hearOutcome(&t.permit, nil, nil)
		s.release(&t.permit)
		f.markFinished()
		return s.unlockUndelivered().deliver(true, nil)
	} else if err = t.end(err, a); err != nil {
		if wait, err = a.judge(f.ctx, err); err == nil {
			retry, wait = true, a.commit(wait)
		}
	}
	if returned = true; retry {
		f.backOff(wait)
	} else {
		f.settle(err)
	}
	return nil
}

func (f *Future[T]) attempt(a *attempts, t *attempt) (err error) {
	s := f.queue.s
	pprof.SetGoroutineLabels(f.ctx)
	t.permit = f.permit(s)
	if s.observed() {
		s.emit(t.permit.event(Started))
	}
	ctx := a.granted(f.ctx, t)
	t.permit.hold.task, t.permit.hold.relays = f, f.weight == 0 && f.queue.detached
	f.value, err = f.run(ctx)
	return err
}

// backOff makes the task wait outside the line, with no goroutine, and rejoin it afterwards.
func (f *Future[T]) backOff(wait time.Duration) {
	q, task := f.queue, f.extra.task
	q.s.lock()
	q.waiting++
	if q.abandoned != nil {
		q.s.refuse(&f.waiter, q.abandoned)
		q.s.unlock()
		return
	}
	q.watches.add(q.s, &f.waiter)
	made := task.attempts.made
	if task.attempts.scouted {
		f.seq = 0
	}
	if wait > 0 {
		task.timer = time.AfterFunc(wait, func() { f.rejoin(made) })
	}
	q.s.unlock()
	if wait <= 0 {
		f.rejoin(made)
	}
}

// rejoin ends the back-off that followed so many attempts, unless something else already has.
func (f *Future[T]) rejoin(made int) {
	s, w := f.queue.s, &f.waiter
	s.lock()
	if !w.watched() || w.inHeap() || w.extra.task.attempts.made != made {
		s.unlock()
		return
	}
	err := contextError(w.ctx)
	if err == nil {
		s.arrive(w, w.extra.task.attempts.limiter.view, s.priorityOfWaiter(w), true)
		err = s.admit(w, s.room(made > 0))
	}
	if err != nil {
		s.refuse(w, err)
	}
	s.unlockAndReportQueued(w)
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
