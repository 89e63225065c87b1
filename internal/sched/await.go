package sched

import (
	"container/list"
	"context"
	"iter"
	"slices"
)

// An Await is a holder's wait for one task, or for all of a set. Meanwhile they may borrow its slots.
type Await struct {
	link    link
	set     *TaskSet
	task    Task // nil for the whole set
	among   *list.List
	element *list.Element
}

// Await starts to lend the slots that ctx carries to a task, or to every task of the set if that is nil. It returns
// nil if there is nothing to lend. The error is ErrDeadlock if the set's own tasks wait for the caller.
func (ts *TaskSet) Await(ctx context.Context, task Task) (*Await, error) {
	s := ts.s
	if !s.hasLeases.Load() {
		return nil, nil
	}
	var at position
	at.locate(ctx, s, Permit)
	if at.parent.lease == nil {
		return nil, nil
	}
	s.lock()
	defer s.unlock()
	a := &Await{link: at.parent.track(), set: ts, task: task, among: &ts.awaits}
	if task == nil && !a.link.background && isWithin(a.link.lease, ts) {
		return nil, ErrDeadlock
	}
	if a.link.lease == nil || ctx.Err() != nil {
		return nil, nil
	}
	if task != nil {
		a.among = task.Waiter().awaitList()
	}
	a.element = a.among.PushBack(a)
	a.updateWaiters(func(w *Waiter) {
		claims := appendClaims(w.claims(), a.link, a)
		for _, c := range claims[len(w.claims()):] {
			s.loans.fileClaim(w, c)
		}
		w.setClaims(claims)
	})
	s.dispatch()
	return a, nil
}

// End stops the lending. It returns once the holder has its slots back, or others in their place. A nil Await does
// nothing.
func (a *Await) End() {
	if a == nil {
		return
	}
	s := a.set.s
	s.lock()
	a.among.Remove(a.element)
	a.updateWaiters(func(w *Waiter) {
		if a.link.lease.weight == 0 || a.link.lease.hasEnded() { // its claims are then on other leases
			s.loans.renewClaimsOf(w)
			return
		}
		w.setClaims(slices.DeleteFunc(w.claims(), func(c *claim) bool {
			if c.await == a {
				s.loans.unfileClaim(c)
			}
			return c.await == a
		}))
	})
	s.loans.recallAndUnlock(a.link.lease, func(c *claim) bool { return c.await == a })
}

// updateWaiters calls update for each awaited task that is in line, and renews the claims that awaited tasks pass on.
func (a *Await) updateWaiters(update func(*Waiter)) {
	s, awaited := a.set.s, a.set.watches.all
	if a.task != nil {
		awaited = slices.Values([]*Waiter{a.task.Waiter()})
	}
	for w := range awaited {
		if w.inLine() {
			update(w)
			s.line.refresh(w.key)
		}
	}
	relays := []*Lease{s.loans.relays.Get(a.task)}
	if a.task == nil {
		relays = slices.Collect(s.loans.relays.Values)
	}
	for _, relay := range relays {
		if relay != nil && relay.task.Set() == a.set {
			s.loans.renewClaims(relay)
		}
	}
}

// awaitsOf yields the waits for a task and for its set.
func awaitsOf(task Task) iter.Seq[*Await] {
	return func(yield func(*Await) bool) {
		lists := [2]*list.List{&task.Set().awaits}
		if extra := task.Waiter().extra; extra != nil {
			lists[1] = extra.awaits
		}
		for _, awaits := range lists {
			if awaits == nil {
				continue
			}
			for e := awaits.Front(); e != nil; e = e.Next() {
				if !yield(e.Value.(*Await)) {
					return
				}
			}
		}
	}
}

// WaitFor says that l, if it has not ended, will keep its slots until other.ReleaseRival is called.
func (l *Lease) WaitFor(other *Lease) {
	s := l.key.s
	s.lock()
	defer s.unlock()
	if l.track() && other.track() {
		other.nesting.rival = l
		s.dispatch()
	}
}

// ReleaseRival says that the lease that was waiting for l, if any, no longer is.
func (l *Lease) ReleaseRival() {
	s := l.key.s
	s.lock()
	defer s.unlock()
	if l.nesting != nil {
		l.nesting.rival = nil
	}
}

// waitersFor yields the links to the leases whose holders wait, or may be waiting, for a tracked lease.
func waitersFor(lease *Lease) iter.Seq[link] {
	return func(yield func(link) bool) {
		n := lease.nesting
		links := []link{n.parent}
		if n.rival != nil {
			links = append(links, link{lease: n.rival})
		}
		if n.recalled != nil {
			links = append(links, link{lease: n.lender})
		}
		if lease.task != nil {
			for await := range awaitsOf(lease.task) {
				links = append(links, await.link)
			}
		}
		for _, l := range links {
			if l = l.track(); l.lease != nil && !yield(l) {
				return
			}
		}
	}
}

// isWithin reports whether lease is that of a task of set, or one that such a task waits for.
func isWithin(lease *Lease, set *TaskSet) bool {
	seen := map[*Lease]bool{nil: true}
	for stack := []*Lease{lease}; len(stack) > 0; {
		lease, stack = stack[len(stack)-1], stack[:len(stack)-1]
		if seen[lease] {
			continue
		}
		seen[lease] = true
		if lease.task != nil && lease.task.Set() == set {
			return true
		}
		for l := range waitersFor(lease) {
			if !l.background {
				stack = append(stack, l.lease)
			}
		}
	}
	return false
}
