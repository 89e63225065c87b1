// Command llm shows a Transport keeping within a token quota that it reads from response headers. It starts an API
// on loopback, and sends it a batch of prompts with a plain client and then with ration.
//
//	go run ./examples/llm
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ration/ration"
	"github.com/ration/ration/examples/internal/progress"
)

const workers = 16

func main() {
	log.SetFlags(0)
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	defer server.Close()
	if err := compare(context.Background(), os.Stdout, mux, server.URL, nil); err != nil {
		log.Fatal(err)
	}
}

// A run is one client's go at the batch.
type run struct {
	client string
	api    *tokenAPI
	began  time.Time
	took   time.Duration
}

// compare gives each client an API of its own on mux, so that both start with a full quota.
func compare(ctx context.Context, out io.Writer, mux *http.ServeMux, address string, base http.RoundTripper) error {
	prompts, batchTokens := drawPrompts(200)
	ideal := time.Duration(batchTokens-quotaTokens)*perToken + latency
	fmt.Fprintf(out, "Sending %d prompts, %d tokens in all, to an API that allows %d tokens every %v.\n", len(prompts), batchTokens, quotaTokens, quotaWindow)
	fmt.Fprintf(out, "A client that knew the quota and every prompt's cost would take %.2fs.\n\n", ideal.Seconds())
	fmt.Fprintf(out, "%-8s %8s %8s %6s\n", "client", "time", "refused", "lost")
	var runs []run
	for _, c := range []struct {
		name   string
		client *http.Client
	}{
		{"plain", &http.Client{Transport: base}},
		{"ration", &http.Client{Transport: &ration.Transport{Base: base}}},
	} {
		r := run{client: c.name, api: new(tokenAPI), began: time.Now()}
		mux.Handle("POST /"+c.name, r.api)
		lost, err := askAll(ctx, c.name, c.client, address+"/"+c.name, prompts)
		if err != nil {
			return err
		}
		r.took = time.Since(r.began)
		fmt.Fprintf(out, "%-8s %7.2fs %8d %6d\n", c.name, r.took.Seconds(), r.api.refusals(), lost)
		runs = append(runs, r)
	}
	fmt.Fprintln(out)
	drawChart(out, runs, batchTokens)
	return nil
}

// drawPrompts returns the same prompts every time, of 40 to 4,000 tokens.
func drawPrompts(n int) (prompts []string, tokens int) {
	random := rand.New(rand.NewPCG(1, 2))
	for range n {
		prompt := strings.Repeat("bla ", int(40*math.Pow(100, random.Float64())))
		prompts = append(prompts, prompt)
		tokens += countTokens(prompt)
	}
	return prompts, tokens
}

// askAll returns how many prompts got no answer.
func askAll(ctx context.Context, label string, client *http.Client, url string, prompts []string) (int64, error) {
	bar := progress.New(label, len(prompts))
	defer bar.Clear()
	var lost atomic.Int64
	_, err := ration.Map(ctx, prompts, workers, func(ctx context.Context, prompt string) ([]byte, error) {
		defer bar.Step()
		answer, err := ask(ctx, client, url, prompt)
		if err != nil {
			lost.Add(1)
		}
		return answer, nil
	})
	return lost.Load(), err
}

func ask(ctx context.Context, client *http.Client, url, prompt string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(prompt))
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, errors.New(resp.Status)
	}
	return io.ReadAll(resp.Body)
}
