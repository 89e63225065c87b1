package sched

import (
	"cmp"
	"container/list"

	"github.com/ration/ration/internal/container"
)

// loans lends the slots of waiting holders to the calls that they wait for. The lock guards it.
type loans struct {
	s        *Scheduler
	claims   int                           // of waiters in line
	claimed  container.Map[*Lease, *Lease] // the leases that those are on
	relays   container.Map[Task, *Lease]   // those of them that are weightless, and pass on their awaiters' slots
	offering container.Ring[*Lease]        // leases that are free, and not yet offered to every group
	recalled list.List                     // of *Lease: borrowers whose lenders want their slots back
}

// makeClaims gives w a claim on every lease that waits for it. w must not be in line.
func (ls *loans) makeClaims(w *Waiter) {
	switch owner := w.node.Item.(type) {
	case *blockedCall:
		if owner.parent.lease != nil && !w.isHedge() { // which never borrows
			w.setClaims(appendClaims(nil, owner.parent, nil))
		}
	case Task:
		w.setClaims(appendAwaiters(nil, owner, false))
	}
}

// appendClaims adds a claim on l's lease. If that is a weightless task's, it adds claims on those around it too.
func appendClaims(claims []*claim, l link, await *Await) []*claim {
	l = l.track()
	if l.lease == nil || l.lease.nesting.visiting {
		return claims
	}
	claims = append(claims, &claim{link: l, await: await})
	if n := l.lease.nesting; l.lease.weight == 0 {
		n.visiting = true
		claims = appendClaims(appendAwaiters(claims, l.lease.task, l.background), n.parent, nil)
		n.visiting = false
	}
	return claims
}

func appendAwaiters(claims []*claim, task Task, background bool) []*claim {
	for await := range awaitsOf(task) {
		l := await.link
		l.background = l.background || background
		claims = appendClaims(claims, l, await)
	}
	return claims
}

// fileClaims and the functions below it leave it to the caller to refresh w's key.
func (ls *loans) fileClaims(w *Waiter) {
	for _, c := range w.claims() {
		ls.fileClaim(w, c)
	}
}

func (ls *loans) unfileClaims(w *Waiter) {
	for _, c := range w.claims() {
		ls.unfileClaim(c)
	}
}

func (ls *loans) fileClaim(w *Waiter, c *claim) {
	if w.weight == 0 { // it needs no slot, so it can neither borrow nor deadlock
		return
	}
	lease, kind := c.lease, claimKind{c.link, w.key}
	n := lease.nesting
	ls.claims++
	if len(n.groups) == 0 {
		n.groups = map[claimKind]*claimGroup{}
		ls.claimed.Set(lease, lease)
		if lease.weight == 0 {
			ls.relays.Set(lease.task, lease)
		}
		ls.s.auditor.noteFirstClaim(lease)
	}
	if n.groups[kind] == nil {
		n.groups[kind] = newClaimGroup(kind)
		ls.s.auditor.noteChange(w.key) // a stall there is timed from now
	}
	n.groups[kind].add(c, w)
	ls.s.auditor.noteWork()
}

func (ls *loans) unfileClaim(c *claim) {
	g := c.group
	if g == nil {
		return
	}
	ls.claims--
	g.remove(c)
	if !g.claims.Empty() {
		return
	}
	groups := g.lease.nesting.groups
	delete(groups, g.claimKind)
	if len(groups) == 0 {
		ls.claimed.Delete(g.lease)
		if g.lease.weight == 0 {
			ls.relays.Delete(g.lease.task)
		}
	}
}

// claimants returns the waiters that have a claim on lease.
func claimants(lease *Lease) (waiters []*Waiter) {
	for _, g := range lease.nesting.groups {
		for _, c := range g.claims.Nodes() {
			waiters = append(waiters, c.Item)
		}
	}
	return waiters
}

// renewClaims is for when those who wait for lease have changed, or it has ended.
func (ls *loans) renewClaims(lease *Lease) {
	for _, w := range claimants(lease) {
		ls.renewClaimsOf(w)
		ls.s.line.refresh(w.key)
	}
}

func (ls *loans) renewClaimsOf(w *Waiter) {
	ls.unfileClaims(w)
	ls.makeClaims(w)
	ls.fileClaims(w)
}

