package rationgrpc_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationgrpc"
)

func TestSixtyFourWorkersLoseNothingToAServerThatAllowsEight(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		t.Parallel()
		const calls = 400
		l := ration.NewLimiter(ration.Unlimited)
		var served atomic.Int32
		c := serve(t, l, &ration.RetryPolicy{}, allowEight(func(n int, s grpc.ServerStream) error {
			served.Add(1)
			return echo(n, s)
		}))
		var want []string
		for i := range calls {
			want = append(want, fmt.Sprint("call ", i))
		}
		got, err := ration.Map(t.Context(), want, 64, func(ctx context.Context, in string) (string, error) {
			return c.call(ctx, desc, strings.Split(in, ""))
		})
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.EqualValues(t, calls, served.Load())
		assert.Zero(t, l.Stats().Running)
		t.Log("refused:", c.arrivals.Load()-calls)
	})
}

func TestWithoutALimiterOrAPolicy(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		got, err := serve(t, nil, nil, echo).call(t.Context(), desc, abc)
		require.NoError(t, err)
		assert.Equal(t, "abc", got)
	})
}

func TestACallInsideATaskBorrowsItsSlotAtOnce(t *testing.T) {
	forEachKindInVirtualTime(t, func(t *testing.T, desc *grpc.StreamDesc) {
		l, start := ration.NewLimiter(1), time.Now()
		c := serveInMemory(t, l, quick(), func(n int, s grpc.ServerStream) error {
			if n == 1 {
				return errBusy
			}
			return echo(n, s)
		})
		got, err := ration.Do(t.Context(), l, func(ctx context.Context) (string, error) { return c.call(ctx, desc, abc) })
		require.NoError(t, err)
		assert.Equal(t, "abc", got)
		assert.Less(t, time.Since(start), time.Second)
	})
}

func TestACallBesideAnOpenStreamInATaskDoesNotHang(t *testing.T) {
	for name, isRead := range map[string]bool{"unread": false, "being read": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := ration.NewLimiter(1)
				c := serveInMemory(t, l, quick(), func(n int, s grpc.ServerStream) error {
					time.Sleep(time.Minute)
					return nil
				})
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				_, err := ration.Do(ctx, l, func(ctx context.Context) (int, error) {
					s, err := c.NewStream(ctx, bidi, method)
					require.NoError(t, err)
					if isRead {
						go readAll(s)
					}
					return ration.Do(ctx, l, func(context.Context) (int, error) { return 0, nil })
				})
				if isRead {
					assert.NoError(t, err)
				} else {
					assert.ErrorIs(t, err, ration.ErrDeadlock)
				}
				time.Sleep(time.Minute) // for the handler
			})
		})
	}
}

