package ration_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

type step = func(ctx context.Context, i int) error

// A fanOut runs tasks 0 to n-1 through one of the package's functions, so that a promise is tested on them all.
type fanOut struct {
	name     string
	failFast bool
	run      func(ctx context.Context, n, limit int, task step) error
}

func valued(task step) func(context.Context, int) (int, error) {
	return func(ctx context.Context, i int) (int, error) { return i, task(ctx, i) }
}

func funcs(n int, task step) []ration.Func[int] {
	var fns []ration.Func[int]
	for i := range n {
		fns = append(fns, func(ctx context.Context) (int, error) { return i, task(ctx, i) })
	}
	return fns
}

func filled(n int) chan int {
	values := make(chan int, n)
	for i := range n {
		values <- i
	}
	close(values)
	return values
}

var fanOuts = []fanOut{
	{"All", true, func(ctx context.Context, n, limit int, task step) error {
		_, err := ration.All(ctx, funcs(n, task), limit)
		return err
	}},
	{"AllSettled", false, func(ctx context.Context, n, limit int, task step) error {
		_, err := ration.AllSettled(ctx, funcs(n, task), limit)
		return err
	}},
	{"Map", true, func(ctx context.Context, n, limit int, task step) error {
		_, err := ration.Map(ctx, upTo(n), limit, valued(task))
		return err
	}},
	{"Run", true, func(ctx context.Context, n, limit int, task step) error {
		var fns []func(context.Context) error
		for i := range n {
			fns = append(fns, func(ctx context.Context) error { return task(ctx, i) })
		}
		return ration.Run(ctx, limit, fns...)
	}},
	{"Each", true, func(ctx context.Context, n, limit int, task step) error {
		return ration.Each(ctx, slices.Values(upTo(n)), limit, task)
	}},
	{"Consume", true, func(ctx context.Context, n, limit int, task step) error {
		return ration.Consume(ctx, filled(n), limit, task)
	}},
	{"Stream", false, func(ctx context.Context, n, limit int, task step) error {
		for _, err := range ration.Stream(ctx, slices.Values(upTo(n)), limit, valued(task)) {
			if err != nil {
				return err
			}
		}
		return nil
	}},
	{"Group", true, func(ctx context.Context, n, limit int, task step) error {
		if limit < 1 && limit != ration.Unlimited { // NewGroup has no error to return
			return errOf(ration.Map(ctx, upTo(n), limit, valued(task)))
		}
		g, ctx := ration.NewGroup(ctx, limit)
		for i := range n {
			g.Go(ctx, func(ctx context.Context) error { return task(ctx, i) })
		}
		return g.Wait()
	}},
	{"Walk", true, func(ctx context.Context, n, limit int, task step) error {
		return ration.Walk(ctx, upTo(n), limit, func(ctx context.Context, i int) ([]int, error) { return nil, task(ctx, i) })
	}},
}

func eachFanOut(t *testing.T, test func(*testing.T, fanOut)) {
	for _, f := range fanOuts {
		bubble(t, f.name, func(t *testing.T) { test(t, f) })
	}
}

func eachFailFast(t *testing.T, test func(*testing.T, fanOut)) {
	for _, f := range fanOuts {
		if f.failFast {
			bubble(t, f.name, func(t *testing.T) { test(t, f) })
		}
	}
}

func TestFanOutUsesExactlyItsLimit(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		for limit, want := range map[int]int{1: 1, 2: 2, 7: 7, 500: 210, ration.Unlimited: 210} {
			var g gauge
			start := time.Now()
			require.NoError(t, f.run(t.Context(), 210, limit, func(context.Context, int) error { g.during(time.Second); return nil }))
			assert.Equal(t, want, g.peak())
			assert.Equal(t, time.Duration(210/want)*time.Second, time.Since(start))
		}
	})
}

func TestFanOutTasksMeetWhereverTheyStand(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		places := [][]int{{0, 1, 2, 3}, {2500, 2501, 2502, 2503}, {4996, 4997, 4998, 4999}, {100, 103, 107, 111}}
		if f.name != "Stream" { // which holds only four times its limit
			places = append(places, []int{0, 1000, 3000, 4999})
		}
		for _, meeting := range places {
			var barrier sync.WaitGroup
			barrier.Add(4)
			require.NoError(t, f.run(t.Context(), 5000, 4, func(_ context.Context, i int) error {
				if slices.Contains(meeting, i) {
					barrier.Done()
					barrier.Wait()
				}
				return nil
			}))
		}
	})
}

func TestFanOutRunsEachTaskOnce(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		for _, limit := range []int{1, 3, ration.Unlimited} {
			runs := make([]int, 5000)
			require.NoError(t, f.run(t.Context(), len(runs), limit, func(_ context.Context, i int) error { runs[i]++; return nil }))
			assert.Equal(t, slices.Repeat([]int{1}, len(runs)), runs)
		}
	})
}

