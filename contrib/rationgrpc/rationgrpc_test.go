package rationgrpc_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationgrpc"
)

const method = "/test.Echo/Call"

var (
	errBusy = status.Error(codes.ResourceExhausted, "busy")
	bidi    = &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
	// A nil description stands for a unary call.
	kinds = map[string]*grpc.StreamDesc{
		"unary": nil, "server stream": {ServerStreams: true}, "client stream": {ClientStreams: true}, "bidi": bidi,
	}
)

func quick() *ration.RetryPolicy {
	return &ration.RetryPolicy{Attempts: 3, Backoff: ration.Fixed(time.Millisecond)}
}

type client struct {
	*grpc.ClientConn
	arrivals atomic.Int32
}

// serve starts a server on loopback. handle gets each call's number, counted from 1.
func serve(t *testing.T, l *ration.Limiter, p *ration.RetryPolicy, handle func(int, grpc.ServerStream) error) *client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	c := new(client)
	server := grpc.NewServer(grpc.MaxRecvMsgSize(1<<20), grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error {
		return handle(int(c.arrivals.Add(1)), s)
	}))
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	c.ClientConn, err = grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(rationgrpc.UnaryClientInterceptor(l, p)),
		grpc.WithStreamInterceptor(rationgrpc.StreamClientInterceptor(l, p)))
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func readAll(s interface{ RecvMsg(any) error }) (all string, err error) {
	for {
		var m wrapperspb.StringValue
		if err := s.RecvMsg(&m); err == io.EOF {
			return all, nil
		} else if err != nil {
			return all, err
		}
		all += m.Value
	}
}

// echo replies with all that it was sent, joined.
func echo(_ int, s grpc.ServerStream) error {
	all, err := readAll(s)
	if err != nil {
		return err
	}
	return s.SendMsg(wrapperspb.String(all))
}

func hang(_ int, s grpc.ServerStream) error {
	<-s.Context().Done()
	return s.Context().Err()
}

// call sends parts as generated code would, and joined if desc allows only one message.
func (c *client) call(ctx context.Context, desc *grpc.StreamDesc, parts []string, opts ...grpc.CallOption) (string, error) {
	var m wrapperspb.StringValue
	if desc == nil {
		err := c.Invoke(ctx, method, wrapperspb.String(strings.Join(parts, "")), &m, opts...)
		return m.Value, err
	}
	s, err := c.NewStream(ctx, desc, method, opts...)
	if err != nil {
		return "", err
	}
	if !desc.ClientStreams {
		parts = []string{strings.Join(parts, "")}
	}
	for _, part := range parts {
		m.Value = part // reused, so a replay needs copies
		if err := s.SendMsg(&m); err == io.EOF && desc.ClientStreams {
			break
		} else if err != nil {
			return "", err
		}
	}
	if err := s.CloseSend(); err != nil {
		return "", err
	}
	if desc.ServerStreams {
		return readAll(s)
	}
	err = s.RecvMsg(&m)
	return m.Value, err
}

var abc = []string{"a", "b", "c"}

func forEachKind(t *testing.T, test func(*testing.T, *grpc.StreamDesc)) {
	t.Parallel()
	for name, desc := range kinds {
		t.Run(name, func(t *testing.T) { test(t, desc) })
	}
}

func requireIdle(t *testing.T, l *ration.Limiter) {
	require.Eventually(t, func() bool { return l.Stats().Running == 0 }, 10*time.Second, time.Millisecond)
}

func withRetryInfo(code codes.Code, wait time.Duration) error {
	st, _ := status.New(code, "later").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
	return st.Err()
}

