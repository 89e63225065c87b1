package ration

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ration/ration/internal/sched"
)

// A PriorityQueue runs tasks in the background as its [Limiter] allows. It keeps no limit of its own: its tasks
// wait in the limiter's heap together with those of other queues and with direct calls. A waiting task has no
// goroutine. A PriorityQueue is safe for concurrent use.
type PriorityQueue[T any] struct{ queue queue }

// A queue is the part of a PriorityQueue that does not depend on its type.
type queue struct {
	core   *core
	target sched.Target
	tasks  *sched.TaskSet

	closed     atomic.Bool
	unfinished atomic.Int64

	mu   sync.Mutex
	idle chan struct{} // made for Wait; closed when nothing is unfinished
}

// A Task is a function to queue, with how to run it.
type Task[T any] struct {
	Run      Func[T]
	Priority int          // 0: the context's. Calls nested in the task have it too.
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
	return &PriorityQueue[T]{queue{core: l.core(), target: l.target(), tasks: l.core().scheduler.NewTaskSet()}}
}

// Submit queues t and never blocks. It fails with [ErrInvalid], [ErrQueueFull], [ErrClosed] or the context's
// error, and then neither t nor its callbacks run.
//
// The task runs with ctx, under its pprof labels. If ctx ends first, the task leaves the queue with the context's
// error. As with a go statement, a panic in the task ends the process; see [Recover].
func (q *PriorityQueue[T]) Submit(ctx context.Context, t Task[T]) (*Future[T], error) {
	if t.Run == nil || t.Weight < 0 || q.queue.core == nil {
		return nil, cmp.Or(checkNotNil("Task.Run", t.Run == nil), checkNotNegative("weight", t.Weight), invalid("queue was not made by NewPriorityQueue"))
	}
	if err := t.Retry.check(); err != nil {
		return nil, err
	}
	r := sched.Request{Target: q.queue.target, Attempt: 1}
	if t.Retry != nil {
		r.Traits = t.Retry.traits()
	}
	if t.Key != "" {
		r.Key, r.Keyed = t.Key, true
	}
	if t.Weight != 0 {
		r.Weight = t.Weight
	}
	if t.Priority == 0 {
		t.Priority = sched.Priority(ctx)
	}

	// The task is counted first, so that either Shutdown waits for it or it sees that the queue is closed.
	q.queue.unfinished.Add(1)
	if q.queue.closed.Load() {
		q.queue.finishOne()
		return nil, ErrClosed
	}
	f := newFuture(ctx, &q.queue, &t, r.Target)
	if err := f.task.submit(ctx, &r, t.Priority); err != nil {
		return nil, err
	}
	return f, nil
}

// Len is the number of tasks that are waiting.
func (q *PriorityQueue[T]) Len() int { return q.queue.tasks.Len() }

// Clear fails the waiting tasks with [context.Canceled], and returns how many there were once their callbacks
// have run. Running tasks go on.
func (q *PriorityQueue[T]) Clear() int {
	return settleAll(q.queue.tasks.Clear(context.Canceled, false))
}

// Wait blocks until no task is waiting or running, those submitted meanwhile included. If ctx ends first it
// returns the context's error, and the tasks go on.
//
// A task that waits with its own context lends its slot as in [Future.Wait], or gets [ErrDeadlock] if it belongs
// to this queue.
func (q *PriorityQueue[T]) Wait(ctx context.Context) error { return q.queue.wait(ctx, false) }

// Shutdown refuses new tasks with [ErrClosed] and waits as Wait does. If ctx ends first, it fails the tasks that
// are still waiting, with an error that matches ErrClosed and the context's, and returns the context's error.
// Running tasks are not interrupted: cancel the context that they were submitted with.
func (q *PriorityQueue[T]) Shutdown(ctx context.Context) error {
	q.queue.closed.Store(true)
	return q.queue.wait(ctx, true)
}

// wait abandons the waiting tasks, if asked to, should ctx end first.
func (q *queue) wait(ctx context.Context, abandon bool) error {
	loan, err := q.tasks.Await(ctx, nil)
	if err != nil {
		return err
	}
	defer loan.End()
	if idle := q.whenIdle(); idle != nil {
		err = receive(ctx, idle)
	}
	if err != nil && abandon {
		settleAll(q.tasks.Clear(fmt.Errorf("%w: %w", ErrClosed, err), true))
	}
	return err
}

// whenIdle is nil if the queue is idle now.
func (q *queue) whenIdle() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.unfinished.Load() == 0 {
		return nil
	}
	if q.idle == nil {
		q.idle = make(chan struct{})
	}
	return q.idle
}

func (q *queue) finishOne() {
	if q.unfinished.Add(-1) > 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.idle != nil && q.unfinished.Load() == 0 {
		close(q.idle)
		q.idle = nil
	}
}

// receive blocks until done is closed or ctx ends. If both have happened, done wins.
func receive(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	default:
		return sched.ContextError(ctx)
	}
}

// A Future is a submitted task and, in time, its outcome. It is safe for concurrent use.
type Future[T any] struct{ task task[T] }

// Wait returns the task's outcome. If ctx ends first it returns the context's error, and the task goes on.
//
// A task that waits for another on the same limiter must pass its own context: the other may then run in its slot.
// If it is doing so when ctx ends, Wait returns as soon as the waiting task has a slot again.
func (f *Future[T]) Wait(ctx context.Context) (value T, err error) {
	if done := f.task.whenFinished(); done != nil {
		defer f.task.lend(ctx).End()
		if err := receive(ctx, done); err != nil {
			return value, err
		}
	}
	return f.task.outcome()
}

// Done returns a channel that is closed once the task has ended and its callback has run. Unlike Wait, receiving
// from it lends no slot.
func (f *Future[T]) Done() <-chan struct{} {
	if done := f.task.whenFinished(); done != nil {
		return done
	}
	done := make(chan struct{})
	close(done)
	return done
}

// Cancel fails the task with [context.Canceled] if it is waiting, and reports whether it was. A running task is
// cancelled through the context given to Submit.
func (f *Future[T]) Cancel() bool {
	q := f.task.queue.Load()
	return q != nil && settleAll(q.tasks.Cancel(&f.task, context.Canceled)) > 0
}

// SetPriority changes the task's priority if it is waiting, and reports whether it was. Among tasks of the new
// priority it stands by its original arrival.
func (f *Future[T]) SetPriority(p int) bool {
	q := f.task.queue.Load()
	return q != nil && q.tasks.SetPriority(&f.task, p, false)
}
