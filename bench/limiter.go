package main

import (
	"context"
	"fmt"
	"runtime"
	"sync"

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

func channelGuard(slots int) guard {
	tokens := make(chan struct{}, slots)
	return func(ctx context.Context, work func()) {
		select {
		case tokens <- struct{}{}:
		case <-ctx.Done():
			panic(ctx.Err())
		}
		work()
		<-tokens
	}
}

// stacked is the usual way to have a total and a limit per key.
func stacked(outer, inner guard) guard {
	return func(ctx context.Context, work func()) { outer(ctx, func() { inner(ctx, work) }) }
}

const callers, callsEach = 64, 3000

func crowd(ctx context.Context, g guard, work func(), ownContexts bool) func() {
	return func() {
		var wg sync.WaitGroup
		for range callers {
			wg.Go(func() {
				ctx := ctx
				if ownContexts {
					var cancel context.CancelFunc
					ctx, cancel = context.WithCancel(ctx)
					defer cancel()
				}
				for range callsEach {
					g(ctx, work)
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

func nothing()                            {}
func answer(context.Context) (int, error) { return 42, nil }
func plainAnswer() (int, error)           { return 42, nil }

func limiterSuite(ctx context.Context) {
	contended := func(work string, slots int, inside func(), own bool, peer string, theirs guard, target float64) row {
		return row{work, peer, target, callers * callsEach,
			crowd(ctx, limiterGuard(ration.NewLimiter(slots)), inside, own), crowd(ctx, theirs, inside, own)}
	}
	free, forDo, sem := ration.NewLimiter(4), ration.NewLimiter(4), semaphore.NewWeighted(4)
	keyed := limiterGuard(ration.NewLimiter(4, ration.KeyLimit(2)).Key("host"))
	twoSemaphores := stacked(semaphoreGuard(2), semaphoreGuard(4))
	executor := failsafe.With[int](bulkhead.New[int](4)).WithContext(ctx)
	compare(
		row{"Acquire and Release, slots free", "x/sync semaphore", 1.7, calls,
			repeat(func() { permit, err := free.Acquire(ctx); check(err); permit.Release() }),
			repeat(func() { check(sem.Acquire(ctx, 1)); sem.Release(1) })},
		row{"Acquire and Release on a key", "two semaphores", 0, calls,
			repeat(func() { keyed(ctx, nothing) }), repeat(func() { twoSemaphores(ctx, nothing) })},
		contended("64 callers on 4 slots", 4, nothing, false, "x/sync semaphore", semaphoreGuard(4), 2),
		contended("64 callers on 4 slots, yielding inside", 4, runtime.Gosched, false, "x/sync semaphore", semaphoreGuard(4), 0),
		contended("64 callers on 1 slot", 1, nothing, false, "a channel", channelGuard(1), 1/1.2),
		contended("64 callers on 1 slot, a context each", 1, nothing, true, "a channel", channelGuard(1), 0),
		contended("64 callers on 1 slot, a context each", 1, nothing, true, "x/sync semaphore", semaphoreGuard(1), 0),
		row{"Do, slots free", "failsafe-go bulkhead", 3, calls,
			repeat(func() { get(ration.Do(ctx, forDo, answer)) }), repeat(func() { get(executor.Get(plainAnswer)) })},
		submitRow(ctx, 10, 0),
		submitRow(ctx, 10_000, 2),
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
