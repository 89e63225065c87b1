package rationgrpc

import (
	"context"
	"fmt"

	"google.golang.org/grpc"

	"github.com/ration/ration"
)

// KeyBy is a call option that says which calls share a key's limits, pauses and lessons. method has the form
// "/package.Service/Method". A key appears in events and logs, so it must not be a secret. The default is the limiter's
// key if that is a Key view, and otherwise the connection's target. KeyBy panics if key is nil.
//
// Give it to [grpc.WithDefaultCallOptions] to cover a whole connection.
func KeyBy(key func(ctx context.Context, target, method string) string) grpc.CallOption {
	if key == nil {
		panic(fmt.Errorf("%w: key is nil", ration.ErrInvalid))
	}
	return keyOption{key: key}
}

type keyOption struct {
	grpc.EmptyCallOption
	key func(ctx context.Context, target, method string) string
}
