// Command priority downloads 18 slow files from a loopback server, six at a time per host, and draws a timeline
// of them in arrival order and by priority.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/ration/ration"
	"github.com/ration/ration/examples/internal/web"
)

const (
	downloadTime = 300 * time.Millisecond
	column       = downloadTime / 10
)

type kind struct {
	name     string
	priority int
}

// A page asks for its files in this order, three times over.
var kinds = []kind{{"image", 1}, {"advert", -1}, {"image", 1}, {"style", 3}, {"advert", -1}, {"script", 3}}

type span struct{ start, end time.Duration }

func main() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(downloadTime)
		fmt.Fprintln(w, r.URL.Path)
	}))
	defer server.Close()
	download := func(ctx context.Context, name string) error {
		_, err := web.Get(ctx, server.Client(), server.URL+"/"+name)
		return err
	}
	for _, byPriority := range []bool{false, true} {
		if err := timeline(context.Background(), os.Stdout, server.Listener.Addr().String(), download, byPriority); err != nil {
			log.Fatal(err)
		}
	}
}

func timeline(ctx context.Context, out io.Writer, host string, download func(context.Context, string) error, byPriority bool) error {
	limiter := ration.NewLimiter(ration.Unlimited, ration.KeyLimit(6))
	queue := ration.NewPriorityQueue[span](limiter)
	began := time.Now()

	limiter.Pause() // so that the first six do not start before the rest have arrived
	var names []string
	var futures []*ration.Future[span]
	for i := range 18 {
		kind := kinds[i%len(kinds)]
		name := fmt.Sprintf("%s-%d", kind.name, i+1)
		task := ration.Task[span]{Key: host, Run: func(ctx context.Context) (span, error) {
			start := time.Since(began)
			err := download(ctx, name)
			return span{start, time.Since(began)}, err
		}}
		if byPriority {
			task.Priority = kind.priority
		}
		future, err := queue.Submit(ctx, task)
		if err != nil {
			return err
		}
		names, futures = append(names, name), append(futures, future)
	}
	limiter.Resume()

	fmt.Fprintln(out, map[bool]string{false: "In arrival order (. waiting, # downloading)", true: "\nBy priority"}[byPriority])
	for i, future := range futures {
		s, err := future.Wait(ctx)
		if err != nil {
			return err
		}
		waiting, busy := int(s.start/column), int((s.end-s.start)/column)
		fmt.Fprintf(out, "%-10s %s%s\n", names[i], strings.Repeat(".", waiting), strings.Repeat("#", busy))
	}
	return nil
}
