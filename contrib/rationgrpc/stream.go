package rationgrpc

import (
	"cmp"
	"context"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ration/ration"
	"github.com/ration/ration/internal/adapter"
)

// StreamClientInterceptor limits streams by l and retries them by p, which are as in [UnaryClientInterceptor].
//
// Opening a stream waits for a slot. The stream holds that until RecvMsg returns an error or the only reply, SendMsg
// fails with anything but io.EOF, its context ends, or the connection is closed. As always in gRPC, read a stream to
// its end or cancel it. A call that is made meanwhile needs a slot too.
//
// A stream can be retried until the server sends headers or a message. What was sent is then sent again, and SendMsg
// waits meanwhile. Copies are kept for that, until a stream that has sent 4 MiB, or what [grpc.MaxRetryRPCBufferSize]
// says, sends another message.
//
// The policy's Timeout covers an attempt to the end of the stream. Streams are never hedged. The policy's functions,
// and later interceptors, run on a goroutine that ends with the stream. If they panic, the opening or RecvMsg raises
// a [*ration.PanicError].
func StreamClientInterceptor(l *ration.Limiter, p *ration.RetryPolicy) grpc.StreamClientInterceptor {
	cfg := newConfig(l, p)
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		c := cfg.newCall(ctx, cc, method, opts)
		s := newStream(ctx, desc, opts)
		if cfg.policy.Attempts == 1 {
			s.sent.drop()
		}
		s.open = func(ctx context.Context, extra ...grpc.CallOption) (grpc.ClientStream, error) {
			return open(ctx, desc, cc, method, c.optionsWith(extra...)...)
		}
		c.attempt = s.attempt
		// An attempt lasts as long as its stream, so the attempts need a goroutine of their own.
		defer s.activity.enter().leave()
		adapter.Go(ctx, func() {
			r, err := ration.Recover(c.runStream)(s.ctx)
			c.finish(err)
			s.finish(r, err)
		})
		if !s.awaitOpening() {
			return nil, s.failure()
		}
		return s, nil
	}
}

// A stream is what the caller holds, while the attempts beneath it come and go.
type stream struct {
	ctx    context.Context
	cancel context.CancelFunc
	desc   *grpc.StreamDesc
	open   func(context.Context, ...grpc.CallOption) (grpc.ClientStream, error)

	activity activity

	mu        sync.Mutex
	changed   sync.Cond
	opened    bool           // some attempt has had a stream
	sender    *streamAttempt // the current attempt, once it has caught up with sent
	answered  *streamAttempt // the attempt to which the server has responded, which is the last
	sent      replayBuffer
	sendEnded bool

	done    bool // the slot is released, and the two below are set
	err     error
	trailer metadata.MD
}

