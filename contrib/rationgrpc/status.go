package rationgrpc

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ration/ration"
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
func (c *call) judge(ctx context.Context, r *result, hasIf bool) error {
	if r.err == nil {
		return nil
	}
	// The server can report the deadline just before our own timer fires, and ration knows a timeout by the context.
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	st := status.Convert(r.err)
	if isOversized(st) {
		return ration.Permanent(r.err)
	}
	pushback, hasPushback, forbidden := readPushback(r.trailer)
	delay, hasRetryInfo := readRetryInfo(st)
	repeatable := !forbidden && !r.committed && (c.idempotent || !wasReset(st))

	code := st.Code()
	if code == codes.ResourceExhausted || hasPushback || hasRetryInfo {
		throttled := ration.Throttled(r.err, max(pushback, delay))
		if !repeatable {
			return ration.Permanent(throttled)
		}
		return throttled
	}

	timedOut := ctx.Err() == context.DeadlineExceeded
	retry := code == codes.Unavailable && r.unsent
	if c.idempotent {
		retry = hasIf || code == codes.Unavailable || timedOut
	}
	switch {
	case retry && repeatable:
		return r.err
	case isFailure(code) && ctx.Err() == nil:
		return &finalFailure{r, c.stop}
	default: // an answer, or an ended context, which ration judges by itself
		return ration.Permanent(r.err)
	}
}

// isFailure reports whether code says that the service is unwell, and not that the request was wrong.
func isFailure(code codes.Code) bool {
	switch code {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Internal, codes.Unknown, codes.DataLoss:
		return true
	}
	return false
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

// wasReset reports whether the HTTP/2 stream was reset in a way that gRPC calls RESOURCE_EXHAUSTED. That is no
// refusal: it can happen after the server has begun.
func wasReset(st *status.Status) bool {
	return st.Code() == codes.ResourceExhausted && strings.Contains(st.Message(), "RST_STREAM")
}

func readPushback(trailer metadata.MD) (wait time.Duration, found, forbidsRetry bool) {
	values := trailer.Get("grpc-retry-pushback-ms")
	if len(values) == 0 {
		return 0, false, false
	}
	ms, err := strconv.ParseInt(values[0], 10, 64)
	if err != nil || ms < 0 || len(values) > 1 {
		return 0, false, true
	}
	const longest = math.MaxInt64 / int64(time.Millisecond)
	return time.Duration(min(ms, longest)) * time.Millisecond, true, false
}

func readRetryInfo(st *status.Status) (wait time.Duration, found bool) {
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration(), true
		}
	}
	return 0, false
}

var limiterCodes = []struct {
	err  error
	code codes.Code
}{
	{ration.ErrQueueFull, codes.ResourceExhausted},
	{ration.ErrUnavailable, codes.Unavailable},
	{ration.ErrDeadlock, codes.Aborted},
	{ration.ErrInvalid, codes.Internal},
}

// callersError turns ration's error into a status error. last is nil if no attempt started.
func callersError(ctx context.Context, last *result, err error) error {
	if ended := ctx.Err(); ended != nil && errors.Is(err, ended) {
		return &statusError{status.New(status.FromContextError(ended).Code(), err.Error()), ended}
	}
	for _, known := range limiterCodes {
		if !errors.Is(err, known.err) {
			continue
		}
		if last == nil {
			return &statusError{status.New(known.code, err.Error()), err}
		}
		return &statusError{status.Convert(last.err), known.err}
	}
	if last == nil {
		code := codes.Internal
		if errors.Is(err, context.DeadlineExceeded) { // the limiter saw that it could not start in time
			code = codes.DeadlineExceeded
		}
		return &statusError{status.New(code, err.Error()), err}
	}
	return last.err
}

// A statusError is a status error that also matches the reason why ration stopped.
type statusError struct {
	status *status.Status
	reason error
}

func (e *statusError) Error() string              { return e.status.String() }
func (e *statusError) GRPCStatus() *status.Status { return e.status }
func (e *statusError) Unwrap() error              { return e.reason }
