package ration

import (
	"context"
	"iter"
	"math"
	"sync"

	"github.com/ration/ration/internal/container"
	"github.com/ration/ration/internal/sched"
)

// Stream calls fn on every value of in, at most limit at a time, and yields each outcome in input order. An
// error from fn is an outcome like any other: the stream goes on until the loop stops. It reads in on another
// goroutine and holds at most four times limit values.
//
// Leaving the loop cancels the running tasks and waits for them, and for in to yield again or end. If ctx ends,
// the tasks that had started are yielded, and then the context's error if any work was skipped.
func Stream[In, Out any](ctx context.Context, in iter.Seq[In], limit int, fn func(context.Context, In) (Out, error)) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		if proceed, err := checkSeq(ctx, in, limit, fn == nil); !proceed {
			if err != nil {
				var zero Out
				yield(zero, err)
			}
			return
		}
		s := &streamSource[In, Out]{fn: fn, unlimited: limit == Unlimited}
		s.open(ctx, limit, 4, s)
		s.finished.L = &s.mu
		s.workers.Go(func() { s.readAll(in) })
		stopWatching := context.AfterFunc(s.ctx, s.wakeConsumer)
		defer func() {
			stopWatching()
			s.fail(context.Canceled)
			s.wakeIfHalted()
			s.wait()
		}()
		// Outcomes are fetched a few at a time, and few enough that a slow loop body leaves the workers busy.
		ready := make([]result[Out], 0, min(ceiling(limit), 32))
		for more := true; more; {
			ready, more = s.exchange(ready)
			for _, next := range ready {
				if !yield(next.value, next.err) {
					return
				}
			}
		}
	}
}

type result[T any] struct {
	value T
	err   error
	done  bool
}

type streamSource[In, Out any] struct {
	feed[In]
	fn        func(context.Context, In) (Out, error)
	unlimited bool

	// Guarded by the feed's lock.
	finished sync.Cond                   // the consumer waits here
	results  container.Ring[result[Out]] // one for each task that has started and is not yet fetched by the consumer
	fetched  int                         // the input position of the first of those
	inputEnd bool
	inputErr error
}

func (s *streamSource[In, Out]) readAll(in iter.Seq[In]) {
	var err error
	defer func() {
		s.mu.Lock()
		s.inputEnd, s.inputErr = true, err
		s.finished.Signal()
		s.mu.Unlock()
	}()
	s.guard(func() { s.read(in, nil) }, func() { err = ErrGoexit })
}

func (s *streamSource[In, Out]) drain() {
	var position int
	s.guard(func() {
		s.mu.Lock()
		for s.backlog.Len() > 0 && !s.halted() {
			position = s.fetched + s.results.Len()
			s.results.Push(result[Out]{})
			value, err := s.fn(s.ctx, s.takeAndUnlock())
			s.lockAndStore(position, value, withCause(s.parent, err))
		}
		s.mu.Unlock()
	}, func() {
		var zero Out
		s.lockAndStore(position, zero, ErrGoexit)
		s.mu.Unlock()
	})
}

func (s *streamSource[In, Out]) lockAndStore(position int, value Out, err error) {
	s.mu.Lock()
	*s.results.At(position - s.fetched) = result[Out]{value, err, true}
	if position == s.fetched {
		s.finished.Signal()
	}
	s.followConsumer()
}

// followConsumer stops an Unlimited stream from reading on while a slow loop body lets outcomes pile up.
func (s *streamSource[In, Out]) followConsumer() {
	if s.unlimited {
		s.capacity = math.MaxInt
		if s.results.Len() > mostReadAhead && s.results.At(0).done {
			s.capacity = 0
		}
	}
}

func (s *streamSource[In, Out]) wakeConsumer() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished.Signal()
}

// exchange takes back the outcomes that were yielded and blocks for the next ones. At the end it returns the
// stream's own error, if there is one, as a last outcome.
func (s *streamSource[In, Out]) exchange(spent []result[Out]) (ready []result[Out], more bool) {
	clear(spent)
	ready = spent[:0]
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held -= len(spent)
	s.followConsumer()
	s.wakeReader()
	for !s.hasNews() {
		awaitLending(&s.finished, s.gate, s.hasNews)
	}
	if s.failed.Load() { // only a panic fails a stream while it is being consumed
		return ready, false
	}
	for len(ready) < cap(ready) && s.results.Len() > 0 && s.results.At(0).done {
		ready = append(ready, s.results.Pop())
		s.fetched++
	}
	switch {
	case len(ready) > 0:
		return ready, true
	case s.skipped():
		ready = append(ready, result[Out]{err: sched.ContextError(s.parent)})
	case s.inputErr != nil:
		ready = append(ready, result[Out]{err: s.inputErr})
	}
	return ready, false
}

// hasNews reports whether the next outcome is ready or the stream is over.
func (s *streamSource[In, Out]) hasNews() bool {
	if s.failed.Load() {
		return true
	}
	if s.results.Len() > 0 {
		return s.results.At(0).done
	}
	return s.skipped() || s.inputEnd && s.backlog.Len() == 0
}
