package main

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/ration/ration"
)

//go:embed nginx.conf
var nginxConf string

// startNginx returns each front's address, by its name in the configuration.
func startNginx(ctx context.Context, backend string) (fronts map[string]string, stop func()) {
	program, err := exec.LookPath("nginx")
	if err != nil {
		log.Fatalf("the nginx suite needs nginx (on Debian: apt-get install nginx-light): %v", err)
	}
	conf, fronts := strings.ReplaceAll(nginxConf, "{backend}", backend), map[string]string{}
	var reserved []net.Listener
	for _, name := range []string{"connections", "rate", "connections-503", "rate-503", "one-dead", "dead", "retry-after"} {
		free := get(net.Listen("tcp", "127.0.0.1:0"))
		reserved, fronts[name] = append(reserved, free), free.Addr().String()
		conf = strings.ReplaceAll(conf, "{"+name+"}", fronts[name])
	}
	for _, free := range reserved {
		check(free.Close())
	}
	dir := get(os.MkdirTemp("", "ration-nginx"))
	check(os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(conf), 0o600))
	cmd := exec.CommandContext(ctx, program, "-p", dir, "-c", "nginx.conf", "-e", "stderr", "-g", "error_log stderr crit;")
	cmd.Stderr = os.Stderr
	check(cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill() // it may have died already
		_ = cmd.Wait()
		check(os.RemoveAll(dir))
	}
	get(ration.Retry(ctx, func(context.Context) (struct{}, error) {
		conn, err := net.Dial("tcp", fronts["retry-after"])
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, conn.Close()
	}, ration.RetryPolicy{}))
	return fronts, stop
}

// A wiretap counts what goes to the server and what comes back.
type wiretap struct {
	base                   *http.Transport
	mu                     sync.Mutex
	sent, refused, inPause int
	pausedAt               time.Time
}

func (w *wiretap) RoundTrip(req *http.Request) (*http.Response, error) {
	// A request that was let go just before a refusal arrived may get here just after it.
	const crossing = 5 * time.Millisecond
	w.mu.Lock()
	w.sent++
	if since := time.Since(w.pausedAt); since > crossing && since < time.Second {
		w.inPause++
	}
	w.mu.Unlock()
	resp, err := w.base.RoundTrip(req)
	if err == nil && resp.StatusCode != http.StatusOK {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.refused++; resp.Header.Get("Retry-After") != "" && time.Since(w.pausedAt) > time.Second {
			w.pausedAt = time.Now()
		}
	}
	return resp, err
}

type jobResult struct {
	elapsed                time.Duration
	refused, lost, inPause int
}

type clientMaker func(base http.RoundTripper) http.RoundTripper

func runJob(ctx context.Context, address string, urls int, makeClient clientMaker) jobResult {
	time.Sleep(200 * time.Millisecond) // lets nginx's bucket refill
	tap := &wiretap{base: &http.Transport{MaxIdleConnsPerHost: 64}}
	defer tap.base.CloseIdleConnections()
	client := &http.Client{Transport: makeClient(tap), Timeout: 2 * time.Minute}
	var lost atomic.Int64
	start := time.Now()
	get(ration.Map(ctx, make([]int, urls), 64, func(ctx context.Context, _ int) (int, error) {
		if !fetch(ctx, client, address) {
			lost.Add(1)
		}
		return 0, nil
	}))
	return jobResult{time.Since(start), tap.refused, int(lost.Load()), tap.inPause}
}

// atExactly is a client that knows a rate and spends its burst. It sleeps to fixed times, so it does not drift.
func atExactly(perSecond, burst int) clientMaker {
	return func(base http.RoundTripper) http.RoundTripper {
		var sent atomic.Int64
		start := time.Now()
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			time.Sleep(time.Until(start.Add(time.Duration(sent.Add(1)-int64(burst)) * time.Second / time.Duration(perSecond))))
			return base.RoundTrip(req)
		})
	}
}

func eightAtOnce(base http.RoundTripper) http.RoundTripper {
	return &ration.Transport{Base: base, Limiter: ration.NewLimiter(8)}
}

