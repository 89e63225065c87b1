package ration

import (
	"cmp"
	"context"
	"iter"
	"math"
	"sync"
	"sync/atomic"

	"github.com/ration/ration/internal/container"
	"github.com/ration/ration/internal/sched"
)

// mostReadAhead bounds the values that wait for a worker, however high the limit.
const mostReadAhead = 1024

// A feed carries an iterator's values from the goroutine that reads them to a pool's workers.
type feed[In any] struct {
	pool
	mu       sync.Mutex
	room     sync.Cond          // the reader waits here
	backlog  container.Ring[In] // read, and not yet taken by a worker
	held     int                // values between the backlog and their end
	capacity int                // the most that held may be
	cutShort bool               // the input had more to give, or may have had

	pulling atomic.Bool // the reader went into the input with the context alive, and is still there
}

// open lets the feed hold perSlot values for each unit of limit, the one in the reader's hand included.
func (f *feed[In]) open(ctx context.Context, limit, perSlot int, s source) {
	f.initGated(ctx, limit, s)
	f.room.L = &f.mu
	f.capacity = min(ceiling(limit), math.MaxInt/perSlot)*perSlot - 1
}

// read is given the pool's gate if it runs on the caller's goroutine.
func (f *feed[In]) read(in iter.Seq[In], gate *sched.Gate) {
	f.pulling.Store(true)
	for value := range in {
		if !f.put(value, gate) || f.failed.Load() {
			return
		}
		if alive := f.parent.Err() == nil; alive != f.pulling.Load() {
			f.pulling.Store(alive)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cutShort = f.interrupted()
	f.pulling.Store(false)
}

// interrupted reports whether the context ended while the input was working on its next value. Such an input
// cannot be trusted to be complete even if it then ends, because it may have been watching the context.
func (f *feed[In]) interrupted() bool { return f.pulling.Load() && f.parent.Err() != nil }

func (f *feed[In]) put(value In, gate *sched.Gate) bool {
	f.mu.Lock()
	for !f.halted() {
		if f.hasRoom() {
			if f.backlog.Len() == 0 {
				f.pulling.Store(false) // this value's task may run, and cancel, before put returns
			}
			f.backlog.Push(value)
			f.held++
			f.mu.Unlock()
			f.spawn()
			return true
		}
		awaitLending(&f.room, gate, func() bool { return f.hasRoom() || f.halted() })
	}
	f.cutShort = true
	f.mu.Unlock()
	return false
}

func (f *feed[In]) hasRoom() bool { return f.held < f.capacity && f.backlog.Len() < mostReadAhead }

func (f *feed[In]) takeAndUnlock() In {
	value := f.backlog.Pop()
	more := f.backlog.Len() > 0
	f.wakeReader()
	f.mu.Unlock()
	if more {
		f.spawn()
	}
	return value
}

// wakeReader waits for the backlog to empty, so that one goroutine switch pays for many values.
func (f *feed[In]) wakeReader() {
	if f.backlog.Len() == 0 && f.held < f.capacity {
		f.room.Signal()
	}
}

func (f *feed[In]) wakeIfHalted() {
	if f.halted() {
		f.mu.Lock()
		f.room.Signal()
		f.mu.Unlock()
	}
}

func (f *feed[In]) pending() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.backlog.Len() > 0
}

func (f *feed[In]) skipped() bool {
	return f.cutShort || f.interrupted() || f.backlog.Len() > 0 && f.halted()
}

// checkSeq reports whether there is work to do. Only reading in can tell whether a bad limit matters.
func checkSeq[In any](ctx context.Context, in iter.Seq[In], limit int, fnIsNil bool) (proceed bool, err error) {
	if err := cmp.Or(checkNotNil("in", in == nil), checkNotNil("fn", fnIsNil), sched.ContextError(ctx)); err != nil {
		return false, err
	}
	badLimit := checkLimit("limit", limit)
	if badLimit == nil {
		return true, nil
	}
	for range in {
		return false, badLimit
	}
	return false, nil
}
