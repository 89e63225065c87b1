package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/graph-gophers/dataloader/v7"

	"github.com/ration/ration"
)

type lookup = func(context.Context, int) (int, error)

func callsSuite(ctx context.Context) {
	retry := repeat(func() { get(ration.Retry(ctx, answer, ration.RetryPolicy{})) })
	wrapped := ration.Wrap(noop, ration.NewLimiter(4), &ration.RetryPolicy{})
	executor := failsafe.With(retrypolicy.NewWithDefaults[int](), bulkhead.New[int](4)).WithContext(ctx)
	compare(
		row{"Retry, first attempt succeeds", "cenkalti/backoff", 0, calls, retry,
			repeat(func() { get(backoff.Retry(ctx, plainAnswer, backoff.WithMaxTries(6))) })},
		row{"Wrap with limiter and policy", "failsafe-go retry and bulkhead", 0, calls,
			repeat(func() { get(wrapped(ctx, 1)) }), repeat(func() { get(executor.Get(plainAnswer)) })},
		batchRow(ctx, 100),
	)
	if selected("Batch latency") {
		ours := ration.Batch(backend(20*time.Millisecond), ration.BatchOptions[int]{Wait: 2 * time.Millisecond, Limiter: ration.NewLimiter(4)})
		theirs := loader(backend(20*time.Millisecond), semaphoreGuard(4), 100, 2*time.Millisecond)
		p99 := steadyP99(ctx, ours)
		fmt.Printf("\nBatch at 1,000 lookups a second, 20 ms backend, 4 slots, Wait 2 ms: p99 %v (under 50ms %s); dataloader %v.\n",
			p99, metOrMissed(p99 < 50*time.Millisecond), steadyP99(ctx, theirs))
	}
	if selected("Sequence") {
		run := ration.Sequence(noop, ration.SequenceOptions[int, int]{Wait: ration.Fixed(0)})
		fmt.Println()
		for _, size := range []int{1000, 1_000_000} {
			in := make([]int, size)
			fmt.Printf("Sequence with no wait, %d inputs: %.0f ns each.\n", size, timeEach(size, func() { get(run(ctx, in)) }))
		}
	}
}

func backend(latency time.Duration) func(context.Context, []int) (map[int]int, error) {
	return func(_ context.Context, keys []int) (map[int]int, error) {
		time.Sleep(latency)
		values := make(map[int]int, len(keys))
		for _, key := range keys {
			values[key] = key
		}
		return values, nil
	}
}

func loader(fetch func(context.Context, []int) (map[int]int, error), limit guard, size int, wait time.Duration) lookup {
	l := dataloader.NewBatchedLoader(func(ctx context.Context, keys []int) []*dataloader.Result[int] {
		var values map[int]int
		limit(ctx, func() { values = get(fetch(ctx, keys)) })
		results := make([]*dataloader.Result[int], len(keys))
		for i, key := range keys {
			results[i] = &dataloader.Result[int]{Data: values[key]}
		}
		return results
	}, dataloader.WithCache[int, int](&dataloader.NoCache[int, int]{}), dataloader.WithBatchCapacity[int, int](size), dataloader.WithWait[int, int](wait))
	return func(ctx context.Context, key int) (int, error) { return l.Load(ctx, key)() }
}

// batchRow has as many callers as a batch has keys, so that every batch fills and no wait is timed.
func batchRow(ctx context.Context, size int) row {
	const lookupsEach = 100
	job := func(find lookup) func() {
		return func() {
			var wg sync.WaitGroup
			for key := range size {
				wg.Go(func() {
					for range lookupsEach {
						get(find(ctx, key))
					}
				})
			}
			wg.Wait()
		}
	}
	unguarded := func(_ context.Context, work func()) { work() }
	return row{fmt.Sprintf("Batch, per lookup, %d to a batch", size), "dataloader, no cache", 0, size * lookupsEach,
		job(ration.Batch(backend(0), ration.BatchOptions[int]{MaxSize: size, Wait: time.Second})), job(loader(backend(0), unguarded, size, time.Second))}
}

func steadyP99(ctx context.Context, find lookup) time.Duration {
	var next atomic.Int64
	return arrive(1000, 3*time.Second, func() bool {
		get(find(ctx, int(next.Add(1))))
		return true
	}).quantile(0.99)
}