func TestFanOutStartsNothingAfterFailure(t *testing.T) {
	eachFailFast(t, func(t *testing.T, f fanOut) {
		var ran journal[int]
		err := f.run(t.Context(), 3, 1, func(_ context.Context, i int) error { ran.add(i); return errBoom })
		assert.Same(t, errBoom, err)
		assert.Equal(t, []int{0}, ran.all())
	})
}

func TestFanOutFirstErrorWinsAndWaitsForTheRest(t *testing.T) {
	eachFailFast(t, func(t *testing.T, f fanOut) {
		start := time.Now()
		err := f.run(t.Context(), 2, 2, func(ctx context.Context, i int) error {
			if i == 1 {
				time.Sleep(10 * ms)
				return errBoom
			}
			time.Sleep(50 * ms)
			assert.Same(t, errBoom, context.Cause(ctx))
			return errOther
		})
		assert.Same(t, errBoom, err)
		assert.Equal(t, 50*ms, time.Since(start))
	})
}

func TestFanOutReportsSkippedWork(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		for _, n := range []int{5, 100} {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(ms, func() { cancel(errOther) })
			var g gauge
			err := f.run(ctx, n, 4, func(context.Context, int) error { g.during(time.Second); return nil })
			assert.ErrorIs(t, err, context.Canceled)
			assert.ErrorIs(t, err, errOther)
			assert.Equal(t, 4, g.started())
		}
	})
}

func TestFanOutAddsTheCauseToATasksContextError(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), ms, errOther)
		defer cancel()
		err := f.run(ctx, 2, 2, func(ctx context.Context, _ int) error { <-ctx.Done(); return ctx.Err() })
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, errOther)
	})
}

func TestFanOutSucceedsIfCancelledAfterEverythingStarted(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		assert.NoError(t, f.run(ctx, 9, 1, func(_ context.Context, i int) error {
			if time.Sleep(ms); i == 8 {
				cancel()
			}
			return nil
		}))
	})
}

func TestFanOutDeadContextStartsNothing(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		err := f.run(cancelled(), 10, 4, func(context.Context, int) error { t.Error("a task ran"); return nil })
		assert.ErrorIs(t, err, context.Canceled)
		if f.name != "AllSettled" {
			assert.Same(t, context.Canceled, err)
		}
	})
}

func TestFanOutCancelsItsContextOnReturn(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		var taskCtx context.Context
		require.NoError(t, f.run(t.Context(), 1, 1, func(ctx context.Context, _ int) error { taskCtx = ctx; return ctx.Err() }))
		assert.Equal(t, context.Canceled, taskCtx.Err())
	})
}

func explode() { panic(errBoom) }

func TestFanOutRaisesPanicInCaller(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		var siblingEnded atomic.Bool
		raised := panicOf(func() {
			_ = f.run(t.Context(), 50, 2, func(ctx context.Context, i int) error {
				if i == 0 {
					<-ctx.Done()
					time.Sleep(ms)
					siblingEnded.Store(true)
					return ctx.Err()
				}
				assert.Equal(t, 1, i)
				return ration.Run(ctx, 1, func(context.Context) error { explode(); return nil })
			})
		})
		require.IsType(t, &ration.PanicError{}, raised)
		p := raised.(*ration.PanicError)
		assert.Same(t, errBoom, p.Value, "nesting must not wrap it twice")
		assert.Contains(t, string(p.Stack), "explode")
		assert.True(t, siblingEnded.Load())

		assert.PanicsWithValue(t, http.ErrAbortHandler, func() {
			_ = f.run(t.Context(), 1, 1, func(context.Context, int) error { panic(http.ErrAbortHandler) })
		})
	})
}

func TestFanOutPanicBeatsAnEarlierError(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		assert.Panics(t, func() {
			_ = f.run(t.Context(), 2, 2, func(_ context.Context, i int) error {
				if time.Sleep(time.Duration(i+1) * ms); i == 1 {
					explode()
				}
				return errOther
			})
		})
	})
}

func TestFanOutGoexit(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		assert.ErrorIs(t, f.run(t.Context(), 20, 1, func(context.Context, int) error { runtime.Goexit(); return nil }), ration.ErrGoexit)
	})
}

func TestFanOutBadLimit(t *testing.T) {
	eachFanOut(t, func(t *testing.T, f fanOut) {
		never := func(context.Context, int) error { t.Error("a task ran"); return nil }
		for _, limit := range []int{0, -2} {
			err := f.run(t.Context(), 3, limit, never)
			assert.ErrorIs(t, err, ration.ErrInvalid)
			assert.ErrorContains(t, err, fmt.Sprint("limit is ", limit))
			assert.NoError(t, f.run(t.Context(), 0, limit, never))
		}
	})
}

