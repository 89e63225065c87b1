package ration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ration/ration"
)

func ExampleRetry() {
	ctx := context.Background()
	connect := func(context.Context) (string, error) { return "", errors.New("connection reset") }
	_, err := ration.Retry(ctx, connect, ration.RetryPolicy{Attempts: 3, Backoff: ration.Fixed(time.Millisecond)})
	fmt.Println(err)
	// Output: ration: gave up after 3 attempts (no attempts left): connection reset
}

func ExampleWrap() {
	ctx, inputs, l := context.Background(), []string{"3", "1", "2"}, ration.NewLimiter(4)
	limited := ration.Wrap(parse, l, &ration.RetryPolicy{})
	results, err := ration.Map(ctx, inputs, 64, limited)
	fmt.Println(results, err)
	// Output: [3 1 2] <nil>
}

var errBusy = errors.New("resource exhausted")

func ExampleThrottled() {
	l, calls := ration.NewLimiter(ration.Unlimited), 0
	callService := func(_ context.Context, name string) (string, error) {
		if calls++; calls == 1 {
			return "", errBusy
		}
		return "hello " + name, nil
	}
	greet := ration.Wrap(func(ctx context.Context, name string) (string, error) {
		reply, err := callService(ctx, name)
		if errors.Is(err, errBusy) {
			return "", ration.Throttled(err, 0) // or the wait that the service named
		}
		return reply, ration.Permanent(err)
	}, l, &ration.RetryPolicy{})
	fmt.Println(greet(context.Background(), "world"))
	// Output: hello world <nil>
}

func ExampleSequence() {
	ctx := context.Background()
	parseAll := ration.Sequence(parse, ration.SequenceOptions[string, int]{
		Wait:      ration.Random(time.Millisecond, 3*time.Millisecond),
		Retry:     ration.RetryPolicy{Attempts: 2, Backoff: ration.Fixed(time.Millisecond)},
		OnFailure: func(i int, in string, err error) { fmt.Println("gave up on", in) },
	})
	results, err := parseAll(ctx, []string{"1", "two", "3"})
	fmt.Println(results, err != nil)
	// Output:
	// gave up on two
	// [1 0 3] true
}

func ExampleBatch() {
	ctx, l := context.Background(), ration.NewLimiter(4)
	fetchMany := func(_ context.Context, ids []string) (map[string]string, error) {
		fmt.Println("one call for", len(ids))
		names := map[string]string{}
		for _, id := range ids {
			names[id] = strings.ToUpper(id)
		}
		return names, nil
	}
	lookup := ration.Batch(fetchMany, ration.BatchOptions[string]{MaxSize: 3, Wait: time.Second, Limiter: l})
	names, err := ration.Map(ctx, []string{"a", "b", "c"}, ration.Unlimited, lookup)
	fmt.Println(names, err)
	// Output:
	// one call for 3
	// [A B C] <nil>
}