// refile must follow a presumption that lease's holder is waiting.
func (ls *loans) refile(lease *Lease) {
	for _, g := range lease.nesting.groups {
		g.file()
		ls.s.line.refresh(g.key)
	}
}

// offer offers a free lease to its best groups, up to the first whose key is open. The rest follow one by one, for
// as long as dispatch finds no taker.
func (ls *loans) offer(lease *Lease) {
	n := lease.nesting
	if !lease.canLend() {
		return
	}
	for g := n.bestUnoffered(); g != nil; g = n.bestUnoffered() {
		g.file()
		ls.s.line.refresh(g.key)
		if g.queue != nil && g.queue.heap != nil {
			break
		}
	}
	if !n.offering && n.bestUnoffered() != nil {
		n.offering = true
		ls.offering.Push(lease)
	}
}

// offerMore reports whether any lease was still to be offered.
func (ls *loans) offerMore() bool {
	if ls.offering.Len() == 0 {
		return false
	}
	lease := ls.offering.Pop()
	lease.nesting.offering = false
	ls.offer(lease)
	return true
}

// loanFor is how q's first waiter is to start. If q holds an offer that no longer stands, that is withdrawn instead.
func (ls *loans) loanFor(q *waitQueue) (_ loan, current bool) {
	g, isOffer := q.entries.First().Item.(*claimGroup)
	if !isOffer {
		return bestLoan(q.first()), true
	}
	if g.isCurrent() {
		return loan{claim: g.firstClaim(), need: g.offered}, true
	}
	g.file()
	ls.s.line.refresh(g.key)
	return loan{}, false
}

// nest starts the lease of a nested waiter, and takes its slots.
func (ls *loans) nest(lease *Lease, w *Waiter, loan loan) {
	n := &nesting{via: loan.claim, placeOwner: lease, arrival: w.place()}
	lease.setNesting(n, w.place(), loan.forced || loan.claim != nil && !loan.claim.isCertain())
	if b, ok := w.node.Item.(*blockedCall); ok {
		n.parent, n.arrival = b.parent.track(), cmp.Or(b.arrival, n.arrival)
		if parent := n.parent.lease; parent != nil {
			n.placeOwner = parent.nesting.placeOwner
			parent.nesting.addHandle(parent, lease, b.holder, ls.s.clock.now())
		}
	}
	if lender := loan.lender(); lender != nil {
		chainOf(lender).push(lease)
	} else {
		n.taken = loan.need
		ls.s.take(lease.key, n.taken)
	}
}

// unnest gives back the slots of a lease that has ended. Its borrower, if it has one, keeps what it needs.
func (ls *loans) unnest(lease *Lease) {
	n, lender := lease.nesting, lease.nesting.lender
	ls.endRecall(lease)
	ls.endRecall(n.borrower)
	if n.chain == nil {
		ls.s.take(lease.key, n.taken.negated())
	} else {
		ls.refreshKeys(n.chain.remove(lease))
	}
	if n.handle != nil {
		delete(n.handle.parent.nesting.handles, lease)
	}
	// Ended leases lead straight to a running one, so that calls that each start the next keep no chain alive.
	n.parent = n.parent.track()
	n.via, n.handle, n.placeOwner = nil, nil, nil
	ls.renewClaims(lease)
	if lender != nil {
		ls.offer(lender)
	}
}

func (ls *loans) refreshKeys(leases []*Lease) {
	for _, l := range leases {
		ls.s.line.refresh(l.key)
	}
}

// moveGate is told that the holder of l's lease has blocked at l's gate (+1), or is leaving it (-1). It takes the lock.
func (ls *loans) moveGate(l link, change int) {
	ls.s.lock()
	l.gate.addBlocked(change)
	if !l.lease.track() {
		ls.s.unlock()
		return
	}
	l.lease.nesting.noteGate(l.gate)
	ls.offer(l.lease)
	ls.recallAndUnlock(l.lease, func(c *claim) bool { return c.gate == l.gate && l.gate.blocked == 0 })
}

func (ls *loans) any() bool { return ls.claims > 0 || ls.anyRecalled() }
