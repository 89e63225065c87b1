package ration_test

import (
	"context"
	"fmt"
	"time"

	"github.com/ration/ration"
)

func ExampleAdaptive() {
	l := ration.NewLimiter(500, ration.Adaptive()) // never above 500
	query := ration.Wrap(parse, l, &ration.RetryPolicy{Timeout: time.Second})

	fmt.Println(query(context.Background(), "7"))
	fmt.Println(l.Stats().LearnedLimit)
	// Output:
	// 7 <nil>
	// 8
}

func ExampleRetryPolicy_hedge() {
	lookUp := ration.Wrap(parse, nil, &ration.RetryPolicy{Hedge: 0.05})

	fmt.Println(lookUp(context.Background(), "7"))
	// Output: 7 <nil>
}
