package rationgrpc_test

import (
	"cmp"
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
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
	server   *grpc.Server
	arrivals atomic.Int32
	method   string // "": the constant
}

// A handler gets each call's number, counted from 1.
type handler func(n int, s grpc.ServerStream) error

func interceptors(l *ration.Limiter, p *ration.RetryPolicy) []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(rationgrpc.UnaryClientInterceptor(l, p)),
		grpc.WithChainStreamInterceptor(rationgrpc.StreamClientInterceptor(l, p)),
	}
}

// serve starts a server on loopback, and connects to it through the interceptors.
func serve(t testing.TB, l *ration.Limiter, p *ration.RetryPolicy, handle handler, opts ...grpc.DialOption) *client {
	return serveOnLoopback(t, handle, append(interceptors(l, p), opts...))
}

func serveOnLoopback(t testing.TB, handle handler, opts []grpc.DialOption) *client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return connect(t, listener, handle, opts)
}

// serveInMemory is serve for a synctest bubble, which also fails the test if any goroutine is left.
func serveInMemory(t *testing.T, l *ration.Limiter, p *ration.RetryPolicy, handle handler) *client {
	fixedWindow := grpc.StaticStreamWindowSize(64 << 10) // a round trip of no time would let the window grow without end
	listener := bufconn.Listen(64 << 10)
	dial := func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }
	return connect(t, listener, handle, append(interceptors(l, p), grpc.WithContextDialer(dial)), fixedWindow)
}

func connect(t testing.TB, listener net.Listener, handle handler, opts []grpc.DialOption, serverOpts ...grpc.ServerOption) *client {
	c := new(client)
	everyMethod := grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error { return handle(int(c.arrivals.Add(1)), s) })
	c.server = grpc.NewServer(append(serverOpts, grpc.MaxRecvMsgSize(1<<20), everyMethod)...)
	go c.server.Serve(listener)
	t.Cleanup(c.server.Stop)
	var err error
	c.ClientConn, err = grpc.NewClient("passthrough:///"+listener.Addr().String(),
		append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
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
	method := cmp.Or(c.method, method)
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

func forEachKindInVirtualTime(t *testing.T, test func(*testing.T, *grpc.StreamDesc)) {
	for name, desc := range kinds {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, desc) }) })
	}
}

func failWith(err error) handler { return func(int, grpc.ServerStream) error { return err } }

// allowEight refuses any call beyond eight at once.
func allowEight(handle handler) handler {
	slots := make(chan struct{}, 8)
	return func(n int, s grpc.ServerStream) error {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		default:
			return errBusy
		}
		time.Sleep(10 * time.Millisecond)
		return handle(n, s)
	}
}

func headerThenEcho(n int, s grpc.ServerStream) error {
	if err := s.SendHeader(metadata.Pairs("k", "v")); err != nil {
		return err
	}
	return echo(n, s)
}
