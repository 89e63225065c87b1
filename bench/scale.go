package main

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/ration/ration"
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties sync.Pool
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func nsEach(n int, job func()) int {
	start := time.Now()
	job()
	return int(time.Since(start)) / n
}

func scaleSuite(ctx context.Context) {
	fmt.Println("\n| Waiters | Keys | Full keys | Submit ns | SetPriority ns | Cancel ns | Run ns | Bytes each | KB left |")
	fmt.Println("|--:|--:|--:|--:|--:|--:|--:|--:|--:|")
	for _, b := range []backlog{
		{10_000, 0, 0}, {100_000, 0, 0}, {1_000_000, 0, 0},
		{100_000, 100_000, 0}, {1_000_000, 100_000, 0}, {1_000_000, 100_000, 99_000},
	} {
		b.measure(ctx)
	}

	const keys = 1_000_000
	l := ration.NewLimiter(8, ration.KeyRate(1, 100*time.Millisecond))
	before := liveHeap()
	cost := nsEach(keys, func() {
		for i := range keys {
			get(ration.Do(ctx, l.Key(strconv.Itoa(i)), answer))
		}
	})
	time.Sleep(100 * time.Millisecond)
	l.Stats()
	fmt.Printf("\n%d one-off keys under a KeyRate: %d ns each, %d KB left.\n", keys, cost, max(liveHeap()-before, 0)/1000)
	runtime.KeepAlive(l)
}

// A backlog is tasks spread over keys, of which the first few are full throughout.
type backlog struct{ waiters, keys, fullKeys int }

func (b backlog) measure(ctx context.Context) {
	names := make([]string, max(b.keys, 1))
	for i := range b.keys {
		names[i] = strconv.Itoa(i)
	}
	futures := make([]*ration.Future[int], b.waiters)
	permits := make([]ration.Permit, b.fullKeys)
	l := ration.NewLimiter(b.fullKeys+8, ration.KeyLimit(1))
	q := ration.NewPriorityQueue[int](l)
	before := liveHeap()
	for i := range permits {
		permits[i] = get(l.Key(names[i]).Acquire(ctx))
	}
	l.Pause()

	submit := nsEach(b.waiters, func() {
		for i := range futures {
			futures[i] = get(q.Submit(ctx, ration.Task[int]{Run: answer, Priority: mixedPriority(i), Key: names[i%len(names)]}))
		}
	})
	bytes := (liveHeap() - before) / b.waiters
	const sample = 1000
	onSample := func(act func(*ration.Future[int])) int {
		return nsEach(sample, func() {
			for i := range sample {
				act(futures[i*7919%b.waiters])
			}
		})
	}
	reprioritise := onSample(func(f *ration.Future[int]) { f.SetPriority(5) })
	cancel := onSample(func(f *ration.Future[int]) { f.Cancel() })

	var runnable []*ration.Future[int]
	for i, f := range futures {
		if i%len(names) >= b.fullKeys {
			runnable = append(runnable, f)
		}
	}
	run := nsEach(len(runnable), func() {
		l.Resume()
		for _, f := range runnable {
			_, _ = f.Wait(ctx) // the sample was cancelled
		}
	})

	q.Clear()
	for i := range permits {
		permits[i].Release()
	}
	clear(futures)
	clear(permits)
	fmt.Printf("| %d | %d | %d | %d | %d | %d | %d | %d | %d |\n", b.waiters, b.keys, b.fullKeys,
		submit, reprioritise, cancel, run, bytes, max(liveHeap()-before, 0)/1000)
	runtime.KeepAlive([]any{q, futures, permits, names})
}
