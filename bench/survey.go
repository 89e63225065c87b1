package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"time"

	"github.com/ration/ration"
)

// surveySuite times the rest of the API, and the fan-outs at sizes and limits that have no target.
func surveySuite(ctx context.Context) {
	shapes := []struct{ size, limit int }{{1, 1}, {37, 5}, {250_000, 1}, {250_000, 3}, {250_000, 1000}}
	fmt.Print("\n| ns per task, and errgroup's time over that |")
	for _, s := range shapes {
		fmt.Printf(" %d at limit %d |", s.size, s.limit)
	}
	fmt.Println("\n|---|--:|--:|--:|--:|--:|")
	for _, r := range []struct {
		name         string
		ours, theirs func(*fanOut)
	}{
		{"All", (*fanOut).all, (*fanOut).errgroupAll},
		{"AllSettled", func(f *fanOut) { get(ration.AllSettled(f.ctx, f.fns, f.limit)) }, (*fanOut).errgroupAll},
		{"Map", (*fanOut).mapped, (*fanOut).errgroupMap},
		{"Run", func(f *fanOut) { check(ration.Run(f.ctx, f.limit, f.effects...)) }, (*fanOut).errgroupEach},
		{"Each", (*fanOut).each, (*fanOut).errgroupEach},
		{"Consume", (*fanOut).consume, (*fanOut).errgroupConsume},
		{"Stream", (*fanOut).stream, (*fanOut).errgroupMap},
		{"Group", (*fanOut).grouped, (*fanOut).errgroupEach},
		{"Walk", (*fanOut).walk, (*fanOut).errgroupWalk},
	} {
		if !selected(r.name) {
			continue
		}
		fmt.Printf("| %s |", r.name)
		for _, s := range shapes {
			f := newFanOut(ctx, s.size, s.limit, noop)
			ours := timeEach(s.size, func() { r.ours(f) })
			fmt.Printf(" %.0f, %.1fx |", ours, timeEach(s.size, func() { r.theirs(f) })/ours)
		}
		fmt.Println()
	}

	fmt.Println("\n| Call | ns |\n|---|--:|")
	for _, c := range singleCalls(ctx) {
		if selected(c.name) {
			fmt.Printf("| %s | %.0f |\n", c.name, timeEach(calls, repeat(c.call)))
		}
	}
}

type singleCall struct {
	name string
	call func()
}

func singleCalls(ctx context.Context) []singleCall {
	with := func(opts ...ration.LimiterOption) func() {
		l := ration.NewLimiter(4, opts...)
		return func() { get(ration.Do(ctx, l, answer)) }
	}
	l, q := ration.NewLimiter(4), ration.NewPriorityQueue[int](ration.NewLimiter(4))
	var keys []string
	for i := range 50 {
		keys = append(keys, strconv.Itoa(i))
	}
	next, failure, recovering := 0, errors.New("failed"), ration.Recover(answer)
	delay := ration.Exponential(time.Millisecond, time.Second)
	quota := ration.NewLimiter(4, ration.Quota(1_000_000, time.Second/10))
	hedged := ration.Wrap(noop, nil, &ration.RetryPolicy{Hedge: 0.05})
	return []singleCall{
		{"NewLimiter", func() { ration.NewLimiter(4) }},
		{"TryAcquire and Release", func() { permit, _ := l.TryAcquire(); permit.Release() }},
		{"Do on a Weight view", func() { get(ration.Do(ctx, l.Weight(2), answer)) }},
		{"Do on 50 keys in turn", func() { next++; get(ration.Do(ctx, l.Key(keys[next%len(keys)]), answer)) }},
		{"Do inside Do", func() {
			get(ration.Do(ctx, l, func(ctx context.Context) (int, error) { return ration.Do(ctx, l, answer) }))
		}},
		{"Do under a Rate", with(ration.Rate(1_000_000, time.Millisecond))},
		{"Do under Aging", with(ration.Aging(time.Second))},
		{"Do under a RetryBudget", with(ration.RetryBudget(0.1))},
		{"Do under MaxQueueWait", with(ration.MaxQueueWait(time.Second))},
		{"Do under a Breaker", with(ration.Breaker())},
		{"Do under Adaptive", with(ration.Adaptive())},
		{"Do under a Quota", with(ration.Quota(1_000_000, time.Millisecond))},
		{"WithCost, Do and settle", func() {
			ctx, settle := ration.WithCost(ctx, 3)
			get(ration.Do(ctx, quota, answer))
			settle(1)
		}},
		{"Wrap with a Hedge", func() { get(hedged(ctx, 0)) }},
		{"Acquire and Done", func() { permit := get(l.Acquire(ctx)); permit.Done(nil) }},
		{"Keys, 10 of them", listKeys(10)},
		{"Keys, 1,000 of them", listKeys(1000)},
		{"Do with Observe", with(ration.Observe(func(ration.Event) {}))},
		{"Do with Log, level off", with(ration.Log(slog.New(slog.NewTextHandler(io.Discard, nil))))},
		{"Stats", func() { l.Stats() }},
		{"SetLimit", func() { check(l.SetLimit(4)) }},
		{"SetRate", func() { check(l.SetRate(ration.Unlimited, time.Second)) }},
		{"Pause and Resume", func() { l.Pause(); l.Resume() }},
		{"Submit and Wait, one task", func() { get(get(q.Submit(ctx, ration.Task[int]{Run: answer})).Wait(ctx)) }},
		{"Len, Clear and Wait on an idle queue", func() { q.Len(); q.Clear(); check(q.Wait(ctx)) }},
		{"Retry, two attempts that fail", func() {
			_, _ = ration.Retry(ctx, func(context.Context) (int, error) { return 0, failure }, ration.RetryPolicy{Attempts: 2, Backoff: ration.Fixed(0)})
		}},
		{"Exponential", func() { delay(5, nil) }},
		{"Recover", func() { get(recovering(ctx)) }},
	}
}

func listKeys(keys int) func() {
	l := ration.NewLimiter(4)
	for i := range keys {
		l.Key(strconv.Itoa(i)).Pause()
	}
	return func() {
		for range l.Keys() {
		}
	}
}
