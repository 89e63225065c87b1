package rationgrpc

import (
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// Idempotent is a call option that says that the server may safely act on the call twice. The call is then also
// retried after UNAVAILABLE, INTERNAL, UNKNOWN and a timeout. A unary call may also be hedged. By default a call is
// idempotent only if its method's idempotency_level is IDEMPOTENT or NO_SIDE_EFFECTS.
//
// Give it to [grpc.WithDefaultCallOptions] to cover a whole connection.
func Idempotent() grpc.CallOption { return idempotentOption{} }

type idempotentOption struct{ grpc.EmptyCallOption }

// isDeclaredIdempotent looks "/package.Service/Method" up among the .proto files whose code is in this program.
func isDeclaredIdempotent(method string) bool {
	name := strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", ".")
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	if err != nil {
		return false
	}
	options, _ := found.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}
