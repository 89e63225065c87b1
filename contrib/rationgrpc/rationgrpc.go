// Package rationgrpc limits and retries a gRPC client's calls with a [ration.Limiter] and a [ration.RetryPolicy].
//
// # Throttling
//
// A call is throttled if it fails with RESOURCE_EXHAUSTED, a RetryInfo detail or a grpc-retry-pushback-ms trailer.
// The limiter learns from that, and keeps to any wait that the server named. An oversized message is not throttling.
//
// # Retries
//
// By default a call is retried only if it was throttled, or failed with UNAVAILABLE before it was sent. [Idempotent]
// allows more. A pushback trailer that is negative, unreadable or repeated rules out any retry.
//
// # Errors
//
// A call that fails returns its last attempt's status, with the code, message and details unchanged. If its context
// ends while it waits, the code is CANCELLED or DEADLINE_EXCEEDED. If the limiter lets no attempt start, the code is
// RESOURCE_EXHAUSTED for [ration.ErrQueueFull], UNAVAILABLE for [ration.ErrUnavailable], ABORTED for
// [ration.ErrDeadlock] and INTERNAL for anything else. [errors.Is] finds ration's error too.
package rationgrpc

import (
	"context"
	"errors"

	"google.golang.org/grpc"

	"github.com/ration/ration"
)

// Idempotent is a call option that says that the server may safely act on the call twice. The call is then also
// retried after UNAVAILABLE and after an attempt's Timeout or, if the policy has an If, whenever that says so.
// A unary call may also be hedged. Without Idempotent, If can only rule retries out.
//
// Give it to [grpc.WithDefaultCallOptions] to cover a whole connection.
func Idempotent() grpc.CallOption { return idempotentOption{} }

type idempotentOption struct{ grpc.EmptyCallOption }

// A call is one RPC, over all of its attempts.
type call struct {
	opts       []grpc.CallOption // for each attempt
	onFinish   []func(error)     // kept out of opts, because gRPC promises to call each once
	idempotent bool
	attempt    func(context.Context) *result
	stop       context.CancelCauseFunc
}

func newCall(opts []grpc.CallOption) *call {
	c := new(call)
	for _, opt := range opts {
		switch opt := opt.(type) {
		case idempotentOption:
			c.idempotent = true
		case grpc.OnFinishCallOption:
			c.onFinish = append(c.onFinish, opt.OnFinish)
		default:
			c.opts = append(c.opts, opt)
		}
	}
	return c
}

func (c *call) finish(err error) {
	for _, fn := range c.onFinish {
		fn(err)
	}
}

// A runner makes a call's attempts under a limiter and a policy.
type runner func(context.Context, *call) (*result, error)

func newRunner(l *ration.Limiter, p *ration.RetryPolicy, mayHedge bool) runner {
	hasIf := p != nil && p.If != nil
	if p != nil {
		p = new(*p)
		p.If = stoppingAtFinalFailures(p.If)
		if !mayHedge {
			p.Hedge = 0
		}
	}
	return ration.Wrap(func(ctx context.Context, c *call) (*result, error) {
		r := c.attempt(ctx)
		return r, c.judge(ctx, r, hasIf)
	}, l, p)
}

// run returns the attempt that counts, which is nil if none started, and the error for the caller.
func (attempts runner) run(ctx context.Context, c *call) (*result, error) {
	stoppable, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	c.stop = stop
	r, err := attempts(stoppable, c)
	if err == nil {
		return r, nil
	}
	// If the caller's context has ended, the cause may be some other call's.
	if f, ok := context.Cause(stoppable).(*finalFailure); ok && ctx.Err() == nil {
		return f.result, f.result.err
	}
	return r, callersError(ctx, r, err)
}

// A finalFailure counts against the service's health, but must not be retried. Neither Permanent nor a false If will
// do, since both tell the limiter that the service answered, and a Breaker would never open. So the retries are ended
// by cancelling the call from within If, by when the attempt has been counted as a failure.
type finalFailure struct {
	result *result
	stop   context.CancelCauseFunc
}

func (f *finalFailure) Error() string { return f.result.err.Error() }
func (f *finalFailure) Unwrap() error { return f.result.err }

func stoppingAtFinalFailures(retryIf func(error) bool) func(error) bool {
	return func(err error) bool {
		if f, ok := errors.AsType[*finalFailure](err); ok {
			f.stop(f)
			return true
		}
		return retryIf == nil || retryIf(err)
	}
}