func TestWhatOpensABreaker(t *testing.T) {
	unavailable := status.Error(codes.Unavailable, "gone")
	answerAndFail := func(n int, s grpc.ServerStream) error {
		s.SendHeader(metadata.Pairs("k", "v"))
		return unavailable
	}
	forbidRetry := func(_ int, s grpc.ServerStream) error {
		s.SetTrailer(metadata.Pairs("grpc-retry-pushback-ms", "-1"))
		return unavailable
	}
	for name, tc := range map[string]struct {
		handle handler
		policy *ration.RetryPolicy
		opt    grpc.CallOption
		opens  bool
	}{
		"unavailable":           {handle: failWith(unavailable), policy: quick(), opens: true},
		"internal":              {handle: failWith(status.Error(codes.Internal, "bug")), policy: quick(), opens: true},
		"no policy":             {handle: failWith(unavailable), opens: true},
		"retried":               {handle: failWith(unavailable), policy: quick(), opt: rationgrpc.Idempotent(), opens: true},
		"ruled out by If":       {handle: failWith(unavailable), policy: &ration.RetryPolicy{If: func(error) bool { return false }}, opt: rationgrpc.Idempotent(), opens: true},
		"retry forbidden":       {handle: forbidRetry, policy: quick(), opens: true},
		"after headers":         {handle: answerAndFail, policy: quick(), opens: true},
		"timeout":               {handle: hang, policy: &ration.RetryPolicy{Timeout: 100 * time.Millisecond}, opens: true},
		"not found":             {handle: failWith(status.Error(codes.NotFound, "no")), policy: quick(), opt: rationgrpc.Idempotent()},
		"not found with a wait": {handle: failWith(withRetryInfo(codes.NotFound, time.Hour)), policy: quick()},
		"too large to send":     {handle: echo, policy: quick(), opt: grpc.MaxCallSendMsgSize(1)},
		"too large to receive":  {handle: echo, policy: quick(), opt: grpc.MaxCallRecvMsgSize(1)},
		"no such codec":         {handle: echo, policy: quick(), opt: grpc.CallContentSubtype("missing")},
	} {
		t.Run(name, func(t *testing.T) {
			forEachKindInVirtualTime(t, func(t *testing.T, desc *grpc.StreamDesc) {
				l := ration.NewLimiter(1, ration.Breaker())
				c := serveInMemory(t, l, tc.policy, tc.handle)
				opened := false
				for range 40 {
					_, err := c.call(t.Context(), desc, abc, cmp.Or[grpc.CallOption](tc.opt, grpc.EmptyCallOption{}))
					require.Error(t, err)
					if errors.Is(err, ration.ErrUnavailable) {
						opened = true
						assert.Equal(t, codes.Unavailable, status.Code(err))
					}
					time.Sleep(50 * time.Millisecond)
				}
				assert.Equal(t, tc.opens, opened)
				if !tc.opens {
					assert.Equal(t, ration.Stats{Limit: ration.Unlimited}, l.Key(c.Target()).Stats(), "nothing is learned")
				}
			})
		})
	}
}

func TestKeys(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		keys := make(chan string, 1)
		l := ration.NewLimiter(1, ration.Observe(func(e ration.Event) {
			if e.Kind == ration.Started {
				keys <- e.Key
			}
		}))
		keyOf := func(c *client, opts ...grpc.CallOption) string {
			_, err := c.call(t.Context(), desc, abc, opts...)
			require.NoError(t, err)
			return <-keys
		}
		plain, view := serve(t, l.Weight(1), nil, echo), serve(t, l.Key("billing"), nil, echo)
		byMethod := rationgrpc.KeyBy(func(_ context.Context, target, method string) string { return target + method })
		assert.Equal(t, plain.Target(), keyOf(plain))
		assert.Equal(t, "billing", keyOf(view))
		assert.Equal(t, view.Target()+method, keyOf(view, byMethod))
	})
}

func TestPriorityAndCostPassThrough(t *testing.T) {
	forEachKindInVirtualTime(t, func(t *testing.T, desc *grpc.StreamDesc) {
		l, start := ration.NewLimiter(1, ration.Quota(10, time.Minute)), time.Now()
		c := serveInMemory(t, l, quick(), echo)
		l.Pause()
		served := make(chan int, 3)
		for _, priority := range []int{1, 3, 2} {
			go func() {
				ctx, _ := ration.WithCost(ration.WithPriority(t.Context(), priority), 10)
				_, err := c.call(ctx, desc, abc)
				assert.NoError(t, err)
				served <- priority
			}()
			synctest.Wait()
		}
		l.Resume()
		assert.Equal(t, []int{3, 2, 1}, []int{<-served, <-served, <-served})
		assert.GreaterOrEqual(t, time.Since(start), 2*time.Minute)
	})
}

func TestACallWithAnOpenStreamsContextBorrowsItsSlot(t *testing.T) {
	forEachKindInVirtualTime(t, func(t *testing.T, desc *grpc.StreamDesc) {
		l := ration.NewLimiter(1)
		c := serveInMemory(t, l, quick(), headerThenEcho)
		_, err := ration.Do(t.Context(), l, func(ctx context.Context) (string, error) {
			s, err := c.NewStream(ctx, bidi, method)
			require.NoError(t, err)
			_, err = s.Header()
			require.NoError(t, err)
			got, err := c.call(s.Context(), desc, abc)
			require.NoError(t, err)
			assert.Equal(t, "abc", got)
			require.NoError(t, s.CloseSend())
			return readAll(s)
		})
		require.NoError(t, err)
		assert.Zero(t, l.Stats().Running)
	})
}
