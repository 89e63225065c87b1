package sched

import (
	"slices"

	"github.com/ration/ration/internal/container"
)

// A nested call that has to wait stands in its key's main queue like any other, and also has a claim on each lease
// that it might borrow from. Claims of one kind form a group. While the lease is free and the link is open, the
// group stands in a bypass queue for its first waiter. That is an offer. Offers are made and withdrawn only as
// dispatch reaches them, so a loan costs O(log n) however many calls are waiting for it.

// A claim is a waiter's hope of borrowing from one lease.
type claim struct {
	link
	await *Await // through which the lease's holder waits for a Task, or nil
	node  container.Node[*Waiter]
	group *claimGroup // while the waiter is in line
}

type claimKind struct {
	link
	key *key
}

type claimGroup struct {
	claimKind
	claims    container.Heap[*Waiter]
	node      container.Node[entry]  // in queue, or in unoffered, or nowhere
	queue     *waitQueue             // while it has an offer
	unoffered *container.Heap[entry] // its lease's or its gate's, while it waits for one
	offered   need                   // what the first waiter lacked when the offer was made
}

func newClaimGroup(kind claimKind) *claimGroup {
	g := &claimGroup{claimKind: kind}
	g.node.Item = g
	return g
}

// Waiter is the group's first.
func (g *claimGroup) Waiter() *Waiter { return g.claims.First().Item }

func (g *claimGroup) add(c *claim, w *Waiter) {
	c.group, c.node = g, container.Node[*Waiter]{Rank: w.node.Rank, Seq: w.node.Seq, Item: w}
	g.claims.Put(&c.node)
	g.file()
}

func (g *claimGroup) remove(c *claim) {
	c.group = nil
	g.claims.Remove(&c.node)
	g.file()
}

// file puts g where it now belongs. The caller refreshes g's key.
func (g *claimGroup) file() {
	g.withdraw()
	if g.claims.Empty() {
		return
	}
	w, n := g.Waiter(), g.lease.nesting
	g.node.Rank, g.node.Seq, g.node.Load = w.node.Rank, w.node.Seq, 0
	switch {
	case g.isOpen() && g.lease.canLend():
		// A waiter that is heavier than the loan waits for the rest in the main queue.
		g.offered = g.lease.shortfall(g.key, w.weight)
		if g.offered.total == 0 {
			g.queue = g.key.queues.bypassFor(g.offered)
			g.queue.entries.Add(&g.node)
		}
	case g.gate != nil && !g.background && !n.presumedWaiting:
		g.awaitOffer(&g.gate.unoffered)
	case g.isOpen():
		g.awaitOffer(&n.unoffered)
	}
}

func (g *claimGroup) awaitOffer(among *container.Heap[entry]) {
	g.unoffered, g.node.Load = among, g.key.fairShare()
	among.Put(&g.node)
}

func (g *claimGroup) withdraw() {
	if g.queue != nil {
		g.queue.entries.Remove(&g.node)
	} else if g.unoffered != nil {
		g.unoffered.Remove(&g.node)
	}
	g.queue, g.unoffered = nil, nil
}

// isCurrent reports whether g's offer still stands.
func (g *claimGroup) isCurrent() bool {
	return g.isOpen() && g.lease.canLend() && g.lease.shortfall(g.key, g.Waiter().weight) == g.offered
}

// firstClaim is that of the group's first waiter.
func (g *claimGroup) firstClaim() *claim {
	for _, c := range g.Waiter().claims() {
		if c.group == g {
			return c
		}
	}
	return nil
}

// A loan is a way for a waiter to start.
type loan struct {
	claim  *claim // nil: in slots of its own
	need   need   // what it must take for itself
	forced bool   // it goes above a limit, after a stall
}

func noLoan(w *Waiter) loan { return loan{need: wholeNeed(w.weight)} }

func (l loan) lender() *Lease {
	if l.claim == nil {
		return nil
	}
	return l.claim.lease
}

// isRevocable reports whether the lender may want its slots back before the borrower is done.
func (l loan) isRevocable() bool {
	return l.claim != nil && (l.claim.await != nil || l.claim.gate != nil || l.claim.background)
}

// bestLoan is the way to start w now that leaves it least to take for itself.
func bestLoan(w *Waiter) loan {
	best := noLoan(w)
	for _, c := range w.claims() {
		if best.need.total == 0 { // a loan that spares it the key's slots too reaches it as an offer
			break
		}
		if !c.isOpen() || !c.lease.canLend() {
			continue
		}
		n := c.lease.shortfall(w.key, w.weight)
		if n.total < best.need.total || n.total == best.need.total && n.key < best.need.key {
			best = loan{claim: c, need: n}
		}
	}
	return best
}

// hasFreeLender reports whether w is part of a task whose slots nobody has borrowed, even if its gate is shut for now.
func hasFreeLender(w *Waiter) bool {
	return slices.ContainsFunc(w.claims(), func(c *claim) bool { return (!c.background || c.isOpen()) && c.lease.canLend() })
}
