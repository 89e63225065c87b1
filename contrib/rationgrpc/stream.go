package rationgrpc

import (
	"context"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/ration/ration"
)

const (
	defaultReplayBytes = 256 << 10 // as for gRPC's own retries
	messageOverhead    = 64        // about what a copy costs beyond its data, so that empty messages are bounded too
)

// StreamClientInterceptor limits streams by l and retries them by p. A nil l means no limit, and a nil p one attempt.
// It copies p, and panics if p is invalid.
//
// Opening a stream waits for a slot. The stream holds that until RecvMsg returns an error or the only reply, or its
// context ends, or the connection is closed. As always in gRPC, read a stream to its end or cancel it.
//
// A stream can be retried until the server sends headers or a message. What was sent is then sent again, and SendMsg
// waits meanwhile. For that, the first message is kept, and later ones up to 256 KiB in all, or what
// [grpc.MaxRetryRPCBufferSize] says. A stream that sends more, or anything but a [proto.Message], is not retried.
//
// The policy's Timeout covers an attempt to the end of the stream. Streams are never hedged.
func StreamClientInterceptor(l *ration.Limiter, p *ration.RetryPolicy) grpc.StreamClientInterceptor {
	newRunner(l, p, true) // so that a bad Hedge panics here too
	attempts, retries := newRunner(l, p, false), p != nil && p.Attempts != 1

	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		c, s := newCall(opts), newStream(ctx, desc, opts)
		s.committed = !retries
		s.open = func(ctx context.Context, extra grpc.CallOption) (grpc.ClientStream, error) {
			return open(ctx, desc, cc, method, append(slices.Clip(c.opts), extra)...)
		}
		c.attempt = s.attempt
		// An attempt lasts as long as its stream, so the attempts need a goroutine of their own.
		go func() {
			r, err := attempts.run(s.ctx, c)
			c.finish(err)
			s.finish(r, err)
		}()
		if !s.awaitOpening() {
			return nil, s.err
		}
		return s, nil
	}
}

// A stream is what the caller holds, while the attempts beneath it come and go.
type stream struct {
	ctx         context.Context
	cancel      context.CancelFunc
	desc        *grpc.StreamDesc
	open        func(context.Context, grpc.CallOption) (grpc.ClientStream, error)
	replayLimit int

	mu        sync.Mutex
	changed   sync.Cond
	opened    bool              // some attempt has had a stream
	sender    grpc.ClientStream // the current attempt's, once it has caught up with sent
	answered  *answered         // the attempt to which the server has responded, which is the last
	committed bool              // there can be no retry, so nothing is kept
	sent      []proto.Message   // copies, since the caller may reuse a message
	sentBytes int
	sendEnded bool

	done    bool // the slot is released, and the two below are set
	err     error
	trailer metadata.MD
}

type answered struct {
	grpc.ClientStream
	end func(error) // tells the attempt how the stream ended
}

func newStream(ctx context.Context, desc *grpc.StreamDesc, opts []grpc.CallOption) *stream {
	s := &stream{desc: desc, replayLimit: defaultReplayBytes}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.changed.L = &s.mu
	for _, opt := range opts {
		if opt, ok := opt.(grpc.MaxRetryRPCBufferSizeCallOption); ok {
			s.replayLimit = opt.MaxRetryRPCBufferSize
		}
	}
	return s
}

// update makes a change that the caller may be waiting for.
func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// attempt opens one stream, and returns when that has ended.
func (s *stream) attempt(ctx context.Context) *result {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 1)
	end := func(err error) {
		select {
		case ended <- err:
		default:
		}
	}
	// OnFinish reports the ends that RecvMsg may never be called to see, such as a closed connection.
	inner, err := s.open(ctx, grpc.OnFinish(end))
	if err != nil {
		return &result{err: err, unsent: true}
	}
	var sent []proto.Message // taken now, because a response drops the stream's own list
	s.update(func() { s.opened, sent = true, s.sent })

	// The replay has its own goroutine, since the server may not read on until its responses have been read.
	var replaying sync.WaitGroup
	replaying.Go(func() { s.replay(inner, sent) })

	r := new(result)
	if header, _ := inner.Header(); header == nil {
		// It ended without a response, so no message can arrive here, only the status.
		r.err = inner.RecvMsg(new(emptypb.Empty))
		r.trailer = inner.Trailer()
	} else {
		s.update(func() {
			s.answered = &answered{inner, end}
			s.commit()
		})
		select {
		case r.err = <-ended:
			r.trailer = inner.Trailer()
		case <-ctx.Done():
			r.err = status.FromContextError(ctx.Err()).Err()
		}
	}
	if r.err == io.EOF {
		r.err = nil
	}
	cancel()
	replaying.Wait()
	s.update(func() { s.sender, r.committed = nil, s.committed })
	return r
}