func TestSixtyFourWorkersLoseNothingToAServerThatAllowsEight(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		t.Parallel()
		const calls = 400
		slots, l := make(chan struct{}, 8), ration.NewLimiter(ration.Unlimited)
		var served atomic.Int32
		c := serve(t, l, &ration.RetryPolicy{}, func(n int, s grpc.ServerStream) error {
			select {
			case slots <- struct{}{}:
				defer func() { <-slots }()
			default:
				return errBusy
			}
			served.Add(1)
			time.Sleep(10 * time.Millisecond)
			return echo(n, s)
		})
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

func TestWhatIsRetried(t *testing.T) {
	const wait = 20 * time.Millisecond
	unavailable, aborted := status.Error(codes.Unavailable, "gone"), status.Error(codes.Aborted, "conflict")
	always, never := func(error) bool { return true }, func(error) bool { return false }
	cases := map[string]struct {
		err        error
		pushback   []string
		idempotent bool
		retryIf    func(error) bool
		attempts   int
		atLeast    time.Duration
	}{
		"exhausted":           {err: errBusy, attempts: 3},
		"RetryInfo":           {err: withRetryInfo(codes.Unavailable, wait), attempts: 3, atLeast: 2 * wait},
		"pushback":            {err: unavailable, pushback: []string{"20"}, attempts: 3, atLeast: 2 * wait},
		"negative pushback":   {err: errBusy, pushback: []string{"-1"}, attempts: 1},
		"unreadable pushback": {err: unavailable, pushback: []string{"soon"}, idempotent: true, attempts: 1},
		"repeated pushback":   {err: errBusy, pushback: []string{"1", "1"}, attempts: 1},
		"endless pushback":    {err: errBusy, pushback: []string{"9223372036854775807"}, attempts: 1},
		"reset":               {err: status.Error(codes.ResourceExhausted, "stream terminated by RST_STREAM with error code: ENHANCE_YOUR_CALM"), attempts: 1},
		"unavailable":         {err: unavailable, attempts: 1},
		"If alone":            {err: unavailable, retryIf: always, attempts: 1},
		"If rules out":        {err: errBusy, retryIf: never, attempts: 1},
		"idempotent":          {err: unavailable, idempotent: true, attempts: 3},
		"idempotent answer":   {err: aborted, idempotent: true, attempts: 1},
		"idempotent with If":  {err: aborted, idempotent: true, retryIf: always, attempts: 3},
	}
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		for name, tc := range cases {
			t.Run(name, func(t *testing.T) {
				p := quick()
				p.If = tc.retryIf
				c := serve(t, ration.NewLimiter(1), p, func(n int, s grpc.ServerStream) error {
					s.SetTrailer(metadata.MD{"grpc-retry-pushback-ms": tc.pushback, "n": {fmt.Sprint(n)}})
					return tc.err
				})
				var trailer metadata.MD
				var finishes []error
				opts := []grpc.CallOption{grpc.Trailer(&trailer), grpc.OnFinish(func(err error) { finishes = append(finishes, err) })}
				if tc.idempotent {
					opts = append(opts, rationgrpc.Idempotent())
				}
				start := time.Now()
				_, err := c.call(t.Context(), desc, abc, opts...)
				assert.True(t, proto.Equal(status.Convert(tc.err).Proto(), status.Convert(err).Proto()), "%v", err)
				assert.EqualValues(t, tc.attempts, c.arrivals.Load())
				assert.GreaterOrEqual(t, time.Since(start), tc.atLeast)
				assert.Equal(t, []string{fmt.Sprint(tc.attempts)}, trailer["n"])
				assert.Equal(t, []error{err}, finishes)
			})
		}
	})
}

func TestACallThatWasNeverSentIsRetried(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		p, retries := quick(), 0
		p.OnRetry = func(int, error, time.Duration) { retries++ }
		conn, err := grpc.NewClient("passthrough:///nowhere", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return nil, net.ErrClosed }),
			grpc.WithUnaryInterceptor(rationgrpc.UnaryClientInterceptor(nil, p)),
			grpc.WithStreamInterceptor(rationgrpc.StreamClientInterceptor(nil, p)))
		require.NoError(t, err)
		defer conn.Close()
		_, err = (&client{ClientConn: conn}).call(t.Context(), desc, abc)
		assert.Equal(t, codes.Unavailable, status.Code(err))
		assert.Equal(t, 2, retries)
	})
}

func TestAnOversizedMessageIsNotThrottling(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		l, p := ration.NewLimiter(1), quick()
		p.OnRetry = func(_ int, err error, _ time.Duration) { t.Error("retried:", err) }
		c := serve(t, l, p, echo)
		for _, opt := range []grpc.CallOption{grpc.MaxCallSendMsgSize(1), grpc.MaxCallRecvMsgSize(1)} {
			_, err := c.call(t.Context(), desc, abc, opt)
			assert.Equal(t, codes.ResourceExhausted, status.Code(err))
		}
		_, err := c.call(t.Context(), desc, []string{strings.Repeat("x", 1<<20)}) // too much for the server
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
		requireIdle(t, l)
	})
}

