package rationgrpc

import (
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

const (
	// A server that refuses a stream reads none of it, but flow control may let megabytes go out before the refusal is in.
	defaultReplayBytes = 4 << 20
	messageOverhead    = 64 // about what a copy costs beyond its data, so that empty messages are bounded too
)

// A replayBuffer holds copies of what a stream has sent, since the caller may reuse a message.
type replayBuffer struct {
	limit int
	opts  []grpc.CallOption // which name the codec

	messages   []any
	size       int
	overflowed bool // the last message was added to a buffer that was over its limit already
	dropped    bool // there can be no retry, so nothing is kept
}

func newReplayBuffer(opts []grpc.CallOption) replayBuffer {
	b := replayBuffer{limit: defaultReplayBytes, opts: opts}
	for _, opt := range opts {
		if opt, ok := opt.(grpc.MaxRetryRPCBufferSizeCallOption); ok {
			b.limit = opt.MaxRetryRPCBufferSize
		}
	}
	return b
}

// add keeps m whatever its size, because gRPC takes one message of any size without waiting for the server. If m cannot
// be copied, it drops everything.
func (b *replayBuffer) add(m any) {
	if b.dropped || b.overflowed {
		b.drop()
		return
	}
	b.overflowed = b.size > b.limit
	if message, ok := m.(proto.Message); ok {
		b.keep(proto.Clone(message), proto.Size(message))
	} else if data, ok := encode(b.opts, m); ok {
		b.keep(data, len(data))
	} else {
		b.drop()
	}
}

func (b *replayBuffer) keep(m any, size int) {
	b.messages = append(b.messages, m)
	b.size += size + messageOverhead
}

func (b *replayBuffer) drop() { b.messages, b.dropped = nil, true }

// replayOptions returns what a new attempt needs in order to send the messages.
func (b *replayBuffer) replayOptions() []grpc.CallOption {
	if !slices.ContainsFunc(b.messages, isEncoded) {
		return nil
	}
	return []grpc.CallOption{grpc.ForceCodecV2(replayCodec{findCodec(b.opts)})}
}