// replay sends inner what earlier attempts were sent, and then lets the caller send on it.
func (s *stream) replay(inner grpc.ClientStream, sent []proto.Message) {
	for _, m := range sent {
		if inner.SendMsg(m) != nil {
			break // the stream has ended, which the caller must still be able to learn by sending
		}
	}
	var sendEnded bool
	s.update(func() { s.sender, sendEnded = inner, s.sendEnded })
	if sendEnded {
		_ = inner.CloseSend() // a failure shows in the stream's status
	}
}

// commit and keep need s.mu.
func (s *stream) commit() { s.committed, s.sent = true, nil }

func (s *stream) keep(m any) {
	if s.committed {
		return
	}
	message, ok := m.(proto.Message)
	if !ok {
		s.commit()
		return
	}
	s.sentBytes += proto.Size(message) + messageOverhead
	if s.sentBytes > s.replayLimit && len(s.sent) > 0 {
		s.commit()
		return
	}
	s.sent = append(s.sent, proto.Clone(message))
}

func (s *stream) finish(r *result, err error) {
	s.update(func() {
		s.done, s.err = true, err
		if r != nil {
			s.trailer = r.trailer
		}
		s.commit()
	})
	s.cancel()
}

// await returns once ready, which is called under s.mu, is true, or else once the stream is done.
func (s *stream) await(ready func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !ready() && !s.done {
		s.changed.Wait()
	}
}

func (s *stream) awaitOpening() (opened bool) {
	s.await(func() bool {
		opened = s.opened
		return opened
	})
	return opened
}

// awaitAnswer returns nil if the stream ends without a response.
func (s *stream) awaitAnswer() (a *answered) {
	s.await(func() bool {
		a = s.answered
		return a != nil
	})
	return a
}

func (s *stream) awaitDone() { s.await(func() bool { return false }) }

func (s *stream) SendMsg(m any) error {
	s.mu.Lock()
	if s.sendEnded {
		s.mu.Unlock()
		s.cancel() // gRPC also ends a stream for this
		return status.Error(codes.Internal, "SendMsg called after CloseSend")
	}
	for s.sender == nil && !s.done {
		s.changed.Wait()
	}
	s.keep(m)
	inner, kept := s.sender, !s.committed
	s.mu.Unlock()

	err := io.EOF
	if inner != nil {
		err = inner.SendMsg(m)
	}
	// EOF means that the attempt has ended. A kept message goes with the next one, if there is one. Generated code for
	// a single request would take EOF for the call's error, and never ask RecvMsg for the status.
	if err == io.EOF && (kept || !s.desc.ClientStreams) {
		return nil
	}
	return err
}

func (s *stream) CloseSend() error {
	s.mu.Lock()
	inner, again := s.sender, s.sendEnded
	s.sendEnded = true
	s.mu.Unlock()
	if inner == nil || again { // the next replay sees to it, or it has been done
		return nil
	}
	return inner.CloseSend()
}

func (s *stream) RecvMsg(m any) error {
	a := s.awaitAnswer()
	if a == nil {
		if s.err == nil {
			return io.EOF
		}
		return s.err
	}
	err := a.RecvMsg(m)
	if err != nil || !s.desc.ServerStreams {
		a.end(err)
		s.awaitDone() // so that the caller's next call finds the slot free and the outcome known
	}
	return err
}

func (s *stream) Header() (metadata.MD, error) {
	if a := s.awaitAnswer(); a != nil {
		return a.Header()
	}
	return nil, nil // as in gRPC, RecvMsg has the status
}

func (s *stream) Trailer() metadata.MD {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.trailer
}

func (s *stream) Context() context.Context {
	s.mu.Lock()
	a := s.answered
	s.mu.Unlock()
	if a != nil {
		return a.Context()
	}
	return s.ctx
}
