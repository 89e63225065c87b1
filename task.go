package ration

import (
	"context"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration/ration/internal/sched"
)

// A task is the inside of a Future. It goes through the attempt loop without a goroutine of its own: the scheduler
// calls Run for each attempt. There may be millions, so what few of them need is kept in extra.
type task[T any] struct {
	waiter sched.Waiter
	queue  atomic.Pointer[queue] // nil once the task has finished
	run    Func[T]
	value  T
	extra  atomic.Pointer[taskExtra]
}

// taskExtra is made when a task has hooks, fails, or is waited for.
type taskExtra struct {
	done  chan struct{}
	err   error
	hooks *taskHooks
}

// taskHooks is for a task that has callbacks, retries or observers, which is to say user code besides its own.
type taskHooks struct {
	call      call
	onSuccess func()
	onError   func(error)

	mu         sync.Mutex
	backoff    *time.Timer
	trace      *trace          // of the attempt that is waiting
	announcing int             // its Queued event may be on its way, and a decision must not overtake that
	postponed  *sched.Decision // one that came meanwhile
}

// An anyTask is a task of any type.
type anyTask interface {
	// proceed acts on a decision. It may return another, for a task that is to run on the same goroutine.
	proceed(sched.Decision) sched.Decision
}

func newFuture[T any](ctx context.Context, q *queue, spec *Task[T], target sched.Target) *Future[T] {
	f := new(Future[T])
	t := &f.task
	t.run = spec.Run
	t.queue.Store(q)
	if spec.OnSuccess == nil && spec.OnError == nil && spec.Retry == nil && q.core.observers == nil {
		return f
	}
	h := &taskHooks{onError: spec.OnError}
	h.call.init(ctx, nil, spec.Retry)
	h.call.core, h.call.request.Target = q.core, target
	if onSuccess := spec.OnSuccess; onSuccess != nil {
		h.onSuccess = func() { onSuccess(t.value) }
	}
	t.extras().hooks = h
	return f
}

func (t *task[T]) Waiter() *sched.Waiter { return &t.waiter }
func (t *task[T]) Set() *sched.TaskSet   { return t.queue.Load().tasks }

func (t *task[T]) extras() *taskExtra {
	if t.extra.Load() == nil {
		t.extra.CompareAndSwap(nil, &taskExtra{done: make(chan struct{})})
	}
	return t.extra.Load()
}

// hooks may be nil.
func (t *task[T]) hooks() *taskHooks {
	if e := t.extra.Load(); e != nil {
		return e.hooks
	}
	return nil
}

// submit gives a new task to the scheduler. If it returns an error, the task has been counted out of its queue.
func (t *task[T]) submit(ctx context.Context, r *sched.Request, priority int) (err error) {
	q := t.queue.Load()
	t.enqueue(q, r, priority, func() (queued bool) {
		if err = sched.ContextError(ctx); err == nil {
			queued, err = q.tasks.Submit(ctx, t, r, priority)
		}
		return queued
	})
	if err != nil {
		q.finishOne()
		if q.core.observers != nil {
			t.hooks().trace.refused(err)
		}
	}
	return err
}

// unpark ends the wait before an attempt, unless something else already has.
func (t *task[T]) unpark(r sched.Request) {
	if q := t.queue.Load(); q != nil {
		t.enqueue(q, &r, q.tasks.Priority(t), func() bool { return q.tasks.Unpark(t, &r) })
	}
}

// enqueue calls join, which reports whether the task is now in line, and tells the observers if so.
func (t *task[T]) enqueue(q *queue, r *sched.Request, priority int, join func() (queued bool)) {
	if q.core.observers == nil {
		join()
		return
	}
	h := t.hooks()
	trace := h.beginAnnouncing(q.core.newTrace(h.call.ctx, r, priority))
	defer h.endAnnouncing()
	if join() {
		trace.queued()
	}
}

func (h *taskHooks) beginAnnouncing(t *trace) *trace {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.announcing++
	if h.trace == nil {
		h.trace = t
	}
	return h.trace
}

func (h *taskHooks) endAnnouncing() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.announcing--
	if d := h.postponed; d != nil && h.announcing == 0 {
		h.postponed = nil
		go d.Task.Run(*d)
	}
}

// takeDecision ends the task's wait, and returns the trace for it. It reports false if d has been postponed.
func (h *taskHooks) takeDecision(d sched.Decision) (t *trace, taken bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.announcing > 0 {
		h.postponed = new(d)
		return nil, false
	}
	if h.backoff != nil {
		h.backoff.Stop()
	}
	t, h.trace = h.trace, nil
	if t == nil && h.call.core.observers != nil { // it was refused during its back-off
		t = h.call.core.newTrace(h.call.ctx, &h.call.request, d.Priority)
	}
	if t != nil {
		t.setPriority(d.Priority)
	}
	return t, true
}

