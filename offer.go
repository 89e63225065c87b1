package ration

// A nested call that has to wait stands in its key's main lane like any other, and also has a claim on its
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
		all = append(all, g.waiters()...)
	}
	return all
}

func (g *claimGroup) waiters() (all []*waiter) {
	for _, n := range g.claims.nodes {
		all = append(all, n.item.base())
	}
	return all
}

func (w *waiter) claimedLender() *hold {
	if w.extra == nil || w.extra.loan == nil {
		return nil
	}
	return w.extra.loan.group.lender
}

func (s *scheduler) addClaim(w *waiter, lender *hold) {
	if lender == nil || w.weight == 0 {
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
	w.extras().loan = c
	g.claims.put(&c.node)
	g.file()
}

func (s *scheduler) dropClaim(w *waiter) {
	lender := w.claimedLender()
	if lender == nil {
		return
	}
	g := w.extra.loan.group
	g.claims.remove(&w.extra.loan.node)
	w.extra.loan = nil
	g.file()
	if g.claims.empty() {
		if delete(lender.family.groups, g.claimKind); len(lender.family.groups) == 0 {
			s.families.remove(&lender.family.node)
			lender.family = nil
		}
	}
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
		parked.put(&g.offer)
	}
}

// offerNext offers a free slot to the best parked group. The rest follow if dispatch finds no taker.
func (s *scheduler) offerNext(lender *hold) {
	f := lender.family
	if f == nil || f.parked.empty() || !lender.canLend() {
		return
	}
	g := f.parked.top().item.base().extra.loan.group
	g.file()
	s.refresh(g.key)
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

// withdrawStaleOffer reports whether w's loan has been taken, or has shrunk, since it was offered to l.
func (s *scheduler) withdrawStaleOffer(w *waiter, l *lane) bool {
	lender := w.claimedLender()
	if lender == nil || lender.canLend() && lender.shortfall(w.key, w.weight) == l.need {
		return false
	}
	w.extra.loan.group.file()
	s.refresh(w.key)
	return true
}
