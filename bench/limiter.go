package main

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"golang.org/x/sync/semaphore"

	"github.com/ration/ration"
)

// A guard runs work while holding one of some slots.
type guard func(ctx context.Context, work func())

func limiterGuard(l *ration.Limiter) guard {
	return func(ctx context.Context, work func()) {
		permit, err := l.Acquire(ctx)
		check(err)
		work()
		permit.Release()
	}
}

func semaphoreGuard(slots int) guard {
	sem := semaphore.NewWeighted(int64(slots))
	return func(ctx context.Context, work func()) {
		check(sem.Acquire(ctx, 1))
		work()
		sem.Release(1)
	}
}

// keyedSemaphores is the usual way to have a total and a limit for each key.
type keyedSemaphores struct {
	total *semaphore.Weighted
	mu    sync.Mutex
	keys  map[string]*semaphore.Weighted
}

func (s *keyedSemaphores) acquireAndRelease(ctx context.Context, key string) {
	s.mu.Lock()
	own := s.keys[key]
	if own == nil {
		own = semaphore.NewWeighted(2)
		s.keys[key] = own
	}
	s.mu.Unlock()
	check(own.Acquire(ctx, 1))
	check(s.total.Acquire(ctx, 1))
	s.total.Release(1)
	own.Release(1)
}

const crowdCalls = 40_000

// A contextKind is how a crowd's calls get their contexts.
type contextKind string

const (
	sharedContext contextKind = "one context"
	contextEach   contextKind = "a context for each caller"
	deadlineEach  contextKind = "a deadline for each call"
)

// crowd has more callers than slots, and each holds its slot across a yield, so that every call waits.
func crowd(ctx context.Context, g guard, callers int, kind contextKind) func() {
	call := func(ctx context.Context) {
		if kind == deadlineEach {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Minute)
			defer cancel()
		}
		g(ctx, runtime.Gosched)
	}
	return func() {
		var wg sync.WaitGroup
		for range callers {
			wg.Go(func() {
				ctx := ctx
				if kind != sharedContext {
					var cancel context.CancelFunc
					ctx, cancel = context.WithCancel(ctx)
					defer cancel()
				}
				for range crowdCalls / callers {
					call(ctx)
				}
			})
		}
		wg.Wait()
	}
}

// calls is how many times repeat calls its function.
const calls = 1000

func repeat(call func()) func() {
	return func() {
		for range calls {
			call()
		}
	}
}

func answer(context.Context) (int, error) { return 42, nil }
func plainAnswer() (int, error)           { return 42, nil }

func limiterSuite(ctx context.Context) {
	waiting := func(callers int, kind contextKind, target float64) row {
		return row{fmt.Sprintf("Every call waits: %d callers on 4 slots, %s", callers, kind), "x/sync semaphore", target, crowdCalls,
			crowd(ctx, limiterGuard(ration.NewLimiter(4)), callers, kind), crowd(ctx, semaphoreGuard(4), callers, kind)}
	}
	free, forDo, sem := ration.NewLimiter(4), ration.NewLimiter(4), semaphore.NewWeighted(4)
	keyed := ration.NewLimiter(4, ration.KeyLimit(2))
	semaphores := &keyedSemaphores{total: semaphore.NewWeighted(4), keys: map[string]*semaphore.Weighted{}}
	keys, turn := []string{"a.example:443", "b.example:443", "c.example:443", "d.example:443", "e.example:443"}, 0
	nextKey := func() string { turn++; return keys[turn%len(keys)] }
	executor := failsafe.With[int](bulkhead.New[int](4)).WithContext(ctx)
	compare(
		waiting(40, sharedContext, 1.2),
		waiting(1000, sharedContext, 1.2),
		waiting(40, contextEach, 1.2),
		waiting(1000, contextEach, 1.2),
		waiting(1000, deadlineEach, 0),
		row{"Acquire and Release, 5 keys in turn", "a map of semaphores and a total", 1, calls,
			repeat(func() { permit, err := keyed.Key(nextKey()).Acquire(ctx); check(err); permit.Release() }),
			repeat(func() { semaphores.acquireAndRelease(ctx, nextKey()) })},
		row{"Acquire and Release, slots free", "x/sync semaphore", 1.5, calls,
			repeat(func() { permit, err := free.Acquire(ctx); check(err); permit.Release() }),
			repeat(func() { check(sem.Acquire(ctx, 1)); sem.Release(1) })},
		row{"Do, slots free", "failsafe-go bulkhead", 0, calls,
			repeat(func() { get(ration.Do(ctx, forDo, answer)) }), repeat(func() { get(executor.Get(plainAnswer)) })},
		submitRow(ctx, 10, 0),
		submitRow(ctx, 10_000, 1.4),
		submitRow(ctx, 300_000, 0),
	)
}

func mixedPriority(i int) int { return i * 7919 % 10 }

func submitRow(ctx context.Context, tasks int, target float64) row {
	q := ration.NewPriorityQueue[int](ration.NewLimiter(8))
	pool := pond.NewResultPool[int](8, pond.WithContext(ctx))
	futures, results := make([]*ration.Future[int], tasks), make([]pond.ResultTask[int], tasks)
	return row{fmt.Sprintf("Submit and Wait, %d tasks, mixed priorities", tasks), "pond result pool", target, tasks,
		func() {
			for i := range futures {
				futures[i] = get(q.Submit(ctx, ration.Task[int]{Run: answer, Priority: mixedPriority(i)}))
			}
			for _, f := range futures {
				get(f.Wait(ctx))
			}
			clear(futures)
		},
		func() {
			for i := range results {
				results[i] = pool.SubmitErr(plainAnswer)
			}
			for _, r := range results {
				get(r.Wait())
			}
			clear(results)
		}}
}
