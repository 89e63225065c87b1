package rationgrpc_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationgrpc"
)

func TestRationsOwnErrorsAreStatuses(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		full := ration.NewLimiter(1, ration.MaxQueue(0))
		permit, _ := full.TryAcquire()
		defer permit.Release()
		_, err := serve(t, full, nil, echo).call(t.Context(), desc, abc)
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
		assert.ErrorIs(t, err, ration.ErrQueueFull)

		paused := ration.NewLimiter(1)
		paused.Pause()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err = serve(t, paused, quick(), echo).call(ctx, desc, abc)
		assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
		assert.ErrorIs(t, err, context.DeadlineExceeded)

		_, err = serve(t, ration.NewLimiter(1).Weight(2), nil, echo).call(t.Context(), desc, abc)
		assert.Equal(t, codes.Internal, status.Code(err))
		assert.ErrorIs(t, err, ration.ErrInvalid)

		ctx, cancel = context.WithCancel(t.Context())
		defer cancel()
		p := &ration.RetryPolicy{Backoff: ration.Fixed(time.Hour), OnRetry: func(int, error, time.Duration) { cancel() }}
		_, err = serve(t, nil, p, func(int, grpc.ServerStream) error { return errBusy }).call(ctx, desc, abc)
		assert.Equal(t, codes.Canceled, status.Code(err))
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestBadArgumentsPanic(t *testing.T) {
	assert.Panics(t, func() { rationgrpc.UnaryClientInterceptor(nil, &ration.RetryPolicy{Timeout: -1}) })
	assert.Panics(t, func() { rationgrpc.StreamClientInterceptor(nil, &ration.RetryPolicy{Hedge: 2}) })
	assert.PanicsWithError(t, "ration: invalid argument: key is nil", func() { rationgrpc.KeyBy(nil) })
}

func TestADeadlockIsAStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(2)
		c := serveInMemory(t, l.Weight(2), nil, echo)
		task := func(ctx context.Context) (string, error) {
			return ration.Do(ctx, l, func(ctx context.Context) (string, error) {
				time.Sleep(time.Millisecond) // until each holds the slot that the other needs
				return c.call(ctx, nil, abc)
			})
		}
		_, err := ration.All(t.Context(), []ration.Func[string]{task, task}, 2)
		assert.ErrorIs(t, err, ration.ErrDeadlock)
		assert.Equal(t, codes.Aborted, status.Code(err))
	})
}

func TestAWaitBeyondTheDeadlineGivesTheServersStatusAndThenRefusesCalls(t *testing.T) {
	forEachKindInVirtualTime(t, func(t *testing.T, desc *grpc.StreamDesc) {
		later := withRetryInfo(codes.ResourceExhausted, time.Minute)
		c := serveInMemory(t, nil, &ration.RetryPolicy{}, failWith(later))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.call(ctx, desc, abc)
		st, ok := status.FromError(err)
		require.True(t, ok)
		assert.True(t, proto.Equal(status.Convert(later).Proto(), st.Proto()), "%v", err)
		assert.ErrorIs(t, err, context.DeadlineExceeded)

		_, err = c.call(ctx, desc, abc)
		assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
		assert.EqualValues(t, 1, c.arrivals.Load())
		assert.NoError(t, ctx.Err())
	})
}

func TestACallCancelledAtTheServerMatchesTheContextAndItsCause(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		ctx, cancel := context.WithCancelCause(t.Context())
		defer cancel(nil)
		cause, l := errors.New("no longer needed"), ration.NewLimiter(1)
		_, err := serve(t, l, quick(), func(n int, s grpc.ServerStream) error {
			cancel(cause)
			return hang(n, s)
		}).call(ctx, desc, abc)
		assert.Equal(t, codes.Canceled, status.Code(err))
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, cause)
		assert.Zero(t, l.Stats().Running)
	})
}
