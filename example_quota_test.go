package ration_test

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/ration/ration"
)

func complete(context.Context) (tokens int, err error) { return 900, nil }

func ExampleWithCost() {
	ctx := context.Background()

	l := ration.NewLimiter(20, ration.Quota(200_000, time.Minute))
	ctx, settle := ration.WithCost(ctx, 1500) // the estimate
	tokens, err := ration.Do(ctx, l, complete)
	if err == nil {
		settle(tokens)
	}

	fmt.Println(tokens, err)
	// Output: 900 <nil>
}

func ExampleTransport_classify() {
	transport := &ration.Transport{Classify: func(resp *http.Response, verdict error) error {
		if resp.StatusCode == http.StatusConflict && resp.Header.Get("Lock-Timeout") != "" {
			return ration.Throttled(nil, time.Second)
		}
		return verdict
	}}

	fmt.Println(transport.Classify(&http.Response{StatusCode: http.StatusConflict, Header: http.Header{"Lock-Timeout": {"1"}}}, nil))
	// Output: ration: throttled
}