var nginxPeers = []clientMaker{
	func(base http.RoundTripper) http.RoundTripper { return retryable(base, func(*retryablehttp.Client) {}) },
	func(base http.RoundTripper) http.RoundTripper {
		return retryable(base, func(c *retryablehttp.Client) {
			c.RetryMax, c.RetryWaitMin, c.RetryWaitMax, c.Backoff = 20, 20*time.Millisecond, 200*time.Millisecond, retryablehttp.LinearJitterBackoff
		})
	},
	func(base http.RoundTripper) http.RoundTripper {
		return failsafehttp.NewRoundTripper(base,
			failsafehttp.NewRetryPolicyBuilder().WithBackoff(time.Second, 30*time.Second).WithMaxRetries(3).Build(),
			adaptivelimiter.NewBuilder[*http.Response]().WithMaxWaitTime(time.Minute).Build())
	},
}

func nginxSuite(ctx context.Context) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(20 * time.Millisecond)
		fmt.Fprintln(w, "ok")
	}))
	defer backend.Close()
	fronts, stop := startNginx(ctx, backend.Listener.Addr().String())
	defer stop()

	fmt.Println("\nCells are time over that of a client that knows the limit / refusals / items lost.")
	fmt.Println("\n| Server | URLs | go-retryablehttp | the same, tuned | failsafe-go adaptive | ration | Target | Sent in a pause |")
	fmt.Println("|---|--:|---|---|---|---|---|--:|")
	for _, c := range []struct {
		name, front string
		urls        int
		knowing     clientMaker
		mostTime    float64
		mostRefused int
		oursOnly    bool
	}{
		{"8 connections", "connections", 600, eightAtOnce, 1.1, 80, false},
		{"100 a second", "rate", 600, atExactly(100, 10), 1.1, 80, false},
		{"the same, Retry-After: 1", "retry-after", 600, atExactly(100, 10), 1.55, 80, false},
		{"the same, a long job", "retry-after", 6000, atExactly(100, 10), 1.2, 80, true},
		{"8 connections, 503", "connections-503", 600, eightAtOnce, 1.1, 80, false},
		{"100 a second, 503", "rate-503", 600, atExactly(100, 10), 1.1, 80, false},
	} {
		if !selected(c.name) {
			continue
		}
		ideal := runJob(ctx, fronts[c.front], c.urls, c.knowing).elapsed.Seconds()
		cell := func(r jobResult) string {
			return fmt.Sprintf("%.2fx / %d / %d", r.elapsed.Seconds()/ideal, r.refused, r.lost)
		}
		fmt.Printf("| %s | %d |", c.name, c.urls)
		for _, peer := range nginxPeers {
			if !c.oursOnly && !*skipPeers {
				fmt.Print(" ", cell(runJob(ctx, fronts[c.front], c.urls, peer)))
			}
			fmt.Print(" |")
		}
		ours := runJob(ctx, fronts[c.front], c.urls, zeroTransport)
		met := ours.elapsed.Seconds() <= c.mostTime*ideal && ours.refused <= c.mostRefused && ours.lost == 0 && ours.inPause <= mostSentInPause
		fmt.Printf(" %s | %.3gx / %d / 0 %s | %d |\n", cell(ours), c.mostTime, c.mostRefused, metOrMissed(met), ours.inPause)
	}
	if selected("one dead backend") {
		compareLive(ctx, fronts["one-dead"])
	}
}

// mostSentInPause allows for the few requests that go out before refusals make a run.
const mostSentInPause = 10

// compareLive sends 200 requests a second, with 2 s deadlines.
func compareLive(ctx context.Context, address string) {
	fmt.Println("\n| Live, one dead backend in five | Failed | Median | p99 | Requests for each call |")
	fmt.Println("|---|--:|--:|--:|--:|")
	for i, makeClient := range []clientMaker{nginxPeers[0], nginxPeers[1], zeroTransport} {
		tap := &wiretap{base: &http.Transport{MaxIdleConnsPerHost: 64}}
		client := &http.Client{Transport: makeClient(tap), Timeout: 2 * time.Second}
		calls := arrive(200, 15*time.Second, func() bool { return fetch(ctx, client, address) })
		tap.base.CloseIdleConnections()
		fmt.Printf("| %s | %.1f%% | %v | %v | %.2f |\n", []string{"go-retryablehttp", "the same, tuned", "ration"}[i],
			100*calls.failed(), calls.quantile(0.5), calls.quantile(0.99), float64(tap.sent)/float64(len(calls)))
	}
}

func zeroTransport(base http.RoundTripper) http.RoundTripper { return &ration.Transport{Base: base} }

func fetch(ctx context.Context, client *http.Client, address string) (ok bool) {
	resp, err := client.Do(get(http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/item", nil)))
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}
