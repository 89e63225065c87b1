package ration

import (
	"context"
	"sync"

	"github.com/ration/ration/internal/container"
)

// A worklist is a pool's source for work that grows as it runs.
type worklist[T any] struct {
	pool
	visit      func(context.Context, T) (children []T, _ error)
	taskCtx    context.Context
	depthFirst bool // the item that was added last goes first

	mu      sync.Mutex
	items   container.Ring[T]
	running int
	drained sync.Cond // broadcast when isDrained comes true; whoever waits for that sets its L
}

func (w *worklist[T]) pending() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.items.Len() > 0
}

// isDrained and add need the lock.
func (w *worklist[T]) isDrained() bool { return w.running == 0 && (w.items.Len() == 0 || w.halted()) }

func (w *worklist[T]) add(items []T) {
	for i := range items {
		if w.depthFirst {
			i = len(items) - 1 - i
		}
		w.items.Push(items[i])
	}
}

func (w *worklist[T]) drain() {
	hasTask := false
	defer func() {
		if hasTask { // it has panicked or called Goexit, so the pool has halted
			w.next(true, nil)
		}
	}()
	w.guard(func() {
		var item T
		var children []T
		var err error
		for {
			if item, hasTask = w.next(hasTask, children); !hasTask {
				return
			}
			if children, err = w.visit(w.taskCtx, item); err != nil {
				w.fail(err)
			}
		}
	}, w.failGoexit)
}

// next counts a worker's last task out, hands in its children, and takes another item.
func (w *worklist[T]) next(hadTask bool, children []T) (item T, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if hadTask {
		w.running--
	}
	w.add(children)
	if w.items.Len() == 0 || w.halted() {
		if w.running == 0 {
			w.drained.Broadcast()
		}
		return item, false
	}
	w.running++
	if w.items.Len() > 1 {
		w.spawn()
	}
	if w.depthFirst {
		return w.items.PopLast(), true
	}
	return w.items.Pop(), true
}
