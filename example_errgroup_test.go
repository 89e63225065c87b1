package ration_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/errgroup"

	"github.com/ration/ration"
)

// The errgroup forms in docs/errgroup.md, checked to give what their ration forms' Examples print.

func TestErrgroupLoop(t *testing.T) {
	ctx, inputs := t.Context(), []string{"3", "1", "2"}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(8)
	for _, input := range inputs {
		g.Go(func() error { return validate(ctx, input) })
	}
	err := g.Wait()
	assert.NoError(t, err)
}

func validate(ctx context.Context, input string) error { return errOf(parse(ctx, input)) }

func ExampleGroup() {
	ctx, inputs := context.Background(), []string{"3", "1", "2"}
	g, ctx := ration.NewGroup(ctx, 8)
	for _, input := range inputs {
		g.Go(ctx, func(ctx context.Context) error { return validate(ctx, input) })
	}
	err := g.Wait()
	fmt.Println(err)
	// Output: <nil>
}

func ExampleGroup_recursion() {
	links := map[string][]string{"/": {"/a", "/b"}, "/a": {"/a/1", "/a/2"}}
	var pages atomic.Int64
	g, ctx := ration.NewGroup(context.Background(), 1)
	var visit func(ctx context.Context, page string) error
	visit = func(ctx context.Context, page string) error {
		pages.Add(1)
		for _, link := range links[page] {
			g.Go(ctx, func(ctx context.Context) error { return visit(ctx, link) })
		}
		return nil
	}
	g.Go(ctx, func(ctx context.Context) error { return visit(ctx, "/") })
	err := g.Wait()
	fmt.Println(pages.Load(), err)
	// Output: 5 <nil>
}

func TestErrgroupSlice(t *testing.T) {
	g, ctx := errgroup.WithContext(t.Context())
	inputs := []string{"3", "1", "2"}
	g.SetLimit(8)
	results := make([]int, len(inputs))
	for i, input := range inputs {
		g.Go(func() (err error) { results[i], err = parse(ctx, input); return err })
	}
	err := g.Wait()
	assert.Equal(t, "[3 1 2] <nil>", fmt.Sprint(results, err))
}

func TestErrgroupUnrelatedCalls(t *testing.T) {
	g, ctx := errgroup.WithContext(t.Context())
	var name string
	var count int
	g.Go(func() (err error) { name, err = loadName(ctx); return err })
	g.Go(func() (err error) { count, err = loadCount(ctx); return err })
	err := g.Wait()
	assert.Equal(t, "stock 12 <nil>\n", fmt.Sprintln(name, count, err))
}

func TestErrgroupPipeline(t *testing.T) {
	g, ctx := errgroup.WithContext(t.Context())
	jobs := make(chan int64, 3)
	for job := range int64(3) {
		jobs <- job + 1
	}
	close(jobs)
	var total atomic.Int64
	for range 8 {
		g.Go(func() error {
			for job := range jobs {
				if err := ctx.Err(); err != nil {
					return err
				}
				total.Add(job)
			}
			return nil
		})
	}
	err := g.Wait()
	assert.Equal(t, "6 <nil>", fmt.Sprint(total.Load(), err))
}

func TestErrgroupRecursion(t *testing.T) {
	var g errgroup.Group
	links := map[string][]string{"/": {"/a", "/b"}, "/a": {"/a/1", "/a/2"}}
	var pages atomic.Int64
	var visit func(page string) error
	visit = func(page string) error {
		pages.Add(1)
		for _, link := range links[page] {
			g.Go(func() error { return visit(link) })
		}
		return nil
	}
	g.Go(func() error { return visit("/") })
	err := g.Wait()
	assert.Equal(t, "5 <nil>", fmt.Sprint(pages.Load(), err))
}

func TestErrgroupTryGo(t *testing.T) {
	g, ctx := errgroup.WithContext(t.Context())
	g.SetLimit(0)
	shed := false
	if !g.TryGo(func() error { _, err := loadCount(ctx); return err }) {
		shed = true
	}
	assert.True(t, shed)
}

func ExampleMaxQueue() {
	ctx, shed := context.Background(), false
	q := ration.NewPriorityQueue[int](ration.NewLimiter(8, ration.MaxQueue(0)))
	if _, err := q.Submit(ctx, ration.Task[int]{Run: loadCount}); err == ration.ErrQueueFull {
		shed = true
	}
	fmt.Println(shed, q.Wait(ctx))
	// Output: false <nil>
}
