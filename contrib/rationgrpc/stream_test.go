package rationgrpc_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationgrpc"
)

func TestAStreamHoldsItsSlotUntilItEnds(t *testing.T) {
	for _, how := range []string{"EOF", "cancel", "closed connection"} {
		for _, answered := range []bool{false, true} {
			t.Run(fmt.Sprint(how, " ", answered), func(t *testing.T) {
				l := ration.NewLimiter(1)
				c := serve(t, l, quick(), func(n int, s grpc.ServerStream) error {
					if answered {
						s.SendHeader(metadata.Pairs("k", "v"))
					}
					return echo(n, s)
				})
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				s, err := c.NewStream(ctx, bidi, method)
				require.NoError(t, err)
				require.NoError(t, s.SendMsg(wrapperspb.String("a")))
				if answered {
					header, _ := s.Header()
					assert.Equal(t, []string{"v"}, header["k"])
				}
				assert.Equal(t, 1, l.Stats().Running)
				switch how {
				case "EOF":
					require.NoError(t, s.CloseSend())
					_, err := readAll(s)
					require.NoError(t, err)
				case "cancel":
					cancel()
				default:
					c.Close()
				}
				requireIdle(t, l)
			})
		}
	}
}

func TestAStreamThatHasBeenAnsweredIsNotRetriedButPausesTheLimiter(t *testing.T) {
	l := ration.NewLimiter(1)
	c := serve(t, l, quick(), func(n int, s grpc.ServerStream) error {
		echo(n, s)
		return withRetryInfo(codes.ResourceExhausted, time.Minute)
	})
	got, err := c.call(t.Context(), bidi, abc, rationgrpc.Idempotent())
	assert.Equal(t, "abc", got)
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	assert.EqualValues(t, 1, c.arrivals.Load())
	assert.Positive(t, l.Key(c.Target()).Stats().ResumesIn)
}

func TestReplayIsBounded(t *testing.T) {
	big := strings.Repeat("x", 300<<10)
	small := []grpc.CallOption{grpc.MaxRetryRPCBufferSize(1 << 10)}
	for name, tc := range map[string]struct {
		parts    []string
		opts     []grpc.CallOption
		replayed bool
	}{
		"small":               {abc, nil, true},
		"under the default":   {[]string{big, big, big}, nil, true},
		"over the default":    {slices.Repeat([]string{big}, 16), nil, false},
		"one large message":   {[]string{big}, small, true},
		"more after that":     {[]string{big, "a", "b"}, small, false},
		"many empty messages": {make([]string, 100), small, false},
	} {
		t.Run(name, func(t *testing.T) {
			c := serve(t, nil, quick(), func(n int, s grpc.ServerStream) error {
				if n < 3 {
					readAll(s)
					return errBusy
				}
				return echo(n, s)
			})
			got, err := c.call(t.Context(), bidi, tc.parts, tc.opts...)
			if tc.replayed {
				require.NoError(t, err)
				assert.True(t, got == strings.Join(tc.parts, ""))
			} else {
				assert.Equal(t, codes.ResourceExhausted, status.Code(err))
				assert.EqualValues(t, 1, c.arrivals.Load())
			}
		})
	}
}

func TestSendDoesNotHangWhenTheServerAnswersAndLeavesDuringAReplay(t *testing.T) {
	replaying := make(chan struct{})
	const parts = 4
	c := serve(t, nil, quick(), func(n int, s grpc.ServerStream) error {
		if n == 1 {
			for range parts {
				s.RecvMsg(new(wrapperspb.StringValue))
			}
			return errBusy
		}
		close(replaying)
		s.SendHeader(metadata.Pairs("k", "v"))
		return status.Error(codes.NotFound, "no")
	})
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	s, err := c.NewStream(ctx, bidi, method, grpc.MaxRetryRPCBufferSize(8<<20))
	require.NoError(t, err)
	big := wrapperspb.String(strings.Repeat("x", 900<<10)) // so that flow control holds the replay up
	for range parts {
		require.NoError(t, s.SendMsg(big))
	}
	<-replaying
	s.SendMsg(big)
	require.NoError(t, ctx.Err(), "SendMsg waited for the deadline")
	_, err = readAll(s)
	assert.Equal(t, codes.NotFound, status.Code(err))
}

func TestLargeUploadsLoseNothingToAServerThatAllowsEight(t *testing.T) {
	const messages = 8
	part := strings.Repeat("x", 128<<10)
	c := serve(t, nil, &ration.RetryPolicy{}, allowEight(func(_ int, s grpc.ServerStream) error {
		all, err := readAll(s)
		if err != nil {
			return err
		}
		return s.SendMsg(wrapperspb.String(fmt.Sprint(len(all))))
	}))
	got, err := ration.Map(t.Context(), make([]int, 64), 64, func(ctx context.Context, _ int) (string, error) {
		return c.call(ctx, kinds["client stream"], slices.Repeat([]string{part}, messages))
	})
	require.NoError(t, err)
	assert.Equal(t, slices.Repeat([]string{fmt.Sprint(messages * len(part))}, 64), got)
}

func TestAnUploadLargerThanTheBufferIsRetriedIfTheServerRefusesItUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := serveInMemory(t, nil, &ration.RetryPolicy{}, func(n int, s grpc.ServerStream) error {
			if n < 5 {
				time.Sleep(time.Second) // so that the client sends all that flow control allows
				return errBusy
			}
			return echo(n, s)
		})
		parts := slices.Repeat([]string{strings.Repeat("x", 500<<10)}, 6)
		got, err := c.call(t.Context(), bidi, parts, grpc.MaxRetryRPCBufferSize(100<<10))
		require.NoError(t, err)
		assert.Equal(t, 6*len(parts[0]), len(got))
	})
}

func TestSendingAndReceivingAtOnceLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	c := serve(t, nil, &ration.RetryPolicy{}, allowEight(func(_ int, s grpc.ServerStream) error {
		for {
			var m wrapperspb.StringValue
			if err := s.RecvMsg(&m); err == io.EOF {
				return nil
			} else if err := cmp.Or(err, s.SendMsg(&m)); err != nil {
				return err
			}
		}
	}))
	const text = "the quick brown fox jumps over the lazy dog"
	got, err := ration.Map(t.Context(), make([]int, 200), 64, func(ctx context.Context, _ int) (string, error) {
		s, err := c.NewStream(ctx, bidi, method)
		if err != nil {
			return "", err
		}
		var sending sync.WaitGroup
		defer sending.Wait()
		sending.Go(func() {
			var m wrapperspb.StringValue
			for _, letter := range text {
				m.Value = string(letter)
				assert.NoError(t, s.SendMsg(&m))
			}
			assert.NoError(t, s.CloseSend())
		})
		return readAll(s)
	})
	require.NoError(t, err)
	assert.Equal(t, slices.Repeat([]string{text}, 200), got)
}

// textCodec carries a *string in the wire format that the test server reads.
type textCodec struct{}

func (textCodec) Name() string { return "text" }
func (textCodec) Marshal(m any) ([]byte, error) {
	if text, ok := m.(*string); ok {
		m = wrapperspb.String(*text)
	}
	return proto.Marshal(m.(proto.Message))
}
func (textCodec) Unmarshal(data []byte, m any) error { return proto.Unmarshal(data, m.(proto.Message)) }

func init() { encoding.RegisterCodec(textCodec{}) }

func TestMessagesThatAreNotProtobufAreReplayed(t *testing.T) {
	for _, codec := range []grpc.CallOption{grpc.ForceCodec(textCodec{}), grpc.CallContentSubtype("Text")} {
		c := serve(t, nil, quick(), func(n int, s grpc.ServerStream) error {
			if n < 3 {
				readAll(s)
				return errBusy
			}
			return echo(n, s)
		})
		s, err := c.NewStream(t.Context(), bidi, method, codec)
		require.NoError(t, err)
		var reused string
		for _, reused = range abc {
			require.NoError(t, s.SendMsg(&reused))
		}
		require.NoError(t, s.CloseSend())
		got, err := readAll(s)
		require.NoError(t, err)
		assert.Equal(t, "abc", got)
	}
}

func TestEveryEndOfAStreamFreesItsSlotAndGoroutines(t *testing.T) {
	type subject struct {
		*client
		s      grpc.ClientStream
		cancel func()
	}
	ends := map[string]func(*testing.T, subject){
		"the only reply": func(t *testing.T, x subject) {
			require.NoError(t, x.s.CloseSend())
			require.NoError(t, x.s.RecvMsg(new(wrapperspb.StringValue)))
		},
		"cancel":            func(_ *testing.T, x subject) { x.cancel() },
		"timeout":           func(*testing.T, subject) { time.Sleep(2 * time.Minute) },
		"closed connection": func(_ *testing.T, x subject) { x.Close() },
		"stopped server": func(t *testing.T, x subject) {
			x.server.Stop()
			assert.Equal(t, codes.Unavailable, status.Code(x.s.RecvMsg(new(wrapperspb.StringValue))))
		},
		"a message that cannot be sent": func(t *testing.T, x subject) {
			assert.Equal(t, codes.Internal, status.Code(x.s.SendMsg(42)))
			assert.Equal(t, codes.Internal, status.Code(x.s.RecvMsg(new(wrapperspb.StringValue))))
		},
		"a send after CloseSend": func(t *testing.T, x subject) {
			require.NoError(t, x.s.CloseSend())
			assert.Equal(t, codes.Internal, status.Code(x.s.SendMsg(wrapperspb.String("late"))))
		},
	}
	for name, end := range ends {
		for when, handle := range map[string]handler{"before headers": echo, "after headers": headerThenEcho} {
			t.Run(name+" "+when, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					l := ration.NewLimiter(1)
					c := serveInMemory(t, l, &ration.RetryPolicy{Timeout: time.Minute}, handle)
					ctx, stop := context.WithCancel(context.Background())
					defer stop()
					s, err := c.NewStream(ctx, kinds["client stream"], method)
					require.NoError(t, err)
					require.NoError(t, s.SendMsg(wrapperspb.String("a")))
					synctest.Wait()
					require.Equal(t, 1, l.Stats().Running)
					end(t, subject{c, s, stop})
					synctest.Wait()
					assert.Zero(t, l.Stats().Running)
					assert.NotContains(t, allStacks(), "rationgrpc.StreamClientInterceptor")
				})
			})
		}
	}
}

func allStacks() string {
	stacks := make([]byte, 4<<20)
	return string(stacks[:runtime.Stack(stacks, true)])
}

func TestALaterInterceptorsPanicReachesTheCaller(t *testing.T) {
	for _, goodAttempts := range []int{0, 1} {
		l, attempts := ration.NewLimiter(1), 0
		later := func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			if attempts++; attempts > goodAttempts {
				panic("boom")
			}
			return open(ctx, desc, cc, method, opts...)
		}
		c := serve(t, l, quick(), failWith(withRetryInfo(codes.ResourceExhausted, time.Millisecond)), grpc.WithChainStreamInterceptor(later))
		_, err := ration.Recover(func(ctx context.Context) (string, error) { return c.call(ctx, bidi, []string{"a"}) })(t.Context())
		var panicked *ration.PanicError
		require.ErrorAs(t, err, &panicked)
		assert.Equal(t, "boom", panicked.Value)
		requireIdle(t, l)
	}
}
