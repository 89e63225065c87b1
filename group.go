package ration

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/ration/ration/internal/sched"
)

// A Group runs tasks that are not known beforehand, at most a limit at a time, in the order that they were added. Errors,
// panics and cancellation act as in [All], and only [Group.Wait] reports them, so it must be called. A Group is safe for
// concurrent use, and must be made by [NewGroup].
type Group struct {
	list      worklist[groupTask]
	limit     int
	outside   context.Context // the one that NewGroup returned; nil if it did not make the Group
	producers atomic.Int64    // that are waiting in Go

	// Guarded by the list's lock.
	skipped    error // why the first task to be left out was
	isOver     bool
	hasStrayed bool // a task has called Go with a context that is not its own
}

type groupTask struct {
	run    func(context.Context) error
	from   context.Context // the one given to Go, if it may have values of its own
	ticket *ticket         // nil unless its producer had to wait
}

// A ticket is how a producer waits for its task to start.
type ticket struct {
	started chan struct{}
	taken   atomic.Bool // by a worker, or by the producer as it gives up
}

// ownTask marks the context of a Group's tasks.
type ownTask struct{ group *Group }

// NewGroup returns a Group, and a context that ends at the first error or when Wait returns. It panics if limit is below 1
// and not [Unlimited].
func NewGroup(ctx context.Context, limit int) (*Group, context.Context) {
	must(checkLimit("limit", limit))
	g := &Group{limit: ceiling(limit)}
	w := &g.list
	w.initGated(ctx, limit, w)
	if w.marker == 0 {
		w.marker = sched.NewMarker()
	}
	w.visit, w.drained.L = g.run, &w.mu
	w.taskCtx = context.WithValue(w.ctx, ownTask{g}, true)
	g.outside = w.gate.Outside(w.ctx)
	return g, g.outside
}

// Go adds a task. If the group is full, it waits until the task starts. It does not wait if ctx is the one that a task of
// this group was given, or is made from it, so tasks can add more without a deadlock.
//
// fn gets a context that has ctx's values, and ends when the group's does. If ctx ends before Go returns, fn may not run.
// The other tasks then go on, and Wait reports it. Once the group has failed, Go does nothing. It panics if fn is nil or
// Wait has returned.
func (g *Group) Go(ctx context.Context, fn func(context.Context) error) {
	must(cmp.Or(checkNotNil("fn", fn == nil), g.check()))
	task := groupTask{run: fn}
	if ctx != g.outside && ctx != g.list.taskCtx {
		task.from = ctx
	}
	if t := g.add(ctx, task); t != nil {
		g.list.gate.Block(func() { g.awaitStart(ctx, t) })
	}
}

func (g *Group) check() error {
	if g.outside == nil {
		return invalid("the Group was not made by NewGroup")
	}
	return nil
}

// add lists a task even if the group is full, so that it has its place in line. It then returns a ticket.
func (g *Group) add(ctx context.Context, task groupTask) *ticket {
	w := &g.list
	w.mu.Lock()
	defer w.mu.Unlock()
	if g.isOver {
		panic(invalid("Go was called after Wait had returned"))
	}
	if w.halted() || ctx.Err() != nil {
		g.skip(ctx)
		return nil
	}
	if w.running+w.items.Len() >= g.limit && !g.isCalledByTask(ctx) {
		task.ticket = &ticket{started: make(chan struct{})}
		g.producers.Add(1)
	}
	w.items.Push(task)
	w.spawn()
	return task.ticket
}

// isCalledByTask also finds a task that uses the context from NewGroup, as it would with errgroup. That means reading the
// stack, which is slow, so it is first done when the caller could be the last task that is not waiting.
func (g *Group) isCalledByTask(ctx context.Context) bool {
	if ctx != g.outside && ctx.Value(ownTask{g}) != nil {
		return true
	}
	if !g.hasStrayed && g.producers.Load()+1 < int64(g.limit) || !g.list.marker.IsOnStack() {
		return false
	}
	g.hasStrayed = true
	return true
}

// skip needs the lock. If ctx is alive, the group has halted, and has its own error.
func (g *Group) skip(ctx context.Context) {
	g.skipped = cmp.Or(g.skipped, sched.ContextError(ctx), sched.ContextError(g.list.parent))
}

func (g *Group) awaitStart(ctx context.Context, t *ticket) {
	defer g.producers.Add(-1)
	w := &g.list
	gaveUp := ctx.Done()
	if gaveUp == w.ctx.Done() {
		gaveUp = nil
	}
	select {
	case <-t.started:
	case <-w.ctx.Done():
	case <-gaveUp:
		w.mu.Lock()
		defer w.mu.Unlock()
		if !t.taken.Swap(true) {
			g.skip(ctx)
		}
	}
}

func (g *Group) run(ctx context.Context, task groupTask) (children []groupTask, _ error) {
	if t := task.ticket; t != nil {
		if t.taken.Swap(true) {
			return nil, nil
		}
		close(t.started)
	}
	if task.from != nil {
		ctx = sched.WithValuesOf(ctx, task.from, task.from.Value(ownTask{g}) == nil)
	}
	return nil, task.run(ctx)
}

// Wait blocks until every task has ended, those added meanwhile included, and returns the first error. Failing that, if a
// context ended before some task could start, it returns that context's error.
func (g *Group) Wait() error {
	if err := g.check(); err != nil {
		return err
	}
	w := &g.list
	w.mu.Lock()
	for !w.isDrained() {
		awaitLending(&w.drained, w.gate, w.isDrained)
	}
	g.isOver = true
	skipped, hasLeftovers := g.skipped, w.items.Len() > 0
	w.mu.Unlock()
	w.wait()
	return cmp.Or(w.outcome(hasLeftovers), skipped)
}
