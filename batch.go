package ration

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration/ration/internal/container"
	"github.com/ration/ration/internal/sched"
)

// BatchOptions configures [Batch]. The zero value is ready.
type BatchOptions[K comparable] struct {
	MaxSize int            // distinct keys in one call; 0: 100; or Unlimited
	Wait    time.Duration  // from the batch's first key; 0: 5ms
	Group   func(K) string // keys of different groups never share a batch; nil: one group
	Limiter *Limiter       // each call takes a slot; nil: no limit
	Retry   *RetryPolicy   // nil: one attempt
}

// Batch returns a lookup function that gathers concurrent lookups into one call of fn. Lookups of the same key in
// one batch share a result, and nothing is cached. A key that fn's reply lacks gets [ErrMissingKey]; fn's error or
// panic reaches every caller. Batch panics if fn is nil or opts is invalid.
//
// A batch leaves when it is full or has waited. While it then waits for a slot it keeps filling, at the highest
// priority among its callers. A caller whose context ends leaves at once and fails nobody else. The context given
// to fn carries no caller's values or deadline, and is cancelled when all have left.
//
// A batch may run in the slot of a task that is waiting for it. If that task's lookup then leaves, it returns as
// soon as the task has a slot again. If fn uses a limiter whose slots its callers hold, make that opts.Limiter.
func Batch[K comparable, V any](fn func(context.Context, []K) (map[K]V, error), opts BatchOptions[K]) func(context.Context, K) (V, error) {
	opts.MaxSize, opts.Wait = cmp.Or(opts.MaxSize, 100), cmp.Or(opts.Wait, 5*time.Millisecond)
	must(cmp.Or(checkNotNil("fn", fn == nil), checkLimit("MaxSize", opts.MaxSize), checkDuration("Wait", opts.Wait), opts.Retry.checkWith(opts.Limiter)))
	opts.Retry = opts.Retry.clone()
	limiter := opts.Limiter
	if limiter == nil {
		limiter = newStandIn()
	}
	b := &batcher[K, V]{fn: fn, opts: opts, queue: &NewPriorityQueue[map[K]V](limiter).queue}
	return b.lookup
}

// A batcher runs each batch as a queued task, which is parked until it is full or has waited.
type batcher[K comparable, V any] struct {
	fn    func(context.Context, []K) (map[K]V, error)
	opts  BatchOptions[K]
	queue *queue

	mu      sync.Mutex // taken before the scheduler's lock, never after
	filling container.Map[string, *batch[K, V]]
}

type batch[K comparable, V any] struct {
	group        string
	task         *task[map[K]V]
	cancel       context.CancelFunc
	firstRequest sched.Request

	// Guarded by the batcher's lock.
	wanted     []wantedKey[K]
	index      map[K]int   // into wanted
	priorities map[int]int // callers at each priority
	priority   int

	panicked atomic.Pointer[PanicError] // read once the task has finished
}

type wantedKey[K comparable] struct {
	key     K
	callers int
	only    context.Context // the caller's, if there has been just one; it ends a moment before that caller leaves
}

func (b *batcher[K, V]) lookup(ctx context.Context, key K) (value V, err error) {
	if err := sched.ContextError(ctx); err != nil {
		return value, err
	}
	if b.opts.Limiter != nil {
		if err := b.queue.core.scheduler.CheckDeadline(ctx, b.queue.target); err != nil {
			return value, err
		}
	}
	group, priority := "", sched.Priority(ctx)
	if b.opts.Group != nil {
		group = b.opts.Group(key)
	}
	joined, full := b.join(ctx, group, key, priority)
	defer joined.task.lend(ctx).End()
	if full {
		joined.task.unpark(joined.firstRequest)
	}
	if done := joined.task.whenFinished(); done != nil {
		if err := receive(ctx, done); err != nil {
			b.leave(joined, key, priority)
			return value, err
		}
	}

	if panicked := joined.panicked.Load(); panicked != nil {
		panicked.raise()
	}
	values, err := joined.task.outcome()
	if err != nil {
		return value, err
	}
	value, found := values[key]
	if !found {
		return value, cmp.Or(sched.ContextError(ctx), ErrMissingKey)
	}
	return value, nil
}

