package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/destel/rill"
	conciter "github.com/sourcegraph/conc/iter"
	"golang.org/x/sync/errgroup"

	"github.com/ration/ration"
)

type task = func(context.Context, int) (int, error)

func noop(_ context.Context, n int) (int, error) { return n, nil }

func yield(_ context.Context, n int) (int, error) {
	runtime.Gosched()
	return n, nil
}

func sleep(_ context.Context, n int) (int, error) {
	time.Sleep(time.Millisecond)
	return n, nil
}

// burn returns a task that computes for about d.
func burn(d time.Duration) task {
	mix := func(n, steps int) int {
		for range steps {
			n = n*31 ^ n>>3
		}
		return n
	}
	const trial = 10_000_000
	start := time.Now()
	seed := mix(1, trial)
	steps := int(trial * d / time.Since(start))
	return func(_ context.Context, n int) (int, error) { return mix(n+seed, steps), nil }
}

// A fanOut is one job, which each method does in a different way.
type fanOut struct {
	ctx     context.Context
	in      []int
	fns     []ration.Func[int]
	effects []func(context.Context) error
	limit   int
	task    task
}

func newFanOut(ctx context.Context, size, limit int, t task) *fanOut {
	f := &fanOut{ctx: ctx, limit: limit, task: t}
	for i := range size {
		f.in = append(f.in, i)
		f.fns = append(f.fns, func(ctx context.Context) (int, error) { return t(ctx, i) })
		f.effects = append(f.effects, func(ctx context.Context) error { return f.effect(ctx, i) })
	}
	return f
}

func (f *fanOut) row(name string, ours func(), peer string, theirs func(), target float64) row {
	limit := fmt.Sprint("limit ", f.limit)
	if f.limit == ration.Unlimited {
		limit = "Unlimited"
	}
	return row{fmt.Sprintf("%s, %d tasks, %s", name, len(f.in), limit), peer, target, len(f.in), ours, theirs}
}

func fanOutSuite(ctx context.Context) {
	yielding := newFanOut(ctx, 10_000, 64, yield)
	one, serial := newFanOut(ctx, 1, 1, noop), newFanOut(ctx, 10_000, 1, noop)
	small, empty := newFanOut(ctx, 4, 4, noop), newFanOut(ctx, 10_000, 8, noop)
	cpu := newFanOut(ctx, 10_000, 8, burn(time.Microsecond))
	sleeping := newFanOut(ctx, 2_000, 256, sleep)
	cores := float64(runtime.GOMAXPROCS(0))
	compare(
		yielding.row("Map, yielding", yielding.mapped, "errgroup", yielding.errgroupMap, 3),
		sleeping.row("Map, 1 ms of sleep", sleeping.mapped, "errgroup", sleeping.errgroupMap, 0),
		cpu.row("Map, 1 µs of CPU", cpu.mapped, "a plain loop", cpu.loop, cores/1.25),
		one.row("All", one.all, "errgroup", one.errgroupAll, 1),
		serial.row("Each", serial.each, "errgroup", serial.errgroupEach, 1),
		small.row("All", small.all, "errgroup", small.errgroupAll, 0),
		empty.row("All", empty.all, "errgroup", empty.errgroupAll, 15),
		empty.row("Map", empty.mapped, "errgroup", empty.errgroupMap, 15),
		empty.row("All", empty.all, "conc iter.Mapper", empty.concAll, 1.1),
		empty.row("Map", empty.mapped, "conc iter.Mapper", empty.concMap, 1.1),
		empty.row("Each", empty.each, "errgroup", empty.errgroupEach, 0),
		empty.row("Group", empty.grouped, "errgroup", empty.errgroupEach, 2),
		yielding.row("Group, yielding", yielding.grouped, "errgroup", yielding.errgroupEach, 2),
		empty.row("Consume", empty.consume, "errgroup", empty.errgroupConsume, 0),
		empty.row("Stream", empty.stream, "rill OrderedMap", empty.rillStream, 0),
		empty.row("Walk", empty.walk, "errgroup with TryGo", empty.errgroupWalk, 0),
	)
}

