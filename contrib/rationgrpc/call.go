package rationgrpc

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	"github.com/ration/ration"
	"github.com/ration/ration/internal/adapter"
)

var hooks = adapter.Registered[ration.Limiter, ration.RetryPolicy]()

// A config is what an interceptor's calls share.
type config struct {
	limiter *ration.Limiter
	hasKey  bool // the limiter is a Key view
	policy  ration.RetryPolicy
}

func newConfig(l *ration.Limiter, p *ration.RetryPolicy) *config {
	ration.Wrap(makeAttempt, l, p) // panics now if p is invalid, and not in the first call
	if l == nil {
		l = ration.NewLimiter(ration.Unlimited)
	}
	if p == nil {
		p = &ration.RetryPolicy{Attempts: 1}
	}
	return &config{limiter: l, hasKey: hooks.IsKeyView(l), policy: *p}
}

// A call is one RPC, over all of its attempts.
type call struct {
	config           *config
	limiter          *ration.Limiter // with the call's key
	method           string
	opts             []grpc.CallOption // for each attempt
	onFinish         []func(error)     // kept out of opts, because gRPC promises to call each once
	markedIdempotent bool

	mayHedge bool
	attempt  func(context.Context) *result
}

func (cfg *config) newCall(ctx context.Context, cc *grpc.ClientConn, method string, opts []grpc.CallOption) *call {
	c := &call{config: cfg, limiter: cfg.limiter, method: method}
	var keyBy keyOption
	for _, opt := range opts {
		switch opt := opt.(type) {
		case idempotentOption:
			c.markedIdempotent = true
		case keyOption:
			keyBy = opt
		case grpc.OnFinishCallOption:
			c.onFinish = append(c.onFinish, opt.OnFinish)
		default:
			c.opts = append(c.opts, opt)
		}
	}
	if keyBy.key != nil {
		c.limiter = cfg.limiter.Key(keyBy.key(ctx, cc.Target(), method))
	} else if !cfg.hasKey {
		c.limiter = cfg.limiter.Key(cc.Target())
	}
	return c
}

func (c *call) isIdempotent() bool { return c.markedIdempotent || isDeclaredIdempotent(c.method) }

// optionsWith returns a new slice, as attempts may overlap.
func (c *call) optionsWith(extra ...grpc.CallOption) []grpc.CallOption {
	return slices.Concat(c.opts, extra)
}

func (c *call) policy() *ration.RetryPolicy {
	policy := c.config.policy
	policy.If = nil // judge asks it, so that a failure that it rules out still counts as one
	if !c.mayHedge {
		policy.Hedge = 0
	}
	return &policy
}

// runUnary and runStream return the attempt that counts, which is nil if none started, and the error for the caller.
func (c *call) runUnary(ctx context.Context) (*result, error) {
	r, err := ration.Wrap(makeAttempt, c.limiter, c.policy())(ctx, c)
	return r, callersError(ctx, r, err)
}

func (c *call) runStream(ctx context.Context) (r *result, _ error) {
	err := hooks.RunStream(ctx, c.limiter, c.policy(), func(ctx context.Context) (err error) {
		r, err = makeAttempt(ctx, c)
		return err
	})
	return r, callersError(ctx, r, err)
}

func makeAttempt(ctx context.Context, c *call) (*result, error) {
	r := c.attempt(ctx)
	return r, c.judge(ctx, r)
}

func (c *call) finish(err error) {
	for _, fn := range c.onFinish {
		fn(err)
	}
}
