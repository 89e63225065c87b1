package ration

import (
	"context"

	"github.com/ration/ration/internal/sched"
)

// A Group runs tasks that are not known beforehand, at most a limit at a time, in the order that they were added. Errors,
// panics and cancellation act as in [All]. A Group is safe for concurrent use, and must be made by [NewGroup].
type Group struct {
	list  worklist[func(context.Context) error]
	limit int

	// Guarded by the list's lock.
	producers  int // that are waiting in Go
	skipped    bool
	isWatching bool
	isOver     bool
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
	w.taskCtx, w.drained.L = context.WithValue(w.ctx, ownTask{g}, true), &w.mu
	w.visit = func(ctx context.Context, fn func(context.Context) error) ([]func(context.Context) error, error) {
		return nil, fn(ctx)
	}
	return g, w.gate.Outside(w.ctx)
}

// Go adds a task. It waits while the group is full, unless ctx is the one that a task of this group was given, or is made
// from it. Tasks can therefore add more without a deadlock.
//
// fn gets the group's context, and ctx only bounds the wait. If ctx ends first, fn does not run, and the group fails with
// the context's error. Once the group has failed, Go does nothing. It panics if fn is nil or Wait has returned.
func (g *Group) Go(ctx context.Context, fn func(context.Context) error) {
	must(checkNotNil("fn", fn == nil))
	w := &g.list
	w.mu.Lock()
	defer w.mu.Unlock()
	if g.isOver || g.limit == 0 {
		panic(invalid("Go was called after Wait had returned, or on a Group that NewGroup did not make"))
	}
	if (g.isFull() || ctx.Err() != nil) && ctx.Value(ownTask{g}) == nil {
		g.awaitRoom(ctx)
	}
	if w.halted() {
		g.skipped = true
		return
	}
	w.items.Push(fn)
	w.spawn()
}

func (g *Group) isFull() bool { return g.list.running+g.list.items.Len() >= g.limit }

func (g *Group) awaitRoom(ctx context.Context) {
	w := &g.list
	if !g.isWatching {
		g.isWatching = true
		context.AfterFunc(w.ctx, g.wake)
	}
	if done := ctx.Done(); done != nil && done != w.ctx.Done() && done != w.parent.Done() {
		defer context.AfterFunc(ctx, g.wake)()
	}
	g.producers++
	g.await(func() bool { return !g.isFull() || w.halted() || ctx.Err() != nil })
	g.producers--
	if ctx.Err() != nil && !w.halted() {
		w.fail(sched.ContextError(ctx))
	}
	if w.halted() { // Wait may be waiting for this producer alone
		w.drained.Broadcast()
	}
}

func (g *Group) await(ready func() bool) {
	for !ready() {
		awaitLending(&g.list.drained, g.list.gate, ready)
	}
}

func (g *Group) wake() {
	g.list.mu.Lock()
	defer g.list.mu.Unlock()
	g.list.drained.Broadcast()
}

// Wait blocks until every task has ended, those added meanwhile included, and returns the first error. If the context
// ended before some task could start, it returns the context's error.
func (g *Group) Wait() error {
	w := &g.list
	if g.limit == 0 {
		return invalid("the Group was not made by NewGroup")
	}
	w.mu.Lock()
	g.await(func() bool { return w.running+g.producers == 0 && (w.items.Len() == 0 || w.halted()) })
	g.isOver = true
	skipped := g.skipped || w.items.Len() > 0
	w.mu.Unlock()
	w.wait()
	return w.outcome(skipped)
}