func errOf[T any](_ T, err error) error { return err }

func TestFanOutNilArguments(t *testing.T) {
	ctx := t.Context()
	never := func(context.Context, int) error { t.Error("a task ran"); return nil }
	fns := append(funcs(1, never), nil)
	var streamErr error
	for _, streamErr = range ration.Stream[int, int](ctx, slices.Values(upTo(1)), 1, nil) {
	}
	for _, c := range []struct {
		err  error
		name string
	}{
		{errOf(ration.All(ctx, fns, 1)), "fns[1]"},
		{errOf(ration.AllSettled(ctx, fns, 1)), "fns[1]"},
		{ration.Run(ctx, 1, nil), "fns[0]"},
		{errOf(ration.Map[int, int](ctx, upTo(1), 1, nil)), "fn"},
		{ration.Each(ctx, slices.Values(upTo(1)), 1, nil), "fn"},
		{ration.Each(ctx, nil, 1, never), "in"},
		{ration.Consume(ctx, filled(1), 1, nil), "fn"},
		{ration.Consume(ctx, nil, 1, never), "in"},
		{ration.Walk(ctx, upTo(1), 1, nil), "visit"},
		{streamErr, "fn"},
		{panicOf(func() { ration.Recover[int](nil) }).(error), "fn"},
	} {
		assert.ErrorIs(t, c.err, ration.ErrInvalid)
		assert.ErrorContains(t, c.err, c.name+" is nil")
	}
}

func TestResultsKeepTheirIndex(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fns := []ration.Func[string]{
			func(context.Context) (string, error) { time.Sleep(2 * ms); return "a", nil },
			func(context.Context) (string, error) { time.Sleep(3 * ms); return "", errBoom },
			func(context.Context) (string, error) { return "c", nil },
		}
		got, err := ration.All(t.Context(), fns, 3)
		assert.Equal(t, []string{"a", "", "c"}, got)
		assert.Same(t, errBoom, err)

		got, err = ration.AllSettled(t.Context(), fns, 1)
		assert.Equal(t, []string{"a", "", "c"}, got)
		assert.Equal(t, ration.Errors{nil, errBoom, nil}, err)
	})
}

func TestAllSettledGoesOnAfterGoexit(t *testing.T) {
	got, err := ration.AllSettled(t.Context(), funcs(3, func(_ context.Context, i int) error {
		if i < 2 {
			runtime.Goexit()
		}
		return nil
	}), 1)
	assert.Equal(t, []int{0, 0, 2}, got)
	assert.Equal(t, ration.Errors{ration.ErrGoexit, ration.ErrGoexit, nil}, err)
}

func TestMapAllocatesNothingPerTask(t *testing.T) {
	in := upTo(10_000)
	allocs := testing.AllocsPerRun(5, func() {
		_, _ = ration.Map(t.Context(), in, 8, func(_ context.Context, i int) (int, error) { return i, nil })
	})
	assert.Less(t, allocs, 20.0)
}

func TestErrors(t *testing.T) {
	errs := ration.Errors{nil, errBoom, &os.PathError{Op: "open", Path: "100%", Err: errOther}, nil, errBoom, errBoom}
	assert.EqualError(t, errs, "ration: 4 of 6 failed; [1] boom; [2] open 100%: other; [4] boom; and 1 more")
	assert.ErrorIs(t, errs, errOther)
	_, found := errors.AsType[*os.PathError](errs)
	assert.True(t, found)
	assert.Len(t, errs.Unwrap(), 4)
}

func TestRecover(t *testing.T) {
	_, err := ration.Recover(func(context.Context) (int, error) { explode(); return 0, nil })(t.Context())
	require.IsType(t, &ration.PanicError{}, err)
	assert.ErrorIs(t, err, errBoom)
	assert.ErrorContains(t, err, "explode")

	got, err := ration.Recover(func(context.Context) (int, error) { return 7, errOther })(t.Context())
	assert.Equal(t, 7, got)
	assert.Same(t, errOther, err)
}

// crashOutput runs crash in a copy of the test process, which must die of it.
func crashOutput(t *testing.T, crash func()) string {
	if os.Getenv("RATION_CRASH") == t.Name() {
		crash()
		os.Exit(0)
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "RATION_CRASH="+t.Name())
	output, err := cmd.CombinedOutput()
	require.Error(t, err, "%s", output)
	return string(output)
}

var nowhere *int

func boom(context.Context) (int, error) { return *nowhere, nil }

func TestUnrecoveredPanicNamesTheTask(t *testing.T) {
	output := crashOutput(t, func() { _, _ = ration.All(context.Background(), []ration.Func[int]{boom}, 1) })
	assert.Contains(t, output, "ration_test.boom")
	assert.Contains(t, output, "nil pointer dereference")
}
