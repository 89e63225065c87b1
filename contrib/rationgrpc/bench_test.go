package rationgrpc_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/ration/ration"
)

func BenchmarkCall(b *testing.B) {
	long := slices.Repeat([]string{strings.Repeat("x", 100)}, 100)
	for _, kind := range []struct {
		name  string
		desc  *grpc.StreamDesc
		parts []string
	}{{"unary", nil, abc}, {"stream of 1", kinds["server stream"], abc}, {"stream of 100", kinds["client stream"], long}} {
		for _, name := range []string{"plain", "ration"} {
			b.Run(kind.name+"/"+name, func(b *testing.B) {
				var opts []grpc.DialOption
				if name == "ration" {
					opts = interceptors(ration.NewLimiter(64), &ration.RetryPolicy{})
				}
				c := serveOnLoopback(b, echo, opts)
				b.ReportAllocs()
				for b.Loop() {
					if _, err := c.call(context.Background(), kind.desc, kind.parts); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