// unparkAfter is for a task that is about to be parked by park.
func (t *task[T]) unparkAfter(wait time.Duration, park func(*sched.Request)) {
	h := t.hooks()
	r := *h.call.nextRequest()
	// The lock keeps a refusal from being acted on before there is a timer for it to stop.
	h.mu.Lock()
	defer h.mu.Unlock()
	park(&r)
	h.backoff = time.AfterFunc(wait, func() { t.unpark(r) })
}

// Run implements sched.Task. It goes on to the tasks that take over this one's slot, which saves them a goroutine.
func (t *task[T]) Run(d sched.Decision) {
	for d.Task != nil {
		d = d.Task.(anyTask).proceed(d)
	}
}

func (t *task[T]) proceed(d sched.Decision) (next sched.Decision) {
	var trace *trace
	h := t.hooks()
	if h != nil {
		var taken bool
		if trace, taken = h.takeDecision(d); !taken {
			return next
		}
	}
	returned := false
	defer func() {
		if !returned {
			repanic(recover())
			t.settle(ErrGoexit)
		}
	}()
	var backoff time.Duration
	retry, err := false, d.Err
	switch {
	case h == nil && err == nil: // no user code follows the attempt, so this goroutine will be free
		var c call
		c.ctx, c.core = t.waiter.Context(), t.queue.Load().core
		t.value = try(&c, t.open(&d, nil), t.run, &next)
		err = withCause(c.ctx, c.last.err)
	case err == nil:
		t.value = tryHedged(&h.call, t.open(&d, trace), t.run)
		backoff, retry, err = h.call.decide(nil)
	case h != nil:
		if trace != nil {
			trace.refused(err)
		}
		err = h.call.interrupted(err)
	}
	returned = true
	if retry {
		t.unparkAfter(backoff, func(r *sched.Request) { t.Set().ParkAgain(t, r) })
	} else {
		t.settle(err)
	}
	return next
}

// open makes the calling goroutine ready for an attempt.
func (t *task[T]) open(d *sched.Decision, trace *trace) Permit {
	pprof.SetGoroutineLabels(t.waiter.Context())
	return newPermit(d.Open(), trace)
}

// repanic lets a panic go on before anybody is told that its task has ended. Only Goexit gets past it.
func repanic(recovered any) {
	if recovered != nil {
		panic(recovered)
	}
}

// settle runs the task's callback and finishes it.
func (t *task[T]) settle(err error) {
	if err != nil {
		t.extras().err = err
	}
	h := t.hooks()
	if h == nil {
		t.finish()
		return
	}
	defer func() {
		repanic(recover())
		t.finish()
	}()
	if err == nil && h.onSuccess != nil {
		h.onSuccess()
	} else if err != nil && h.onError != nil {
		h.onError(err)
	}
}

func (t *task[T]) finish() {
	t.run = nil // a kept Future keeps little but its outcome
	t.waiter.Forget()
	q := t.queue.Swap(nil)
	if e := t.extra.Load(); e != nil {
		close(e.done)
	}
	q.finishOne()
}

// whenFinished is nil if the task has finished.
func (t *task[T]) whenFinished() <-chan struct{} {
	if t.queue.Load() == nil {
		return nil
	}
	done := t.extras().done
	if t.queue.Load() == nil { // finish may have looked before there was a channel to close
		return nil
	}
	return done
}

// lend lets the task borrow the slots that ctx carries, until End is called on the result.
func (t *task[T]) lend(ctx context.Context) *sched.Await {
	q := t.queue.Load()
	if q == nil {
		return nil
	}
	loan, _ := q.tasks.Await(ctx, t) // only a wait for a whole queue can fail
	return loan
}

func (t *task[T]) outcome() (T, error) {
	if e := t.extra.Load(); e != nil {
		return t.value, e.err
	}
	return t.value, nil
}

// settleAll finishes refused tasks, and returns how many there were. It fans out, so that a callback that blocks
// delays no other and quick ones share a goroutine.
func settleAll(refusals []sched.Decision) int {
	settle := func(_ context.Context, d sched.Decision) (struct{}, error) {
		d.Task.Run(d)
		return struct{}{}, nil
	}
	// The only possible error is a callback's Goexit, and its task is settled all the same.
	_, _ = mapSlice(context.Background(), refusals, Unlimited, settle, make(Errors, len(refusals)))
	return len(refusals)
}

func settleInBackground(refusals []sched.Decision) { go settleAll(refusals) }
