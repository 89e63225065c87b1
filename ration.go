package ration

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// Func is a task. It should return soon after its context ends.
type Func[T any] = func(context.Context) (T, error)

// Unlimited stands for no bound wherever a limit, a rate or a number of attempts is asked for.
const Unlimited = -1

// A source is where a crew's workers get their tasks.
type source interface {
	// drain runs tasks on the calling worker until none is ready or the crew has halted. Before a task that
	// leaves another one ready, it calls hire. It runs them under guard.
	drain()
	// pending reports whether a task is ready that no worker has taken.
	pending() bool
}

// A crew is the fan-out engine: it runs one call's tasks under that call's limit.
//
// A worker holds its permit across tasks, and at most one spare worker is on its way at a time. Quick tasks are
// therefore shared by about one worker per core, while tasks that block bring the crew up to the limit.
type crew struct {
	parent context.Context // the caller's
	ctx    context.Context // the tasks'
	cancel context.CancelCauseFunc
	source source
	worker func() // work, bound once, so that a go statement allocates nothing

	covered atomic.Bool // hiring is pointless: a spare is on its way, or no permit is left
	failed  atomic.Bool
	permits semaphore.Weighted
	workers sync.WaitGroup

	outcomeMu sync.Mutex
	err       error
	panicked  *PanicError
}

func (c *crew) init(ctx context.Context, limit int, s source) {
	c.parent, c.source, c.worker = ctx, s, c.work
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.permits = *semaphore.NewWeighted(int64(ceiling(limit)))
}

// halted reports whether no more tasks may start. It asks the parent, which ends a moment before c.ctx does.
func (c *crew) halted() bool {
	return c.failed.Load() || c.parent.Err() != nil
}

// hire makes sure that a ready task gets a worker if the limit allows one.
func (c *crew) hire() {
	if !c.covered.Load() {
		c.startSpare()
	}
}

func (c *crew) startSpare() {
	if c.covered.CompareAndSwap(false, true) && c.permits.TryAcquire(1) {
		c.workers.Add(1)
		go c.worker()
	}
}

func (c *crew) work() {
	defer c.retire()
	c.covered.Store(false)
	c.source.drain()
}

// retire looks for work again after giving up its permit, because a hire may have failed for want of it.
func (c *crew) retire() {
	c.permits.Release(1)
	if c.covered.Load() {
		c.covered.Store(false)
	}
	if !c.halted() && c.source.pending() {
		c.hire()
	}
	c.workers.Done()
}

func (c *crew) failPanicking(p *PanicError) {
	c.fail(p)
	c.outcomeMu.Lock()
	defer c.outcomeMu.Unlock()
	if c.panicked == nil {
		c.panicked = p
	}
}

// guard calls tasks, and then exited if a task called runtime.Goexit. A panic halts the crew.
func (c *crew) guard(tasks, exited func()) {
	returned := false
	defer func() {
		if recovered := recover(); recovered != nil {
			c.failPanicking(capturePanic(recovered))
		} else if !returned {
			exited()
		}
	}()
	tasks()
	returned = true
}

func (c *crew) failGoexit() { c.fail(ErrGoexit) }

// fail halts the crew. The first error wins.
func (c *crew) fail(err error) {
	c.failed.Store(true)
	c.outcomeMu.Lock()
	defer c.outcomeMu.Unlock()
	if c.err == nil {
		c.err = withCause(c.parent, err)
		c.cancel(err)
	}
}

// wait blocks until every worker has gone, and raises a task's panic again.
func (c *crew) wait() {
	c.workers.Wait()
	c.cancel(nil)
	if c.panicked != nil {
		c.panicked.raise()
	}
}

// outcome is a fail-fast call's error, once wait has returned.
func (c *crew) outcome(skipped bool) error {
	if c.err == nil && skipped {
		return contextError(c.parent)
	}
	return c.err
}
