package rationgrpc

import (
	"context"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/ration/ration"
)

// UnaryClientInterceptor limits unary calls by l and retries them by p. With a nil l it has a limiter of its own, with
// no fixed limit, which still learns from throttling. A nil p means one attempt. It copies p, and panics if p is invalid.
//
// A slot is held only during an attempt. If the call's context ends, it stops at once, whether it is in line, running
// or backing off. Hedge applies only to [Idempotent] calls whose reply is a [proto.Message]. The Header, Trailer, Peer
// and OnFinish call options report on the attempt whose outcome is returned.
func UnaryClientInterceptor(l *ration.Limiter, p *ration.RetryPolicy) grpc.UnaryClientInterceptor {
	cfg := newConfig(l, p)
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		c := cfg.newCall(ctx, cc, method, opts)
		c.opts = slices.DeleteFunc(c.opts, isOutput)
		message, isProto := reply.(proto.Message)
		c.mayHedge = cfg.policy.Hedge > 0 && isProto && c.isIdempotent()

		c.attempt = func(ctx context.Context) *result {
			r := &result{reply: reply}
			if c.mayHedge { // two attempts may run at once, so neither writes to what is the caller's
				r.reply = message.ProtoReflect().New().Interface()
			}
			// A missing peer proves nothing unless the options have reached gRPC: a later interceptor may drop them.
			var reachedGRPC atomic.Bool
			r.err = invoke(ctx, method, req, r.reply, cc, c.optionsWith(grpc.Header(&r.header), grpc.Trailer(&r.trailer),
				grpc.Peer(&r.peer), grpc.OnFinish(func(error) { reachedGRPC.Store(true) }))...)
			r.unsent = reachedGRPC.Load() && r.peer.Addr == nil
			return r
		}
		r, err := c.runUnary(ctx)

		if err == nil && c.mayHedge {
			proto.Reset(message)
			proto.Merge(message, r.reply.(proto.Message))
		}
		if r != nil && !r.unsent {
			r.fillOutputs(opts)
		}
		c.finish(err)
		return err
	}
}

// isOutput reports whether gRPC writes through opt when an attempt ends.
func isOutput(opt grpc.CallOption) bool {
	switch opt.(type) {
	case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption:
		return true
	}
	return false
}

func (r *result) fillOutputs(opts []grpc.CallOption) {
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr = r.header
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = r.trailer
		case grpc.PeerCallOption:
			*opt.PeerAddr = r.peer
		}
	}
}