func TestFailuresOpenABreakerAndAnswersDoNot(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		t.Parallel()
		failWith := func(code codes.Code) *client {
			return serve(t, ration.NewLimiter(1, ration.Breaker()), quick(), func(n int, s grpc.ServerStream) error {
				if n == 1 {
					return echo(n, s)
				}
				return status.Error(code, "no")
			})
		}
		answering, failing := failWith(codes.NotFound), failWith(codes.Unavailable)
		for i := 0; ; i++ {
			require.Less(t, i, 500, "the breaker never opened")
			_, err := answering.call(t.Context(), desc, abc)
			require.NotErrorIs(t, err, ration.ErrUnavailable)
			_, err = failing.call(t.Context(), desc, abc)
			if strings.Contains(fmt.Sprint(err), "ration") {
				assert.ErrorIs(t, err, ration.ErrUnavailable)
				assert.Equal(t, codes.Unavailable, status.Code(err))
				break
			}
			time.Sleep(20 * time.Millisecond)
		}
		_, err := answering.call(t.Context(), desc, abc)
		assert.Equal(t, codes.NotFound, status.Code(err))
	})
}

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

		ctx, cancel = context.WithCancel(t.Context())
		defer cancel()
		p := &ration.RetryPolicy{Backoff: ration.Fixed(time.Hour), OnRetry: func(int, error, time.Duration) { cancel() }}
		_, err = serve(t, nil, p, func(int, grpc.ServerStream) error { return errBusy }).call(ctx, desc, abc)
		assert.Equal(t, codes.Canceled, status.Code(err))
	})
}

func TestATimeoutIsRetriedOnlyIfIdempotent(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		p, retries := quick(), 0
		p.Timeout, p.OnRetry = 20*time.Millisecond, func(int, error, time.Duration) { retries++ }
		c := serve(t, nil, p, hang)
		_, err := c.call(t.Context(), desc, abc)
		assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
		assert.Zero(t, retries)
		_, err = c.call(t.Context(), desc, abc, rationgrpc.Idempotent())
		assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
		assert.Equal(t, 2, retries)
	})
}

func TestWithoutALimiterOrAPolicy(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		got, err := serve(t, nil, nil, echo).call(t.Context(), desc, abc)
		require.NoError(t, err)
		assert.Equal(t, "abc", got)
	})
}

func TestACallInsideATaskOfTheSameLimiterDoesNotDeadlock(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		t.Parallel()
		l := ration.NewLimiter(1)
		c := serve(t, l, quick(), echo)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		_, err := ration.Do(ctx, l, func(ctx context.Context) (string, error) { return c.call(ctx, desc, abc) })
		require.NoError(t, err)
	})
}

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
	assert.Positive(t, l.Stats().ResumesIn)
}

func TestReplayIsBounded(t *testing.T) {
	big := strings.Repeat("x", 300<<10)
	for name, tc := range map[string]struct {
		parts    []string
		opts     []grpc.CallOption
		replayed bool
	}{
		"small":             {abc, nil, true},
		"one large message": {[]string{big}, nil, true},
		"too much":          {[]string{"a", big}, nil, false},
		"a larger buffer":   {[]string{"a", big}, []grpc.CallOption{grpc.MaxRetryRPCBufferSize(1 << 20)}, true},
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

func TestOnlyIdempotentCallsAreHedgedAndTheWinnerIsReported(t *testing.T) {
	t.Parallel()
	c := serve(t, ration.NewLimiter(ration.Unlimited), &ration.RetryPolicy{Hedge: 0.2}, func(n int, s grpc.ServerStream) error {
		if n%10 == 0 {
			time.Sleep(20 * time.Millisecond)
		}
		s.SetHeader(metadata.Pairs("n", fmt.Sprint(n)))
		return s.SendMsg(wrapperspb.String(fmt.Sprint(n)))
	})
	extraAttempts := func(opts ...grpc.CallOption) int {
		const calls = 400
		before := c.arrivals.Load()
		_, err := ration.Map(t.Context(), make([]int, calls), 4, func(ctx context.Context, _ int) (string, error) {
			var header metadata.MD
			got, err := c.call(ctx, nil, abc, append([]grpc.CallOption{grpc.Header(&header)}, opts...)...)
			assert.Equal(t, []string{got}, header["n"])
			return got, err
		})
		require.NoError(t, err)
		return int(c.arrivals.Load()-before) - calls
	}
	assert.Zero(t, extraAttempts())
	assert.Positive(t, extraAttempts(rationgrpc.Idempotent()))
}

func TestABadPolicyPanics(t *testing.T) {
	assert.Panics(t, func() { rationgrpc.UnaryClientInterceptor(nil, &ration.RetryPolicy{Timeout: -1}) })
	assert.Panics(t, func() { rationgrpc.StreamClientInterceptor(nil, &ration.RetryPolicy{Hedge: 2}) })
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
