// Command service is a small server whose handlers and backfill share one budget for an upstream API, which it
// starts on loopback. It runs until it is interrupted.
//
//	go run ./examples/service [-addr HOST:PORT]
package main

import (
	"context"
	"errors"
	"expvar"
	"flag"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ration/ration"
	"github.com/ration/ration/examples/internal/web"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "address to listen on")
	flag.Parse()
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	upstream := httptest.NewServer(&web.ThrottledAPI{Limit: 6, Latency: 100 * time.Millisecond})
	defer upstream.Close()
	s := newService(upstream.URL, nil)
	expvar.Publish("service", &s.vars)
	log.Printf("try:\n  curl %[1]s/items/7\n  curl -X PUT %[1]s/limit/20\n  curl %[1]s/debug/vars", "http://"+listener.Addr().String())

	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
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
