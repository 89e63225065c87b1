package ration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/ration/ration"
)

func ExampleAll() {
	ctx := context.Background()
	var tasks []ration.Func[int]
	for n := range 5 {
		tasks = append(tasks, func(ctx context.Context) (int, error) { return n * n, nil })
	}
	squares, err := ration.All(ctx, tasks, 2) // two at a time
	fmt.Println(squares, err)
	// Output: [0 1 4 9 16] <nil>
}

func ExampleAllSettled() {
	results, err := ration.AllSettled(context.Background(), []ration.Func[string]{
		func(context.Context) (string, error) { return "north", nil },
		func(context.Context) (string, error) { return "", errors.New("east is down") },
		func(context.Context) (string, error) { return "south", nil },
	}, 2)
	errs, _ := errors.AsType[ration.Errors](err)
	fmt.Printf("%q\n%v\n", results, errs[1])
	// Output:
	// ["north" "" "south"]
	// east is down
}

func parse(_ context.Context, text string) (int, error) { return strconv.Atoi(text) }

func ExampleMap() {
	ctx, inputs := context.Background(), []string{"3", "1", "2"}
	results, err := ration.Map(ctx, inputs, 8, parse)
	fmt.Println(results, err)
	// Output: [3 1 2] <nil>
}

func loadName(context.Context) (string, error) { return "stock", nil }
func loadCount(context.Context) (int, error)   { return 12, nil }

func ExampleRun() {
	ctx := context.Background()
	var name string
	var count int
	err := ration.Run(ctx, ration.Unlimited,
		func(ctx context.Context) (err error) { name, err = loadName(ctx); return err },
		func(ctx context.Context) (err error) { count, err = loadCount(ctx); return err },
	)
	fmt.Println(name, count, err)
	// Output: stock 12 <nil>
}

func ExampleEach() {
	ctx, lines := context.Background(), strings.Lines("one\ntwo\nthree\n")
	var total atomic.Int64
	err := ration.Each(ctx, lines, 8, func(ctx context.Context, line string) error {
		total.Add(int64(len(line)))
		return nil
	})
	fmt.Println(total.Load(), err)
	// Output: 14 <nil>
}

func ExampleConsume() {
	ctx, jobs := context.Background(), make(chan int64, 3)
	jobs <- 1
	jobs <- 2
	jobs <- 3
	close(jobs)
	var total atomic.Int64
	err := ration.Consume(ctx, jobs, 8, func(ctx context.Context, job int64) error {
		total.Add(job)
		return nil
	})
	fmt.Println(total.Load(), err)
	// Output: 6 <nil>
}

func ExampleStream() {
	ctx, inputs := context.Background(), slices.Values([]string{"1", "two", "3"})
	for n, err := range ration.Stream(ctx, inputs, 8, parse) {
		fmt.Println(n, err)
	}
	// Output:
	// 1 <nil>
	// 0 strconv.Atoi: parsing "two": invalid syntax
	// 3 <nil>
}

func ExampleWalk() {
	ctx := context.Background()
	links := map[string][]string{"/": {"/a", "/b"}, "/a": {"/a/1", "/a/2"}}
	var pages atomic.Int64
	err := ration.Walk(ctx, []string{"/"}, 8, func(ctx context.Context, page string) ([]string, error) {
		pages.Add(1)
		return links[page], nil
	})
	fmt.Println(pages.Load(), err)
	// Output: 5 <nil>
}

func ExampleRecover() {
	risky := ration.Recover(func(context.Context) (int, error) { panic("bad record") })
	_, err := ration.All(context.Background(), []ration.Func[int]{risky}, 1)
	if p, ok := errors.AsType[*ration.PanicError](err); ok {
		fmt.Println(p.Value)
	}
	// Output: bad record
}
