package rationgrpc

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ration/ration"
)

// refusals are the reasons why a limiter may not start an attempt.
var refusals = []struct {
	err  error
	code codes.Code
}{
	{ration.ErrQueueFull, codes.ResourceExhausted},
	{ration.ErrUnavailable, codes.Unavailable},
	{ration.ErrDeadlock, codes.Aborted},
	{ration.ErrInvalid, codes.Internal},
	{context.DeadlineExceeded, codes.DeadlineExceeded}, // it could not start in time
}

// callersError turns ration's error into a status error. last is nil if no attempt started.
func callersError(ctx context.Context, last *result, err error) error {
	if err == nil {
		return nil
	}
	if ended := ctx.Err(); ended != nil && errors.Is(err, ended) {
		st := status.New(status.FromContextError(ended).Code(), err.Error())
		if last != nil && status.Code(last.err) == st.Code() {
			st = statusOf(last.err)
		}
		return &statusError{st, errors.Join(ended, context.Cause(ctx))}
	}
	for _, refusal := range refusals {
		if !errors.Is(err, refusal.err) {
			continue
		}
		if last == nil {
			return &statusError{status.New(refusal.code, err.Error()), err}
		}
		return &statusError{statusOf(last.err), refusal.err}
	}
	if last == nil {
		return &statusError{status.New(codes.Internal, err.Error()), err}
	}
	return last.err
}

// statusOf also understands a context's own error, which a later interceptor may return.
func statusOf(err error) *status.Status {
	if st, ok := status.FromError(err); ok {
		return st
	}
	return status.FromContextError(err)
}

// A statusError is a status error that also matches the reason why ration stopped.
type statusError struct {
	status *status.Status
	reason error
}

func (e *statusError) Error() string              { return e.status.String() }
func (e *statusError) GRPCStatus() *status.Status { return e.status }
func (e *statusError) Unwrap() []error            { return []error{e.status.Err(), e.reason} }
