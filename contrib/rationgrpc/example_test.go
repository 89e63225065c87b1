package rationgrpc_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationgrpc"
)

func Example() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, health.NewServer())
	go server.Serve(listener)
	defer server.Stop()
	ctx, target, creds := context.Background(), listener.Addr().String(), insecure.NewCredentials()

	l, policy := ration.NewLimiter(64), &ration.RetryPolicy{}
	conn, err := grpc.NewClient(target,
		grpc.WithTransportCredentials(creds),
		grpc.WithChainUnaryInterceptor(rationgrpc.UnaryClientInterceptor(l, policy)),
		grpc.WithChainStreamInterceptor(rationgrpc.StreamClientInterceptor(l, policy)),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	client, request := healthpb.NewHealthClient(conn), &healthpb.HealthCheckRequest{}
	reply, err := client.Check(ctx, request, rationgrpc.Idempotent())
	fmt.Println(reply.GetStatus(), err)
	// Output: SERVING <nil>
}

func ExampleKeyBy() {
	byMethod := rationgrpc.KeyBy(func(_ context.Context, target, method string) string { return target + method })
	conn, err := grpc.NewClient("127.0.0.1:50051",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithChainUnaryInterceptor(rationgrpc.UnaryClientInterceptor(nil, &ration.RetryPolicy{})),
		grpc.WithDefaultCallOptions(byMethod),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
}
