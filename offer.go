package ration

import "slices"

// A nested call that has to wait stands in its key's main lane like any other, and also has a claim on each
// lender's slot. Claims with the same key and weight form a group. While the slot is free, a group's first waiter
// is offered to an express lane. Offers are made and withdrawn only as dispatch reaches them, so a loan costs
// O(log n) however many calls are waiting for it.

type claim struct {
	node[caller]
	group *claimGroup
}

type claimKind struct {
	key    *keyState
	weight int
}

type claimGroup struct {
	claimKind
	lender *hold
	claims heap[caller]
	offer  node[caller] // a copy of the first claim: in lane, or else parked with the family
	lane   *lane
}

// A family is the nested calls that wait for one task's slot.
type family struct {
	node[*hold] // in scheduler.families, oldest first
	groups      map[claimKind]*claimGroup
	parked      heap[caller]
	offering    bool // it is in scheduler.offering
}

func (f *family) waiters() (all []*waiter) {
	for _, g := range f.groups {
		for _, n := range g.claims.nodes {
			all = append(all, n.item.base())
		}
	}
	return all
}

func (w *waiter) claims() []*claim {
	if w.extra == nil {
		return nil
	}
	return w.extra.claims
}

// groupOf returns the group that made an offer, or nil if the node is a waiter's own.
func groupOf(offer *node[caller]) *claimGroup {
	for _, c := range offer.item.base().claims() {
		if &c.group.offer == offer {
			return c.group
		}
	}
	return nil
}

// addClaim and the functions that drop claims leave it to the caller to refresh w's key.
func (s *scheduler) addClaim(w *waiter, lender *hold) {
	if w.weight == 0 {
		return
	}
	if lender.family == nil {
		lender.family = &family{node: node[*hold]{seq: w.seq, item: lender}, groups: map[claimKind]*claimGroup{}}
		s.families.put(&lender.family.node)
	}
	kind := claimKind{w.key, w.weight}
	g := lender.family.groups[kind]
	if g == nil {
		g = &claimGroup{claimKind: kind, lender: lender}
		lender.family.groups[kind] = g
	}
	c := &claim{node[caller]{rank: w.rank, seq: w.seq, item: w.item}, g}
	w.extras().claims = append(w.claims(), c)
	s.claims++
	g.claims.put(&c.node)
	g.file()
}

func (s *scheduler) dropClaims(w *waiter) {
	for len(w.claims()) > 0 {
		s.dropClaim(w, len(w.claims())-1)
	}
}

func (s *scheduler) dropClaimOn(w *waiter, lender *hold) {
	if i := slices.IndexFunc(w.claims(), func(c *claim) bool { return c.group.lender == lender }); i >= 0 {
		s.dropClaim(w, i)
	}
}

func (s *scheduler) dropClaim(w *waiter, i int) {
	c := w.extra.claims[i]
	w.extra.claims = slices.Delete(w.extra.claims, i, i+1)
	g, lender := c.group, c.group.lender
	s.claims--
	g.claims.remove(&c.node)
	g.file()
	if g.claims.empty() {
		if delete(lender.family.groups, g.claimKind); len(lender.family.groups) == 0 {
			s.families.remove(&lender.family.node)
			lender.family = nil
		}
	}
}

// reclaim makes w's claims anew, after one of its lenders has ended.
func (s *scheduler) reclaim(w *waiter) {
	s.dropClaims(w)
	for _, lender := range w.item.lenders(s) {
		s.addClaim(w, lender)
	}
	s.refresh(w.key)
}

// file puts the group's offer where it now belongs. The caller refreshes the group's key.
func (g *claimGroup) file() {
	parked := &g.lender.family.parked
	if g.lane != nil {
		g.lane.waiters.remove(&g.offer)
		g.lane = nil
	} else {
		parked.remove(&g.offer)
	}
	if g.claims.empty() {
		return
	}
	first := g.claims.top()
	g.offer = node[caller]{rank: first.rank, seq: first.seq, item: first.item}
	if g.lender.canLend() {
		g.lane = g.key.expressLane(g.lender.shortfall(g.key, g.weight))
		g.lane.waiters.add(&g.offer)
	} else {
		g.offer.load = g.key.load()
		parked.put(&g.offer)
	}
}

// offerNext offers a free slot to the best parked groups, up to the first whose key is open. The rest follow one
// by one, for as long as dispatch finds no taker.
func (s *scheduler) offerNext(lender *hold) {
	f := lender.family
	if f == nil || !lender.canLend() {
		return
	}
	for !f.parked.empty() {
		g := groupOf(f.parked.top())
		g.file()
		if s.refresh(g.key); g.lane.in != nil {
			break
		}
	}
	if !f.parked.empty() && !f.offering {
		f.offering = true
		s.offering.push(lender)
	}
}

func (s *scheduler) offerMore() bool {
	if s.offering.size == 0 {
		return false
	}
	if lender := s.offering.pop(); lender.family != nil {
		lender.family.offering = false
		s.offerNext(lender)
	}
	return true
}

// loanFor returns the task, if any, in whose slot l's first waiter is to run. If the slot has been taken or has
// shrunk since it was offered, the offer is withdrawn instead.
func (s *scheduler) loanFor(l *lane) (lender *hold, current bool) {
	w := l.first()
	if len(w.claims()) == 0 {
		return nil, true
	}
	if l.isMain() {
		return bestLender(w, w.item.lenders(s)), true
	}
	g := groupOf(l.waiters.top())
	if g.lender.canLend() && g.lender.shortfall(w.key, w.weight) == l.need {
		return g.lender, true
	}
	g.file()
	s.refresh(w.key)
	return nil, false
}
