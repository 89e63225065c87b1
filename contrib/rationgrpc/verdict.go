package rationgrpc

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ration/ration"
	"github.com/ration/ration/internal/adapter"
)

// A result is how one attempt ended.
type result struct {
	err       error
	trailer   metadata.MD
	unsent    bool // it never had a connection
	committed bool // it is a stream that cannot be started again

	// Only for unary calls.
	reply  any
	header metadata.MD
	peer   peer.Peer
}

// judge marks an attempt's error, so that ration knows what to learn from it and whether to retry.
func (c *call) judge(ctx context.Context, r *result) error {
	if r.err == nil {
		return nil
	}
	// The server can report the deadline just before our own timer fires, and ration knows a timeout by the context.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	st := statusOf(r.err)
	if ctx.Err() == nil && saysNothingOfTheService(r, st) {
		return adapter.Ignored(r.err)
	}
	if st.Code() != codes.ResourceExhausted && !isFailure(st.Code()) || isOversized(st) {
		return ration.Permanent(r.err) // an answer, or a cancellation, which ration knows by the context
	}

	asked := readPushback(st, r.trailer)
	retry := c.mayRetry(r, st, asked)
	switch throttled := st.Code() == codes.ResourceExhausted || asked.namesWait; {
	case throttled && retry:
		return ration.Throttled(r.err, asked.wait)
	case throttled:
		return ration.Permanent(ration.Throttled(r.err, asked.wait))
	case retry:
		return r.err
	}
	return adapter.Failed(r.err)
}

func (c *call) mayRetry(r *result, st *status.Status, asked pushback) bool {
	if r.committed || asked.forbidsRetry || st.Code() == codes.DataLoss {
		return false
	}
	if !r.unsent && !wasTurnedAway(st, asked) && !c.isIdempotent() {
		return false
	}
	retryIf := c.config.policy.If
	return retryIf == nil || retryIf(r.err)
}

// isFailure reports whether code says that the service is unwell, and not that the request was wrong.
func isFailure(code codes.Code) bool {
	switch code {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Internal, codes.Unknown, codes.DataLoss:
		return true
	}
	return false
}

// wasTurnedAway reports whether the server says that it did not act on the call. Some HTTP/2 resets are reported as
// RESOURCE_EXHAUSTED too, but those can come after it has begun.
func wasTurnedAway(st *status.Status, asked pushback) bool {
	if st.Code() == codes.ResourceExhausted {
		return !strings.Contains(st.Message(), "RST_STREAM")
	}
	return st.Code() == codes.Unavailable && asked.namesWait
}

// saysNothingOfTheService is true of a closed connection, of a message that cannot be carried, and of a call that this
// process would not send.
func saysNothingOfTheService(r *result, st *status.Status) bool {
	switch st.Code() {
	case codes.Canceled:
		return true
	case codes.Unavailable, codes.DeadlineExceeded:
		return false
	case codes.ResourceExhausted:
		return isOversized(st)
	case codes.Internal:
		return r.unsent || strings.HasPrefix(st.Message(), "grpc: error while marshaling")
	}
	_, isStatus := status.FromError(r.err) // if not, it is a later interceptor's
	return r.unsent || !isStatus
}

// Only its wording tells an oversized message from throttling, and the server may be written in any language.
var oversizedPhrases = []string{
	"larger than max",                             // Go, C++
	"message too large",                           // Go
	"message exceeds maximum size",                // Java
	"exceeds the maximum configured message size", // .NET
}

func isOversized(st *status.Status) bool {
	return st.Code() == codes.ResourceExhausted &&
		slices.ContainsFunc(oversizedPhrases, func(phrase string) bool { return strings.Contains(st.Message(), phrase) })
}
