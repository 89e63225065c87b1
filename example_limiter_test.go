package ration_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ration/ration"
)

func ExampleNewLimiter() {
	l := ration.NewLimiter(20, // calls at once
		ration.Rate(10, time.Second), ration.Rate(5000, time.Hour),
		ration.KeyLimit(6), // for each key
	)
	fmt.Println(l.Stats().Limit, l.Key("example.com").Stats().Limit)
	// Output: 20 6
}

func ExampleDo() {
	ctx, l := context.Background(), ration.NewLimiter(1)
	count, err := ration.Do(ctx, l, func(ctx context.Context) (int, error) {
		return ration.Do(ctx, l, loadCount) // runs in the outer call's slot
	})
	fmt.Println(count, err)
	// Output: 12 <nil>
}

func ExampleLimiter_Acquire() {
	ctx, l := context.Background(), ration.NewLimiter(20)
	permit, err := l.Key("reports").Weight(3).Acquire(ration.WithPriority(ctx, 10))
	if err != nil {
		log.Fatal(err)
	}
	defer permit.Release()
	fmt.Println(l.Stats().Running)
	// Output: 3
}

func ExampleObserve() {
	l := ration.NewLimiter(4, ration.Observe(func(e ration.Event) { fmt.Println(e.Kind, e.Key) }))
	_, _ = ration.Do(context.Background(), l.Key("stock"), loadCount)
	// Output:
	// started stock
	// finished stock
}

func ExamplePriorityQueue() {
	ctx, l := context.Background(), ration.NewLimiter(4)
	q := ration.NewPriorityQueue[int](l)
	future, err := q.Submit(ctx, ration.Task[int]{Run: loadCount, Priority: 5, Key: "stock"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(future.Wait(ctx))
	// Output: 12 <nil>
}
