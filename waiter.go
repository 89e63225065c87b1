package ration

import (
	"context"
	"math"
	"sync"
)

// A caller is whoever stands behind a waiter: a blocked goroutine or a queued task.
type caller interface {
	base() *waiter
	// lenders are the tasks that wait for the caller, any of whose slots it may borrow. The lock is held.
	lenders(*scheduler) []*hold
	// stopWaiting notes that the waiter has been granted or refused. The lock is held.
	stopWaiting()
	// runsUserCode reports whether proceed needs a goroutine of its own.
	runsUserCode() bool
	// proceed acts on the decision, outside the lock. It may return another granted waiter for this goroutine.
	proceed() *waiter
}

// A waiter is one call's place in line. There may be millions, so what few of them need is kept in extra.
type waiter struct {
	node[caller] // in its key's main lane or, if weightless, an express lane
	ctx          context.Context
	key          *keyState
	weight       int
	prev, next   *waiter // its watch's ring while it waits; then next links the list of decided waiters
	extra        *waiterExtra
}

type waiterExtra struct {
	err    error // why it was refused; for a task, its final error
	hold   *hold // set with the grant, unless a plain Permit will do
	claims []*claim
	task   *taskExtra

	// Kept under Aging or an observer.
	priority          int
	arrived, queuedAt instant

	announcing bool // its Queued event is being reported, and a decision must not overtake that
	withheld   bool // a decision did come meanwhile
}

func (w *waiter) base() *waiter { return w }

func (w *waiter) extras() *waiterExtra {
	if w.extra == nil {
		w.extra = &waiterExtra{}
	}
	return w.extra
}

func (w *waiter) refusal() error {
	if w.extra == nil {
		return nil
	}
	return w.extra.err
}

func (w *waiter) permit(s *scheduler) Permit {
	p := Permit{s: s, key: w.key, weight: w.weight}
	if w.extra != nil {
		p.hold, w.extra.hold = w.extra.hold, nil
	}
	return p
}

// setPriority ranks w. Under Aging every waiter gains a level on the same beat, so that waiting changes no order:
// it is enough to mark a newcomer down by the beats that it missed.
func (s *scheduler) setPriority(w *waiter, priority int) {
	w.rank = int64(priority)
	if s.tracksWaiters() {
		w.extra.priority = priority
	}
	if s.aging > 0 {
		const bound = math.MaxInt64 / 2
		missed := int64(w.extra.arrived.since(s.agingFrom) / s.aging)
		w.rank = min(max(w.rank, -bound), bound) - missed
	}
}

func (s *scheduler) priorityOfWaiter(w *waiter) int {
	if s.tracksWaiters() {
		return w.extra.priority
	}
	return int(w.rank)
}

// A waiterList holds decided waiters, in order, until the lock is released.
type waiterList struct{ first, last *waiter }

func (l *waiterList) add(w *waiter) {
	if l.first == nil {
		l.first = w
	} else {
		l.last.next = w
	}
	l.last = w
}

// deliver lets decided waiters proceed. If the calling goroutine is free to run a task, one may be returned for it.
// If done is given, it covers the callbacks of the tasks that were refused.
func (l waiterList) deliver(free bool, done *sync.WaitGroup) (mine *waiter) {
	var refused []*waiter
	for next := l.first; next != nil; {
		w := next
		next, w.next = w.next, nil
		switch {
		case !w.item.runsUserCode():
			w.item.proceed()
		case w.refusal() != nil:
			refused = append(refused, w)
		case free && mine == nil:
			mine = w
		default:
			go runTasks(w)
		}
	}
	if refused != nil {
		if done != nil {
			done.Add(1)
		}
		go settleRefused(refused, done)
	}
	return mine
}

func runTasks(w *waiter) {
	for w != nil {
		w = w.item.proceed()
	}
}

// settleRefused fans out, so that a callback that blocks delays no other and quick ones share a goroutine.
func settleRefused(refused []*waiter, done *sync.WaitGroup) {
	settle := func(_ context.Context, w *waiter) (*waiter, error) { return w.item.proceed(), nil }
	// The only possible error is a callback's Goexit, and its task is settled all the same.
	_, _ = mapSlice(context.Background(), refused, Unlimited, settle, make(Errors, len(refused)))
	if done != nil {
		done.Done()
	}
}
