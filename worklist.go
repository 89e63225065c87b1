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
	drained sync.Cond // broadcast when a task ends or starts, and leaves no items
}

func (w *worklist[T]) pending() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.items.Len() > 0
}

// add needs the lock.
func (w *worklist[T]) add(items []T) {
	for i := range items {
		if w.depthFirst {
			i = len(items) - 1 - i
		}
		w.items.Push(items[i])
	}
}

func (w *worklist[T]) drain() {
	ended := 0 // 1 while this worker has a task that is counted as running
	defer func() {
		if ended > 0 { // by a panic or Goexit
			w.exchange(nil, ended)
		}
	}()
	w.guard(func() {
		var children []T
		for {
			item, ok := w.exchange(children, ended)
			if !ok {
				ended = 0
				return
			}
			ended = 1
			var err error
			if children, err = w.visit(w.taskCtx, item); err != nil {
				w.fail(err)
			}
		}
	}, w.failGoexit)
}

// exchange counts a task out, hands in its children, and takes the next item.
func (w *worklist[T]) exchange(children []T, ended int) (item T, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running -= ended
	w.add(children)
	ok = w.items.Len() > 0 && !w.halted()
	if ok && w.depthFirst {
		item = w.items.PopLast()
	} else if ok {
		item = w.items.Pop()
	}
	if ok {
		w.running++
	}
	if ok && w.items.Len() > 0 {
		w.spawn()
	} else {
		w.drained.Broadcast()
	}
	return item, ok
}
