package ration

import (
	"context"

	"github.com/ration/ration/internal/adapter"
	"github.com/ration/ration/internal/sched"
)

func init() {
	adapter.Register(adapter.Hooks[Limiter, RetryPolicy]{IsKeyView: func(l *Limiter) bool { return l.keyed }, RunStream: runStream})
}

func runStream(ctx context.Context, l *Limiter, p *RetryPolicy, attempt func(context.Context) error) error {
	var c call
	c.init(ctx, l, p)
	c.request.Holder = sched.Response
	fn := func(ctx context.Context) (struct{}, error) { return struct{}{}, attempt(ctx) }
	return c.run(func(permit Permit) { try(&c, permit, fn, nil) }, nil)
}