func (b *batcher[K, V]) join(ctx context.Context, group string, key K, priority int) (joined *batch[K, V], full bool) {
	b.mu.Lock()
	defer b.mu.Unlock() // a key of interface type may panic when it is hashed
	joined = b.filling.Get(group)
	fresh := joined == nil
	if fresh {
		room := min(ceiling(b.opts.MaxSize), 100)
		joined = &batch[K, V]{group: group, wanted: make([]wantedKey[K], 0, room), index: make(map[K]int, room), priorities: map[int]int{}, priority: priority}
	}
	if i, found := joined.index[key]; found {
		joined.wanted[i].callers++
		joined.wanted[i].only = nil
	} else {
		joined.index[key] = len(joined.wanted)
		joined.wanted = append(joined.wanted, wantedKey[K]{key, 1, ctx})
	}
	joined.priorities[priority]++
	if fresh {
		b.schedule(joined)
	}
	b.setPriority(joined, max(joined.priority, priority))
	full = len(joined.wanted) == b.opts.MaxSize
	if full {
		b.seal(joined)
	}
	return joined, full
}

func (b *batcher[K, V]) schedule(fresh *batch[K, V]) {
	ctx, cancel := context.WithCancel(context.Background())
	end := func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.seal(fresh) // it may have been refused before it ever ran
		cancel()
	}
	t := &newFuture(ctx, b.queue, &Task[map[K]V]{
		Run:       func(ctx context.Context) (map[K]V, error) { return b.call(ctx, fresh) },
		Retry:     b.opts.Retry,
		OnSuccess: func(map[K]V) { end() },
		OnError:   func(error) { end() },
	}, b.queue.target).task
	t.hooks().call.passesPushback = b.opts.Limiter == nil
	fresh.task, fresh.cancel, fresh.firstRequest = t, cancel, *t.hooks().call.nextRequest()
	b.queue.unfinished.Add(1)
	t.unparkAfter(b.opts.Wait, func(r *sched.Request) { b.queue.tasks.Park(ctx, t, r, fresh.priority) })
	b.filling.Set(fresh.group, fresh)
}

// seal lets no more keys join a batch.
func (b *batcher[K, V]) seal(closing *batch[K, V]) {
	if b.filling.Get(closing.group) == closing {
		b.filling.Delete(closing.group)
	}
}

func (b *batcher[K, V]) leave(left *batch[K, V], key K, priority int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i, found := left.index[key]; found { // NaN is never found
		left.wanted[i].callers--
	}
	left.priorities[priority]--
	if left.priorities[priority] > 0 {
		return
	}
	delete(left.priorities, priority)
	if len(left.priorities) == 0 {
		b.seal(left)
		left.cancel()
	} else if priority == left.priority {
		b.setPriority(left, slices.Max(slices.Collect(maps.Keys(left.priorities))))
	}
}

func (b *batcher[K, V]) setPriority(of *batch[K, V], priority int) {
	if priority != of.priority {
		of.priority = priority
		b.queue.tasks.SetPriority(of.task, priority, true)
	}
}

// call gives each attempt its own slice, without the keys whose callers have left.
func (b *batcher[K, V]) call(ctx context.Context, leaving *batch[K, V]) (_ map[K]V, err error) {
	b.mu.Lock()
	b.seal(leaving)
	keys := make([]K, 0, len(leaving.wanted))
	for _, w := range leaving.wanted {
		if w.callers > 0 && (w.only == nil || w.only.Err() == nil) {
			keys = append(keys, w.key)
		}
	}
	b.mu.Unlock()
	if len(keys) == 0 {
		return nil, nil
	}
	defer func() {
		if recovered := recover(); recovered != nil {
			panicked := capturePanic(recovered)
			leaving.panicked.Store(panicked)
			err = Permanent(panicked)
			if ctx.Err() == context.Canceled {
				slog.Error("ration: a batch panicked after all its callers had left", "error", err)
			}
		}
	}()
	return b.fn(ctx, keys)
}
