package rationgrpc

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/ration/ration"
)

// UnaryClientInterceptor limits unary calls by l and retries them by p. A nil l means no limit, and a nil p one
// attempt. It copies p, and panics if p is invalid.
//
// A slot is held only during an attempt. If the call's context ends, it stops at once, whether it is in line, running
// or backing off. Hedge applies only to [Idempotent] calls whose reply is a [proto.Message]. The Header, Trailer, Peer
// and OnFinish call options report on the attempt whose outcome is returned.
func UnaryClientInterceptor(l *ration.Limiter, p *ration.RetryPolicy) grpc.UnaryClientInterceptor {
	plain, hedged := newRunner(l, p, false), newRunner(l, p, true)
	hedges := p != nil && p.Hedge > 0

	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		c := newCall(opts)
		c.opts = slices.Clip(slices.DeleteFunc(c.opts, isOutput))
		message, isProto := reply.(proto.Message)
		mayHedge := hedges && c.idempotent && isProto

		c.attempt = func(ctx context.Context) *result {
			r := &result{reply: reply}
			if mayHedge { // two attempts may run at once, so neither writes to what is the caller's
				r.reply = message.ProtoReflect().New().Interface()
			}
			opts := append(c.opts, grpc.Header(&r.header), grpc.Trailer(&r.trailer), grpc.Peer(&r.peer))
			r.err = invoke(ctx, method, req, r.reply, cc, opts...)
			r.unsent = r.peer.Addr == nil
			return r
		}
		attempts := plain
		if mayHedge {
			attempts = hedged
		}
		r, err := attempts.run(ctx, c)

		if err == nil && mayHedge {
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
