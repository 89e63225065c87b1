package rationgrpc

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"

	"github.com/ration/ration"
)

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
	return &config{limiter: l, hasKey: isKeyView(l), policy: *p}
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
	stop     context.CancelCauseFunc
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

// run returns the attempt that counts, which is nil if none started, and the error for the caller.
func (c *call) run(ctx context.Context) (*result, error) {
	stoppable, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	c.stop = stop
	policy := c.config.policy
	policy.If = stopIfFinal // judge asks the caller's own If
	if !c.mayHedge {
		policy.Hedge = 0
	}
	r, err := ration.Wrap(makeAttempt, c.limiter, &policy)(stoppable, c)
	if err == nil {
		return r, nil
	}
	if final, ok := context.Cause(stoppable).(*finalError); ok && final.call == c {
		return final.result, final.result.err
	}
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

// A finalError ends a call's retries without telling the limiter that the service answered, as Permanent or a false If
// would. It does so by cancelling the call. Done from within If, that leaves the attempt counted as a failure. Done
// before the attempt returns, it leaves the attempt ignored.
type finalError struct {
	call   *call
	result *result
}

func (e *finalError) Error() string { return e.result.err.Error() }
func (e *finalError) Unwrap() error { return e.result.err }

func stopIfFinal(err error) (retry bool) {
	if final, ok := errors.AsType[*finalError](err); ok {
		final.call.stop(final)
	}
	return true
}
