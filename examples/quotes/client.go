package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/ration/ration"
	"github.com/ration/ration/examples/internal/web"
)

// A Client's methods all draw on one Limiter.
type Client struct {
	Limiter *ration.Limiter
	Price   func(ctx context.Context, symbol string) (int, error)
	History func(ctx context.Context, symbol string) ([]int, error)
}

// NewClient returns a Client that makes four requests at a time, and batches its price lookups.
func NewClient(httpClient *http.Client, baseURL string) *Client {
	get := func(ctx context.Context, path string, symbols []string, reply any) error {
		body, err := web.Get(ctx, httpClient, baseURL+path+"?"+url.Values{"symbol": symbols}.Encode())
		if err != nil {
			return err
		}
		return ration.Permanent(json.Unmarshal(body, reply))
	}
	prices := func(ctx context.Context, symbols []string) (reply map[string]int, err error) {
		err = get(ctx, "/prices", symbols, &reply)
		return reply, err
	}
	history := func(ctx context.Context, symbol string) (reply []int, err error) {
		err = get(ctx, "/history", []string{symbol}, &reply)
		return reply, err
	}
	limiter, policy := ration.NewLimiter(4), &ration.RetryPolicy{}
	return &Client{
		Limiter: limiter,
		Price:   ration.Batch(prices, ration.BatchOptions[string]{MaxSize: 50, Limiter: limiter, Retry: policy}),
		History: ration.Wrap(history, limiter, policy),
	}
}
