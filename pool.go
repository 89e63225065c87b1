package ration

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/ration/ration/internal/sched"
)

// Func is a task. It should return soon after its context ends.
type Func[T any] = func(context.Context) (T, error)

// Unlimited stands for no bound wherever a limit, a rate or a number of attempts is asked for.
const Unlimited = -1

// A source is where a pool's workers get their tasks.
type source interface {
	// drain runs tasks on the calling worker until none is ready or the pool has halted. Before a task that
	// leaves another one ready, it calls spawn. It runs them under guard.
	drain()
	// pending reports whether a task is ready that no worker has taken.
	pending() bool
}

// A pool is the worker pool: it runs one call's tasks under that call's limit.
//
// A worker holds its permit across tasks, and at most one spare worker is on its way at a time. Quick tasks are
// therefore shared by about one worker per core, while tasks that block bring the pool up to the limit.
type pool struct {
	parent context.Context // the caller's
	ctx    context.Context // the tasks'
	cancel context.CancelCauseFunc
	source source
	marker sched.Marker // lets the tasks borrow the caller's slots
	gate   *sched.Gate  // nil unless the caller has work of its own to do meanwhile
	worker func()       // work, bound once, so that a go statement allocates nothing

	covered atomic.Bool // spawning is pointless: a spare is on its way, or no permit is left
	failed  atomic.Bool
	permits semaphore.Weighted
	workers sync.WaitGroup

	outcomeMu sync.Mutex
	err       error
	panicked  *PanicError
}

// init is for a caller that blocks until the tasks are done.
func (p *pool) init(ctx context.Context, limit int, s source) {
	p.marker = sched.Inherit(ctx)
	p.setUp(ctx, limit, s)
}

// initGated is for a caller that goes on running. It lends its slots only while it is inside p.gate.Block.
func (p *pool) initGated(ctx context.Context, limit int, s source) {
	ctx, p.gate = sched.NewGate(ctx)
	p.marker = p.gate.Marker()
	p.setUp(ctx, limit, s)
}

func (p *pool) setUp(ctx context.Context, limit int, s source) {
	p.parent, p.source, p.worker = ctx, s, p.work
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	p.permits = *semaphore.NewWeighted(int64(ceiling(limit)))
}

// halted reports whether no more tasks may start. It asks the parent, which ends a moment before p.ctx does.
func (p *pool) halted() bool {
	return p.failed.Load() || p.parent.Err() != nil
}

// spawn makes sure that a ready task gets a worker if the limit allows one.
func (p *pool) spawn() {
	if !p.covered.Load() {
		p.startSpare()
	}
}

func (p *pool) startSpare() {
	if p.covered.CompareAndSwap(false, true) && p.permits.TryAcquire(1) {
		p.workers.Add(1)
		go p.worker()
	}
}

func (p *pool) work() {
	defer p.exit()
	p.covered.Store(false)
	p.source.drain()
}

// exit looks for work again after giving up its permit, because a spawn may have failed for want of it.
func (p *pool) exit() {
	p.permits.Release(1)
	if p.covered.Load() {
		p.covered.Store(false)
	}
	if !p.halted() && p.source.pending() {
		p.spawn()
	}
	p.workers.Done()
}

func (p *pool) failPanicking(panicked *PanicError) {
	p.fail(panicked)
	p.outcomeMu.Lock()
	defer p.outcomeMu.Unlock()
	if p.panicked == nil {
		p.panicked = panicked
	}
}

// guard calls tasks, and then exited if a task called runtime.Goexit. A panic halts the pool.
func (p *pool) guard(tasks, exited func()) {
	returned := false
	defer func() {
		if recovered := recover(); recovered != nil {
			p.failPanicking(capturePanic(recovered))
		} else if !returned {
			exited()
		}
	}()
	p.marker.Run(tasks)
	returned = true
}

func (p *pool) failGoexit() { p.fail(ErrGoexit) }

// fail halts the pool. The first error wins.
func (p *pool) fail(err error) {
	p.failed.Store(true)
	p.outcomeMu.Lock()
	defer p.outcomeMu.Unlock()
	if p.err == nil {
		p.err = withCause(p.parent, err)
		p.cancel(err)
	}
}

// join blocks until every worker has gone.
func (p *pool) join() {
	p.gate.Block(p.workers.Wait)
	p.gate.End()
	p.cancel(nil)
}

// wait is join, and raises a task's panic again.
func (p *pool) wait() {
	p.join()
	if p.panicked != nil {
		p.panicked.raise()
	}
}

// outcome is a fail-fast call's error, once wait has returned.
func (p *pool) outcome(skipped bool) error {
	if p.err == nil && skipped {
		return sched.ContextError(p.parent)
	}
	return p.err
}

// awaitLending is cond.Wait for a goroutine that may have slots to lend. It may also return for no reason. The lock is let
// go of around the gate, because getting the slots back may mean waiting for a task.
func awaitLending(cond *sync.Cond, gate *sched.Gate, ready func() bool) {
	if gate == nil {
		cond.Wait()
		return
	}
	cond.L.Unlock()
	defer cond.L.Lock()
	gate.Block(func() {
		cond.L.Lock()
		defer cond.L.Unlock()
		if !ready() {
			cond.Wait()
		}
	})
}
