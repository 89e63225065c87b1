package rationgrpc

import (
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

var errMessageWithoutHeader = status.Error(codes.Internal, "rationgrpc: a stream gave a message but no header")

// A streamAttempt is one of the gRPC streams beneath a caller's stream.
type streamAttempt struct {
	grpc.ClientStream
	ctx    context.Context
	cancel context.CancelFunc
	ending chan ending // holds the first
}

// An ending is how a streamAttempt ended.
type ending struct {
	err        error
	hasTrailer bool // gRPC has closed the stream, so its trailer is safe to read
}

func newStreamAttempt(ctx context.Context) *streamAttempt {
	a := &streamAttempt{ending: make(chan ending, 1)}
	a.ctx, a.cancel = context.WithCancel(ctx)
	return a
}

// end does nothing the second time.
func (a *streamAttempt) end(e ending) {
	select {
	case a.ending <- e:
	default:
	}
	a.cancel()
}

// onFinish hears of the ends that nobody may call RecvMsg to see: a closed connection, or a service config's timeout.
// Other errors are taken from RecvMsg, once later interceptors have had their say.
func (a *streamAttempt) onFinish(err error) {
	if code := status.Code(err); code == codes.Canceled || code == codes.DeadlineExceeded {
		a.end(ending{err: err, hasTrailer: true})
	}
}

// send returns io.EOF if the attempt had ended already. Any other error ends it.
func (a *streamAttempt) send(m any) error {
	err := a.SendMsg(m)
	if errors.Is(err, io.EOF) {
		return io.EOF
	}
	if err != nil {
		a.end(ending{err: err})
	}
	return err
}

func (a *streamAttempt) sendAll(messages []any) error {
	for _, m := range messages {
		if err := a.send(m); err != nil {
			return err
		}
	}
	return nil
}

// awaitAnswer reports whether the server has responded with headers. If not, the attempt has ended.
func (a *streamAttempt) awaitAnswer() (answered bool) {
	header, err := a.Header()
	if err != nil {
		a.end(ending{err: err})
		return false
	}
	if header == nil { // no message can arrive now, only the status
		a.end(ending{err: cmp.Or(a.RecvMsg(new(emptypb.Empty)), errMessageWithoutHeader), hasTrailer: true})
	}
	return header != nil
}

func (a *streamAttempt) awaitEnd() *result {
	<-a.ctx.Done()
	a.end(ending{err: status.FromContextError(a.ctx.Err()).Err()})
	e, r := <-a.ending, new(result)
	if e.err != io.EOF {
		r.err = e.err
	}
	if e.hasTrailer {
		r.trailer = a.Trailer()
	}
	return r
}
