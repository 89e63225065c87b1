package ration

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/ration/ration/internal/sched"
)

// All runs fns in order, at most limit at a time, and returns each result at its function's index.
//
// The first error cancels the other tasks, with that error as [context.Cause], and is returned once they have
// ended, beside the results so far. If ctx ends first, nothing more starts, and All returns the context's error
// unless every task had already started and succeeds.
func All[T any](ctx context.Context, fns []Func[T], limit int) ([]T, error) {
	if err := checkFuncs(fns); err != nil {
		return nil, err
	}
	return Map(ctx, fns, limit, invoke[T])
}

// AllSettled is [All] without the early stop: a failure cancels nothing, and the error is nil or an [Errors].
// If ctx ends, the tasks that had not started have the context's error there.
func AllSettled[T any](ctx context.Context, fns []Func[T], limit int) ([]T, error) {
	if err := checkFuncs(fns); err != nil {
		return nil, err
	}
	return mapSlice(ctx, fns, limit, invoke[T], make(Errors, len(fns)))
}

// Map calls fn on each input, at most limit at a time, and returns each result at its input's index.
// Errors and cancellation act as in [All].
func Map[In, Out any](ctx context.Context, in []In, limit int, fn func(context.Context, In) (Out, error)) ([]Out, error) {
	return mapSlice(ctx, in, limit, fn, nil)
}

// Run is [All] for unrelated calls, which store their own results.
func Run(ctx context.Context, limit int, fns ...func(context.Context) error) error {
	if err := checkNoneNil(slices.IndexFunc(fns, func(fn func(context.Context) error) bool { return fn == nil })); err != nil {
		return err
	}
	_, err := Map(ctx, fns, limit, func(ctx context.Context, fn func(context.Context) error) (struct{}, error) {
		return struct{}{}, fn(ctx)
	})
	return err
}

func invoke[T any](ctx context.Context, fn Func[T]) (T, error) { return fn(ctx) }

func checkFuncs[T any](fns []Func[T]) error {
	return checkNoneNil(slices.IndexFunc(fns, func(fn Func[T]) bool { return fn == nil }))
}

func checkNoneNil(firstNil int) error {
	if firstNil >= 0 {
		return invalid("fns[%d] is nil", firstNil)
	}
	return nil
}

// mapSlice fails fast if errs is nil, and otherwise fills it.
func mapSlice[In, Out any](ctx context.Context, in []In, limit int, fn func(context.Context, In) (Out, error), errs Errors) ([]Out, error) {
	if len(in) == 0 && fn != nil {
		return []Out{}, nil
	}
	if err := cmp.Or(checkNotNil("fn", fn == nil), checkLimit("limit", limit)); err != nil {
		return nil, err
	}
	s := &sliceSource[In, Out]{in: in, fn: fn, out: make([]Out, len(in)), errs: errs}
	s.init(ctx, limit, s)
	s.spawn()
	s.wait()

	if errs == nil {
		return s.out, s.outcome(s.pending())
	}
	skipped := sched.ContextError(ctx)
	for i := s.next.Load(); i < int64(len(in)); i++ {
		errs[i] = skipped
	}
	return s.out, errs.orNil()
}

// A sliceSource hands out indexes one at a time, so that a blocked worker strands nothing.
type sliceSource[In, Out any] struct {
	pool
	in   []In
	fn   func(context.Context, In) (Out, error)
	out  []Out
	errs Errors

	_    [64]byte // keeps the busy counter off the cache lines that are only read
	next atomic.Int64
	_    [56]byte
}

func (s *sliceSource[In, Out]) pending() bool { return s.next.Load() < int64(len(s.in)) }

func (s *sliceSource[In, Out]) drain() {
	var current int64
	s.guard(func() {
		ctx, in, out, fn := s.ctx, s.in, s.out, s.fn
		last := int64(len(in) - 1)
		for !s.halted() {
			i := s.next.Add(1) - 1
			if i > last {
				return
			}
			if i < last {
				s.spawn()
			}
			current = i
			var err error
			if out[i], err = fn(ctx, in[i]); err != nil {
				s.record(i, err)
			}
		}
	}, func() { s.record(current, ErrGoexit) })
}

func (s *sliceSource[In, Out]) record(i int64, err error) {
	if s.errs == nil {
		s.fail(err)
	} else {
		s.errs[i] = withCause(s.parent, err)
	}
}
