package rationgrpc_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationgrpc"
)

func TestWhatIsRetried(t *testing.T) {
	const wait = 20 * time.Millisecond
	unavailable, aborted := status.Error(codes.Unavailable, "gone"), status.Error(codes.Aborted, "conflict")
	internal := status.Error(codes.Internal, "bug")
	always, never := func(error) bool { return true }, func(error) bool { return false }
	cases := map[string]struct {
		err        error
		pushback   []string
		idempotent bool
		retryIf    func(error) bool
		attempts   int
		atLeast    time.Duration
	}{
		"exhausted":                       {err: errBusy, attempts: 3},
		"RetryInfo":                       {err: withRetryInfo(codes.Unavailable, wait), attempts: 3, atLeast: 2 * wait},
		"pushback":                        {err: unavailable, pushback: []string{"20"}, attempts: 3, atLeast: 2 * wait},
		"negative pushback":               {err: errBusy, pushback: []string{"-1"}, attempts: 1},
		"unreadable pushback":             {err: unavailable, pushback: []string{"soon"}, idempotent: true, attempts: 1},
		"repeated pushback":               {err: errBusy, pushback: []string{"1", "1"}, attempts: 1},
		"endless pushback":                {err: errBusy, pushback: []string{"9223372036854775807"}, attempts: 1},
		"reset":                           {err: status.Error(codes.ResourceExhausted, "stream terminated by RST_STREAM with error code: ENHANCE_YOUR_CALM"), attempts: 1},
		"unavailable":                     {err: unavailable, attempts: 1},
		"If alone":                        {err: unavailable, retryIf: always, attempts: 1},
		"If rules out":                    {err: errBusy, retryIf: never, attempts: 1},
		"idempotent":                      {err: unavailable, idempotent: true, attempts: 3},
		"idempotent answer":               {err: aborted, idempotent: true, attempts: 1},
		"idempotent with If":              {err: aborted, idempotent: true, retryIf: always, attempts: 1},
		"internal":                        {err: internal, attempts: 1},
		"idempotent internal":             {err: internal, idempotent: true, attempts: 3},
		"idempotent, If rules out":        {err: internal, idempotent: true, retryIf: never, attempts: 1},
		"data loss":                       {err: status.Error(codes.DataLoss, "lost"), idempotent: true, attempts: 1},
		"internal with a wait":            {err: withRetryInfo(codes.Internal, wait), attempts: 1},
		"idempotent internal with a wait": {err: withRetryInfo(codes.Internal, wait), idempotent: true, attempts: 3, atLeast: 2 * wait},
		"an answer with a wait":           {err: withRetryInfo(codes.Aborted, wait), idempotent: true, attempts: 1},
		"cancelled by the server":         {err: status.Error(codes.Canceled, "left"), idempotent: true, attempts: 1},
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

func TestAMethodsIdempotencyLevelCounts(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		for method, attempts := range map[string]int{"IDEMPOTENT": 3, "NO_SIDE_EFFECTS": 3, "IDEMPOTENCY_UNKNOWN": 1, "Missing": 1} {
			c := serve(t, nil, quick(), failWith(status.Error(codes.Unavailable, "gone")))
			c.method = "/test.Levels/" + method
			_, err := c.call(t.Context(), desc, abc)
			assert.Equal(t, codes.Unavailable, status.Code(err))
			assert.EqualValues(t, attempts, c.arrivals.Load(), method)
		}
	})
}

// As generated code would, this registers a service. It has one method for each idempotency_level, named after it.
func init() {
	service := &descriptorpb.ServiceDescriptorProto{Name: new("Levels")}
	for level, name := range descriptorpb.MethodOptions_IdempotencyLevel_name {
		service.Method = append(service.Method, &descriptorpb.MethodDescriptorProto{
			Name: &name, InputType: new("Message"), OutputType: new("Message"),
			Options: &descriptorpb.MethodOptions{IdempotencyLevel: new(descriptorpb.MethodOptions_IdempotencyLevel(level))},
		})
	}
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("levels.proto"), Package: new("test"), Service: []*descriptorpb.ServiceDescriptorProto{service},
		MessageType: []*descriptorpb.DescriptorProto{{Name: new("Message")}},
	}, nil)
	if err != nil {
		panic(err)
	}
	if err := protoregistry.GlobalFiles.RegisterFile(file); err != nil {
		panic(err)
	}
}

func TestACallIsNotTakenForUnsentBecauseALaterInterceptorDropsItsOptions(t *testing.T) {
	dropOptions := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, _ ...grpc.CallOption) error {
		return invoke(ctx, method, req, reply, cc)
	}
	c := serve(t, nil, quick(), failWith(status.Error(codes.Unavailable, "gone")), grpc.WithChainUnaryInterceptor(dropOptions))
	_, err := c.call(t.Context(), nil, abc)
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.EqualValues(t, 1, c.arrivals.Load())
}

func TestAFailureThatIsNotRetriedIsNotReportedAsARetry(t *testing.T) {
	forEachKind(t, func(t *testing.T, desc *grpc.StreamDesc) {
		var retries atomic.Int32
		l := ration.NewLimiter(1, ration.Observe(func(e ration.Event) {
			if e.Kind == ration.Retrying {
				retries.Add(1)
			}
		}))
		p := &ration.RetryPolicy{OnRetry: func(int, error, time.Duration) { retries.Add(1) }}
		_, err := serve(t, l, p, failWith(status.Error(codes.Internal, "bug"))).call(t.Context(), desc, abc)
		assert.EqualError(t, err, "rpc error: code = Internal desc = bug")
		assert.Zero(t, retries.Load())
	})
}
