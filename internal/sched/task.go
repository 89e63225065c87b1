package sched

import (
	"container/list"
	"context"
	"slices"
)

// A Task is a call that waits without a goroutine.
type Task interface {
	// Waiter returns the same one every time.
	Waiter() *Waiter
	// Set is the one that it was given to. It is called under the scheduler's lock, and only while the task is
	// waiting or running.
	Set() *TaskSet
	// Run is called on a goroutine of its own when the task has been granted its slots.
	Run(Decision)
}

// A TaskSet is tasks that are counted, cleared and awaited together. A task is waiting while it is in line, and
// also while it is parked, that is, set aside until it joins the line.
type TaskSet struct {
	s *Scheduler

	// Guarded by the scheduler's lock.
	watches   watchSet // every task that is waiting
	awaits    list.List
	abandoned error // tasks that are parked from now on get this
}

// NewTaskSet returns an empty set.
func (s *Scheduler) NewTaskSet() *TaskSet { return &TaskSet{s: s} }

// Submit starts a task or puts it in line, where it is never displaced. If it returns an error it has done neither.
func (ts *TaskSet) Submit(ctx context.Context, task Task, r *Request, priority int) (queued bool, err error) {
	s, w := ts.s, task.Waiter()
	w.prepare(ctx, task, r)
	s.lock()
	defer s.unlock()
	if ts.abandoned != nil {
		return false, ErrClosed
	}
	if err := s.arrive(w, r, priority); err != nil || !w.inLine() {
		return false, err
	}
	ts.watches.add(s, w)
	if s.config.MaxQueue != Unlimited {
		s.line.shedder.protect(w)
	}
	return true, nil
}

// Park sets a new task aside until Unpark. Its context is watched meanwhile.
func (ts *TaskSet) Park(ctx context.Context, task Task, r *Request, priority int) {
	s, w := ts.s, task.Waiter()
	s.lock()
	defer s.unlock()
	w.prepare(ctx, task, r)
	w.setPriority(priority, s.config.Aging, 0)
	ts.watches.add(s, w)
}

// ParkAgain is Park for a task that has run, and is to run again at its present priority.
func (ts *TaskSet) ParkAgain(task Task, r *Request) {
	s, w := ts.s, task.Waiter()
	s.lock()
	defer s.unlock()
	w.prepare(w.ctx, task, r)
	if ts.abandoned != nil {
		s.refuse(w, ts.abandoned)
		return
	}
	ts.watches.add(s, w)
}

// Unpark starts a task or puts it in line, or refuses it. It does nothing unless the task is parked for r's attempt.
func (ts *TaskSet) Unpark(task Task, r *Request) (queued bool) {
	s, w := ts.s, task.Waiter()
	s.lock()
	defer s.unlock()
	if !w.watch.isWatched() || w.inLine() || w.attempt() != r.Attempt {
		return false
	}
	w.prepare(w.ctx, task, r)
	err := ContextError(w.ctx)
	if err == nil {
		err = s.arrive(w, r, w.priority(s.config.Aging))
	}
	if err != nil {
		s.refuse(w, err)
	}
	return w.inLine()
}

// SetPriority changes a task's priority, and reports whether it was waiting. A running task's changes only if
// evenIfRunning is set, and then counts for its next attempt.
func (ts *TaskSet) SetPriority(task Task, priority int, evenIfRunning bool) (waiting bool) {
	s, w := ts.s, task.Waiter()
	s.lock()
	defer s.unlock()
	waiting = w.watch.isWatched()
	switch {
	case w.inLine():
		s.line.move(w, priority)
		s.dispatch()
	case waiting || evenIfRunning:
		w.setPriority(priority, s.config.Aging, 0)
	}
	return waiting
}

// Priority is a task's present one.
func (ts *TaskSet) Priority(task Task) int {
	ts.s.lock()
	defer ts.s.unlock()
	return task.Waiter().priority(ts.s.config.Aging)
}

// Len is the number of tasks that are waiting.
func (ts *TaskSet) Len() int {
	ts.s.lock()
	defer ts.s.unlock()
	return ts.watches.waiters
}

// Cancel refuses a task if it is waiting. Like Clear, it returns the refusal and does not pass it to OnRefused.
func (ts *TaskSet) Cancel(task Task, err error) []Decision {
	ts.s.lock()
	if w := task.Waiter(); w.watch.isWatched() {
		return ts.refuseAndUnlock([]*Waiter{w}, err)
	}
	return ts.refuseAndUnlock(nil, err)
}

// Clear refuses every task that is waiting. If abandon is set, so it does with any that is parked again later.
func (ts *TaskSet) Clear(err error, abandon bool) []Decision {
	ts.s.lock()
	if abandon {
		ts.abandoned = err
	}
	return ts.refuseAndUnlock(slices.Collect(ts.watches.all), err)
}

func (ts *TaskSet) refuseAndUnlock(waiters []*Waiter, err error) []Decision {
	s := ts.s
	defer s.unlock()
	for _, w := range waiters {
		s.refuse(w, err)
	}
	refusals := s.outbox.takeTasks()
	s.dispatch()
	return refusals
}

// Context is the one that the task was given. It needs no lock once the task has been decided.
func (w *Waiter) Context() context.Context { return w.ctx }

// Open prepares the context of a task that has been granted its slots, and returns the grant.
func (d *Decision) Open() Grant {
	g, ctx := d.Grant, d.Task.Waiter().ctx
	at := &position{values: valuesOf(ctx)}
	if at.values.frame != nil {
		at.addLinks(g.key.s, at.values.frame, true)
	}
	if g.lease == nil {
		g.lease = newLease(g, untracked)
	}
	g.lease.setTask(d.Task)
	// A task borrows through Await and not through its context. Only one with no slots of its own leads its nested
	// calls to the task that submitted it.
	if g.weight > 0 {
		at.parent = link{}
	}
	g.open(ctx, at, d.place)
	g.lease.ctx.setPriority(d.Priority)
	if at.parent.lease != nil {
		g.key.s.lock()
		g.lease.track()
		g.lease.nesting.parent = at.parent.track()
		g.key.s.unlock()
	}
	return g
}