func newStream(ctx context.Context, desc *grpc.StreamDesc, opts []grpc.CallOption) *stream {
	s := &stream{desc: desc, sent: newReplayBuffer(opts)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.changed.L = &s.mu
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
	s.activity.follow(ctx)
	a := newStreamAttempt(ctx)
	defer a.cancel()
	s.mu.Lock()
	sent, opts := s.sent.messages, s.sent.replayOptions() // nothing is added until there is a sender
	s.mu.Unlock()
	var err error
	a.ClientStream, err = s.open(a.ctx, append(opts, grpc.OnFinish(a.onFinish))...)
	if err != nil {
		return &result{err: err, unsent: true}
	}

	var replaying sync.WaitGroup
	isAnswered := make(chan bool, 1)
	if len(sent) == 0 {
		s.letCallerSend(a)
	} else { // on its own goroutine, as the server may not read on until its responses have been read
		replaying.Go(func() {
			// After a refusal the caller waits for the next attempt. After an answer it must learn of the end by sending.
			if a.sendAll(sent) == nil || <-isAnswered {
				s.letCallerSend(a)
			}
		})
	}
	answered := a.awaitAnswer()
	isAnswered <- answered
	if answered {
		s.update(func() {
			s.answered = a
			s.sent.drop()
		})
	}
	r := a.awaitEnd()
	replaying.Wait()
	s.update(func() { s.sender, r.committed = nil, s.sent.dropped })
	return r
}

func (s *stream) letCallerSend(a *streamAttempt) {
	var sendEnded bool
	s.update(func() { s.opened, s.sender, sendEnded = true, a, s.sendEnded })
	if sendEnded {
		_ = a.CloseSend() // a failure shows in the stream's status
	}
}

func (s *stream) finish(r *result, err error) {
	s.update(func() {
		s.done, s.err = true, err
		if r != nil {
			s.trailer = r.trailer
		}
		s.sent.drop()
	})
	s.cancel()
}

// failure is for a stream that is done. It raises a panic from the attempts' goroutine where the caller can recover it.
func (s *stream) failure() error {
	if panicked, ok := s.err.(*ration.PanicError); ok {
		panic(panicked)
	}
	return s.err
}

// await returns once ready is true, or else once the stream is done. s.mu must be held.
func (s *stream) await(ready func() bool) {
	for !ready() && !s.done {
		s.changed.Wait()
	}
}

func (s *stream) awaitOpening() (opened bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.await(func() bool { return s.opened })
	return s.opened
}

// awaitAnswer returns nil if the stream ends without a response.
func (s *stream) awaitAnswer() *streamAttempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.await(func() bool { return s.answered != nil })
	return s.answered
}

func (s *stream) awaitDone() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.await(func() bool { return false })
}

func (s *stream) SendMsg(m any) error {
	defer s.activity.enter().leave()
	a, err := s.beginSend(m)
	if a != nil {
		err = s.endSend(a, a.send(m))
	}
	// Generated code for a single request would take EOF for the call's error, and never ask RecvMsg for the status.
	if err == io.EOF && !s.desc.ClientStreams {
		return nil
	}
	return err
}

// beginSend waits for an attempt to send m on, and keeps m for any later one.
func (s *stream) beginSend(m any) (*streamAttempt, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sendEnded {
		s.cancel() // gRPC also ends a stream for this
		return nil, status.Error(codes.Internal, "SendMsg called after CloseSend")
	}
	s.await(func() bool { return s.sender != nil })
	if s.done {
		return nil, io.EOF
	}
	s.sent.add(m)
	return s.sender, nil
}

// endSend turns the outcome of a send on a into the caller's.
func (s *stream) endSend(a *streamAttempt, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		// Only now, since a send that flow control holds up may yet end in a refusal.
		if s.sender == a && s.sent.overflowed {
			s.sent.drop()
		}
		return nil
	}
	isRetried := func() bool { return s.sender != nil && s.sender != a }
	s.await(func() bool { return isRetried() || s.answered == a && err == io.EOF })
	if isRetried() || s.answered != nil && s.answered != a {
		return nil // the message has gone with the replay
	}
	return err
}

func (s *stream) CloseSend() error {
	s.mu.Lock()
	a, again := s.sender, s.sendEnded
	s.sendEnded = true
	s.mu.Unlock()
	if a == nil || again { // the next attempt sees to it, or it has been done
		return nil
	}
	return a.CloseSend()
}

func (s *stream) RecvMsg(m any) error {
	defer s.activity.enter().leave()
	a := s.awaitAnswer()
	if a == nil {
		return cmp.Or(s.failure(), io.EOF)
	}
	err := a.RecvMsg(m)
	if err == nil && s.desc.ServerStreams {
		return nil
	}
	a.end(ending{err: err, hasTrailer: true})
	s.awaitDone() // so that the caller's next call finds the slot free and the outcome known
	if err == nil || err == io.EOF {
		return err
	}
	return cmp.Or(s.failure(), err)
}

func (s *stream) Header() (metadata.MD, error) {
	defer s.activity.enter().leave()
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
