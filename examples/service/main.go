// Command service is a small server that sheds inbound requests by priority, and whose handlers and backfill share one
// budget for an upstream API. It starts that API on loopback, and sends itself more traffic than the API can take. Each
// second it prints what happened. It runs until it is interrupted.
//
//	go run ./examples/service [-addr HOST:PORT] [-load REQUESTS_A_SECOND]
package main

import (
	"context"
	"errors"
	"expvar"
	"flag"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ration/ration"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "address to listen on")
	load := flag.Uint("load", 60, "requests a second that it sends itself; with 0, the backfill has room")
	flag.Parse()
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	api := newUpstream()
	server := httptest.NewServer(api)
	defer server.Close()
	s := newService(server.URL, nil, slog.Default())
	expvar.Publish("service", &s.vars)
	log.Printf(`try:
  curl %[1]s/items/7
  curl -X PUT %[1]s/limit/20
  curl -X PUT %[2]s/outage
  curl -X DELETE %[2]s/outage
  curl %[1]s/debug/vars`, "http://"+listener.Addr().String(), server.URL)

	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	go s.watch(interrupted, os.Stdout, int(*load))
	if err := s.serve(interrupted, listener); err != nil {
		log.Fatal(err)
	}
	log.Print("stopped: ", &s.vars)
}

// serve runs until ctx ends, and then lets the requests and backfill tasks in progress finish.
func (s *service) serve(ctx context.Context, listener net.Listener) error {
	if err := s.startBackfill(context.WithoutCancel(ctx), 10_000); err != nil {
		return err
	}
	server := &http.Server{Handler: s.routes(), ReadHeaderTimeout: 10 * time.Second}
	return ration.Run(context.Background(), ration.Unlimited,
		func(context.Context) error {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		},
		func(serving context.Context) error {
			select {
			case <-ctx.Done():
			case <-serving.Done():
			}
			grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			defer cancel()
			return errors.Join(s.stopBackfill(grace), server.Shutdown(grace))
		})
}
