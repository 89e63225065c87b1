package ration

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"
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
func Batch[K comparable, V any](fn func(context.Context, []K) (map[K]V, error), opts BatchOptions[K]) func(context.Context, K) (V, error) {
	opts.MaxSize, opts.Wait = cmp.Or(opts.MaxSize, 100), cmp.Or(opts.Wait, 5*time.Millisecond)
	must(cmp.Or(checkNotNil("fn", fn == nil), checkLimit("MaxSize", opts.MaxSize), checkDuration("Wait", opts.Wait), opts.Retry.check()))
	opts.Retry = opts.Retry.clone()
	if opts.Limiter == nil {
		opts.Limiter = NewLimiter(Unlimited, func(s *scheduler) { s.deaf = true })
	}
	b := &batcher[K, V]{fn: fn, opts: opts, queue: NewPriorityQueue[map[K]V](opts.Limiter)}
	b.queue.state.detached = true
	return b.lookup
}

// A batcher runs each batch as a queued task, which starts out backing off for Wait.
type batcher[K comparable, V any] struct {
	fn    func(context.Context, []K) (map[K]V, error)
	opts  BatchOptions[K]
	queue *PriorityQueue[map[K]V]

	mu      busyMutex // taken before the scheduler's lock, never after
	filling table[string, *batch[K, V]]
}

type batch[K comparable, V any] struct {
	group  string
	future *Future[map[K]V]
	cancel context.CancelFunc

	// Guarded by the batcher's lock.
	wanted         []wantedKey[K]
	index          map[K]int   // into wanted
	priorities     map[int]int // callers at each priority
	priority       int
	lastDone, wake <-chan struct{}
	wakers         []context.CancelFunc

	// Read once settled.
	values   map[K]V
	err      error
	panicked *PanicError
	settled  atomic.Bool
}

type wantedKey[K comparable] struct {
	key     K
	callers int
	only    context.Context // the caller's, if there has been just one; it ends a moment before that caller leaves
}

func (b *batcher[K, V]) lookup(ctx context.Context, key K) (value V, err error) {
	if err := contextError(ctx); err != nil {
		return value, err
	}
	group, priority := "", priorityOf(ctx)
	if b.opts.Group != nil {
		group = b.opts.Group(key)
	}
	joined, wake, full := b.join(ctx, group, key, priority)
	if full {
		joined.future.rejoin(0)
	}
	if wake != nil && b.queue.state.s.holdIn(ctx) == nil {
		<-wake
	} else {
		_, _ = joined.future.Wait(ctx) // lends the caller's slot, if it has one
	}
	if !joined.settled.Load() {
		b.leave(joined, key, priority)
		return value, contextError(ctx)
	}
	if joined.panicked != nil {
		joined.panicked.raise()
	}
	if joined.err != nil {
		return value, joined.err
	}
	value, found := joined.values[key]
	if !found {
		return value, cmp.Or(contextError(ctx), ErrMissingKey)
	}
	return value, nil
}

func (b *batcher[K, V]) join(ctx context.Context, group string, key K, priority int) (joined *batch[K, V], wake <-chan struct{}, full bool) {
	b.mu.Lock()
	defer b.mu.Unlock() // a key of interface type may panic when it is hashed
	joined = b.filling.entries[group]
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
	joined.setPriority(max(joined.priority, priority))
	if full = len(joined.wanted) == b.opts.MaxSize; full {
		b.seal(joined)
	}
	return joined, joined.wakeFor(ctx), full
}

// wakeFor returns a channel that is closed when the batch is settled or ctx ends, or nil. Only callers that arrive
// in a row with one context get it, as from a fan-out: they share its cost, and then each saves a select.
func (b *batch[K, V]) wakeFor(ctx context.Context) <-chan struct{} {
	if done := ctx.Done(); done != b.lastDone {
		b.lastDone, b.wake = done, nil
	} else if b.wake == nil {
		either, stop := context.WithCancel(ctx)
		b.wake, b.wakers = either.Done(), append(b.wakers, stop)
	}
	return b.wake
}

func (b *batcher[K, V]) schedule(fresh *batch[K, V]) {
	ctx, cancel := context.WithCancel(context.Background())
	fresh.cancel = cancel
	fresh.future = b.queue.submitAfter(ctx, b.opts.Wait, Task[map[K]V]{
		Run:       func(ctx context.Context) (map[K]V, error) { return b.call(ctx, fresh) },
		Priority:  fresh.priority,
		Retry:     b.opts.Retry,
		OnSuccess: func(values map[K]V) { b.settle(fresh, values, nil) },
		OnError:   func(err error) { b.settle(fresh, nil, err) },
	})
	b.filling.set(fresh.group, fresh)
}

func (b *batcher[K, V]) settle(ended *batch[K, V], values map[K]V, err error) {
	b.mu.Lock()
	b.seal(ended) // it may have been refused before it ever ran
	b.mu.Unlock()
	ended.values, ended.err = values, err
	ended.settled.Store(true)
	ended.cancel()
	for _, wake := range ended.wakers {
		wake()
	}
}

func (b *batcher[K, V]) seal(closing *batch[K, V]) {
	if b.filling.entries[closing.group] == closing {
		b.filling.delete(closing.group)
	}
}

func (b *batcher[K, V]) leave(left *batch[K, V], key K, priority int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i, found := left.index[key]; found { // NaN is never found
		left.wanted[i].callers--
	}
	if left.priorities[priority]--; left.priorities[priority] > 0 {
		return
	}
	if delete(left.priorities, priority); len(left.priorities) == 0 {
		b.seal(left)
		left.cancel()
	} else if priority == left.priority {
		left.setPriority(slices.Max(slices.Collect(maps.Keys(left.priorities))))
	}
}

func (b *batch[K, V]) setPriority(priority int) {
	if priority != b.priority {
		b.priority = priority
		b.future.reprioritise(priority, true)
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
			leaving.panicked = capturePanic(recovered)
			err = Permanent(leaving.panicked)
			if ctx.Err() == context.Canceled {
				slog.Error("ration: a batch panicked after all its callers had left", "error", err)
			}
		}
	}()
	return b.fn(ctx, keys)
}