func (f *fanOut) effect(ctx context.Context, n int) error {
	_, err := f.task(ctx, n)
	return err
}

func (f *fanOut) all()     { get(ration.All(f.ctx, f.fns, f.limit)) }
func (f *fanOut) mapped()  { get(ration.Map(f.ctx, f.in, f.limit, f.task)) }
func (f *fanOut) each()    { check(ration.Each(f.ctx, slices.Values(f.in), f.limit, f.effect)) }
func (f *fanOut) consume() { check(ration.Consume(f.ctx, f.channel(), f.limit, f.effect)) }

func (f *fanOut) grouped() {
	g, ctx := ration.NewGroup(f.ctx, f.limit)
	for _, n := range f.in {
		g.Go(ctx, func(ctx context.Context) error { return f.effect(ctx, n) })
	}
	check(g.Wait())
}

func (f *fanOut) stream() {
	for _, err := range ration.Stream(f.ctx, slices.Values(f.in), f.limit, f.task) {
		check(err)
	}
}

// children reads the input as a tree with four children to a node.
func (f *fanOut) children(ctx context.Context, n int) ([]int, error) {
	return f.in[min(4*n+1, len(f.in)):min(4*n+5, len(f.in))], f.effect(ctx, n)
}

func (f *fanOut) walk() { check(ration.Walk(f.ctx, f.in[:1], f.limit, f.children)) }

func (f *fanOut) channel() <-chan int {
	values := make(chan int, 64)
	go func() {
		defer close(values)
		for _, n := range f.in {
			values <- n
		}
	}()
	return values
}

func (f *fanOut) loop() {
	out := make([]int, len(f.in))
	for i, n := range f.in {
		out[i] = get(f.task(f.ctx, n))
	}
}

func (f *fanOut) group() (*errgroup.Group, context.Context) {
	g, ctx := errgroup.WithContext(f.ctx)
	g.SetLimit(f.limit)
	return g, ctx
}

func (f *fanOut) errgroupAll() {
	g, ctx := f.group()
	out := make([]int, len(f.fns))
	for i, fn := range f.fns {
		g.Go(func() (err error) { out[i], err = fn(ctx); return err })
	}
	check(g.Wait())
}

func (f *fanOut) errgroupMap() {
	g, ctx := f.group()
	out := make([]int, len(f.in))
	for i, n := range f.in {
		g.Go(func() (err error) { out[i], err = f.task(ctx, n); return err })
	}
	check(g.Wait())
}

func (f *fanOut) errgroupEach() {
	g, ctx := f.group()
	for n := range slices.Values(f.in) {
		g.Go(func() error { return f.effect(ctx, n) })
	}
	check(g.Wait())
}

func (f *fanOut) errgroupConsume() {
	g, ctx := f.group()
	for n := range f.channel() {
		g.Go(func() error { return f.effect(ctx, n) })
	}
	check(g.Wait())
}

// errgroupWalk recurses in place when the group is full, because Go would deadlock there.
func (f *fanOut) errgroupWalk() {
	g, ctx := f.group()
	var visit func(int) error
	visit = func(n int) error {
		for _, child := range get(f.children(ctx, n)) {
			if !g.TryGo(func() error { return visit(child) }) {
				check(visit(child))
			}
		}
		return nil
	}
	g.Go(func() error { return visit(0) })
	check(g.Wait())
}

func (f *fanOut) concAll() {
	mapper := conciter.Mapper[ration.Func[int], int]{MaxGoroutines: f.limit}
	get(mapper.MapErr(f.fns, func(fn *ration.Func[int]) (int, error) { return (*fn)(f.ctx) }))
}

func (f *fanOut) concMap() {
	mapper := conciter.Mapper[int, int]{MaxGoroutines: f.limit}
	get(mapper.MapErr(f.in, func(n *int) (int, error) { return f.task(f.ctx, *n) }))
}

func (f *fanOut) rillStream() {
	in := rill.FromSeq(slices.Values(f.in), nil)
	for outcome := range rill.OrderedMap(in, f.limit, func(n int) (int, error) { return f.task(f.ctx, n) }) {
		check(outcome.Error)
	}
}
