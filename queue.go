package ration

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// A PriorityQueue runs tasks in the background as its [Limiter] allows. It keeps no limit of its own: its tasks
// wait in the limiter's line together with those of other queues and with direct calls. A waiting task has no
// goroutine. A PriorityQueue is safe for concurrent use.
type PriorityQueue[T any] struct{ state queueState }

// queueState is guarded by the scheduler's lock.
type queueState struct {
	s    *scheduler
	view view

	watches    watchSet // every task that waits
	waiting    int
	unfinished int
	idle       chan struct{} // made for Wait; closed when nothing is unfinished
	awaiters   awaiters
	audiences  table[*waiter, *audience]
	detached   bool // its tasks' contexts owe nothing to those who wait for them
	closed     bool
	abandoned  error // Shutdown gave up, so running tasks get no retry
}

// A Task is a function to queue, with how to run it.
type Task[T any] struct {
	Run      Func[T]
	Priority int          // 0: the context's
	Key      string       // "": that of the queue's limiter, if it is a Key view
	Weight   int          // 0: that of the queue's limiter, which is 1 unless it is a Weight view
	Retry    *RetryPolicy // nil: one attempt. Between attempts the task counts as waiting, and holds no slot.

	// One of these is called once for every task that Submit accepted, after its slot is free and before its
	// Future is done. They may use the queue, but must not wait for it or for their own Future.
	OnSuccess func(T)
	OnError   func(error)
}

// NewPriorityQueue returns a queue whose tasks run on l. It panics if l is nil.
func NewPriorityQueue[T any](l *Limiter) *PriorityQueue[T] {
	must(checkNotNil("limiter", l == nil))
	return &PriorityQueue[T]{queueState{s: l.scheduler(), view: l.view}}
}

// Submit queues t and never blocks. It fails with [ErrInvalid], [ErrQueueFull], [ErrClosed] or the context's
// error, and then neither t nor its callbacks run.
//
// The task runs with ctx, under its pprof labels. If ctx ends first, the task leaves the queue with the context's
// error. As with a go statement, a panic in the task ends the process; see [Recover].
func (q *PriorityQueue[T]) Submit(ctx context.Context, t Task[T]) (*Future[T], error) {
	s, v := q.state.s, q.state.view
	if t.Run == nil || t.Weight < 0 || s == nil {
		return nil, cmp.Or(checkNotNil("Task.Run", t.Run == nil), checkWeight(t.Weight), invalid("queue was not made by NewPriorityQueue"))
	}
	if err := t.Retry.check(); err != nil {
		return nil, err
	}
	if t.Key != "" {
		v = v.withKey(t.Key)
	}
	if t.Weight != 0 {
		v.extraWeight = t.Weight - 1
	}
	priority := t.Priority
	if priority == 0 {
		priority = priorityOf(ctx)
	}
	if err := contextError(ctx); err != nil {
		return nil, s.reportDeadContext(v, priority, err)
	}
	if v.weight() > 0 {
		ctx = s.withoutSlot(ctx)
	}
	f := newFuture(ctx, &q.state, &t)
	if t.Retry != nil {
		f.extra.task.attempts = &attempts{policy: t.Retry.clone(), limiter: s.limiter(v)}
	}

	s.lock()
	if q.state.closed {
		s.unlock()
		return nil, ErrClosed
	}
	q.state.unfinished++
	q.state.waiting++
	s.arrive(&f.waiter, v, priority, false)
	if err := s.admit(&f.waiter, s.room(false)); err != nil {
		q.state.waiting--
		q.state.finishOne()
		s.unlock()
		s.reportRefusal(&f.waiter, err)
		return nil, err
	}
	if f.inHeap() {
		q.state.watches.add(s, &f.waiter)
	}
	s.unlockAndReportQueued(&f.waiter)
	return f, nil
}

// submitAfter queues a valid task on an open queue once delay has passed, or at rejoin(0). It calls no hook.
func (q *PriorityQueue[T]) submitAfter(ctx context.Context, delay time.Duration, t Task[T]) *Future[T] {
	s, v := q.state.s, q.state.view
	f := newFuture(ctx, &q.state, &t)
	f.extra.task.attempts = &attempts{policy: t.Retry, limiter: s.limiter(v)}
	s.lock()
	q.state.unfinished++
	s.arrive(&f.waiter, v, t.Priority, false)
	s.refresh(f.key)
	s.unlock()
	f.backOff(delay)
	return f
}

// Len is the number of tasks that are waiting.
func (q *PriorityQueue[T]) Len() int {
	s := q.state.s
	s.lock()
	defer s.unlock()
	return q.state.waiting
}

// Clear fails the waiting tasks with [context.Canceled], and returns how many there were once their callbacks
// have run. Running tasks go on.
func (q *PriorityQueue[T]) Clear() int {
	s := q.state.s
	s.lock()
	defer s.unlockAndSettle()
	return q.state.refuseAll(context.Canceled)
}

// Wait blocks until no task is waiting or running, those submitted meanwhile included. If ctx ends first it
// returns the context's error, and the tasks go on.
//
// A task that waits with its own context lends its slot as in [Future.Wait], or gets [ErrDeadlock] if it belongs
// to this queue.
func (q *PriorityQueue[T]) Wait(ctx context.Context) error { return q.state.wait(ctx) }

// Shutdown refuses new tasks with [ErrClosed] and waits as Wait does. If ctx ends first, it fails the tasks that
// are still waiting, with an error that matches ErrClosed and the context's, and returns the context's error.
// Running tasks are not interrupted: cancel the context that they were submitted with.
func (q *PriorityQueue[T]) Shutdown(ctx context.Context) error {
	s := q.state.s
	s.lock()
	q.state.closed = true
	s.unlock()
	err := q.state.wait(ctx)
	if err != nil && err != ErrDeadlock {
		s.lock()
		defer s.unlockAndSettle()
		q.state.abandoned = fmt.Errorf("%w: %w", ErrClosed, err)
		q.state.refuseAll(q.state.abandoned)
	}
	return err
}

func (q *queueState) refuseAll(err error) int {
	waiters := slices.Collect(q.watches.all())
	for _, w := range waiters {
		q.s.refuse(w, err)
	}
	q.s.dispatch()
	return len(waiters)
}

func (q *queueState) wait(ctx context.Context) error {
	s := q.s
	s.lock()
	if s.waitsWithin(q, s.lenderIn(ctx)) {
		s.unlock()
		return ErrDeadlock
	}
	if q.unfinished == 0 {
		s.unlock()
		return nil
	}
	if q.idle == nil {
		q.idle = make(chan struct{})
	}
	return s.unlockAndAwait(ctx, q.idle, &q.awaiters, q.watches.all())
}

func (q *queueState) finishOne() {
	if q.unfinished--; q.unfinished == 0 && q.idle != nil {
		close(q.idle)
		q.idle = nil
	}
}
