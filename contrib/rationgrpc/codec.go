package rationgrpc

import (
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
)

// encoded is the copy of a message that is not protobuf. Only its codec knows what such a message holds.
type encoded []byte

func isEncoded(m any) bool {
	_, ok := m.(encoded)
	return ok
}

func encode(opts []grpc.CallOption, m any) (_ encoded, ok bool) {
	codec := findCodec(opts)
	if _, isPrepared := m.(*grpc.PreparedMsg); isPrepared || codec == nil {
		return nil, false
	}
	data, err := codec.Marshal(m)
	if err != nil {
		return nil, false
	}
	defer data.Free()
	return data.Materialize(), true
}

// findCodec returns the codec that gRPC chooses for a call with opts, or nil if that is not known.
func findCodec(opts []grpc.CallOption) encoding.CodecV2 {
	var forced encoding.CodecV2
	subtype := "proto"
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.ForceCodecV2CallOption:
			forced = opt.CodecV2
		case grpc.ForceCodecCallOption:
			forced = codecV1{opt.Codec}
		case grpc.CustomCodecCallOption:
			return nil
		case grpc.ContentSubtypeCallOption:
			subtype = strings.ToLower(opt.ContentSubtype)
		}
	}
	if forced != nil {
		return forced
	}
	if codec := encoding.GetCodec(subtype); codec != nil {
		return codecV1{codec}
	}
	return encoding.GetCodecV2(subtype)
}

// A replayCodec is a call's own codec, except that it lets what is already encoded pass.
type replayCodec struct{ encoding.CodecV2 }

func (c replayCodec) Marshal(m any) (mem.BufferSlice, error) {
	if data, ok := m.(encoded); ok {
		return mem.BufferSlice{mem.SliceBuffer(data)}, nil
	}
	return c.CodecV2.Marshal(m)
}

// codecV1 gives a codec of the older kind the newer interface.
type codecV1 struct{ encoding.Codec }

func (c codecV1) Marshal(m any) (mem.BufferSlice, error) {
	data, err := c.Codec.Marshal(m)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (c codecV1) Unmarshal(data mem.BufferSlice, m any) error {
	return c.Codec.Unmarshal(data.Materialize(), m)
}
