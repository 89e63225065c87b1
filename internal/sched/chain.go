package sched

// A chain is a stack of leases, each of which runs in the slots of the one beneath it. It takes as many slots as its
// heaviest member, from the total and from each key. A lease has at most one borrower.
type chain struct {
	top    *Lease
	total  int
	keys   map[*key]int
	forced int // how many of its loans were forced
}

// A membership is a lease's place in a chain.
type membership struct {
	chain            *chain // nil while the lease has neither lent nor borrowed
	lender, borrower *Lease
	taken            need // what it added to the chain
}

// canLend reports whether l, which is tracked, has slots that nobody has borrowed.
func (l *Lease) canLend() bool { return l.weight > 0 && l.nesting.borrower == nil }

// shortfall is what a call must take for itself if it borrows from l, now or once l's borrowers have ended.
func (l *Lease) shortfall(k *key, weight int) need {
	held := need{total: l.weight}
	if c := l.nesting.chain; c != nil {
		held = c.heldUpTo(l, k)
	} else if k == l.key {
		held.key = l.weight
	}
	return need{max(weight-held.total, 0), max(weight-held.key, 0)}
}

// heldUpTo is the slots that l and the leases beneath it hold, of the total and of k.
func (c *chain) heldUpTo(l *Lease, k *key) need {
	held := need{c.total, c.keys[k]}
	for above := c.top; above != l; above = above.nesting.lender {
		held.total -= above.nesting.taken.total
		if above.key == k {
			held.key -= above.nesting.taken.key
		}
	}
	return held
}

// chainOf returns the chain that l is in, and starts one if l has been alone.
func chainOf(l *Lease) *chain {
	if l.nesting.chain == nil {
		l.nesting.chain = &chain{top: l, total: l.weight, keys: map[*key]int{l.key: l.weight}}
	}
	return l.nesting.chain
}

// push puts l on top of c, and takes the slots that c lacks for it. The caller refreshes l's key.
func (c *chain) push(l *Lease) {
	n := need{max(l.weight-c.total, 0), max(l.weight-c.keys[l.key], 0)}
	l.nesting.membership = membership{chain: c, lender: c.top, taken: n}
	if c.top != nil {
		c.top.nesting.borrower = l
	}
	c.top = l
	c.count(l, n, +1)
}

// pop takes the top lease off c, and returns what it took. The caller refreshes its key.
func (c *chain) pop() *Lease {
	l := c.top
	c.count(l, l.nesting.taken.negated(), -1)
	c.top = l.nesting.lender
	if c.top != nil {
		c.top.nesting.borrower = nil
	}
	l.nesting.membership = membership{}
	return l
}

func (c *chain) count(l *Lease, n need, sign int) {
	l.key.s.take(l.key, n)
	c.total += n.total
	c.keys[l.key] += n.key
	if c.keys[l.key] == 0 {
		delete(c.keys, l.key)
	}
	if l.forced && l.nesting.lender != nil {
		c.forced += sign
	}
}

// popAbove takes off the leases that are above l, and returns them from the top down.
func (c *chain) popAbove(l *Lease) (above []*Lease) {
	for c.top != l {
		above = append(above, c.pop())
	}
	return above
}

// pushAll undoes popAbove, on this chain or another.
func (c *chain) pushAll(above []*Lease) {
	for i := len(above) - 1; i >= 0; i-- {
		c.push(above[i])
	}
}

// remove takes l out from wherever it is, and returns the leases that were above it. Those keep what they need.
func (c *chain) remove(l *Lease) (above []*Lease) {
	above = c.popAbove(l)
	c.pop()
	c.pushAll(above)
	return above
}

// splitAbove gives the leases above l slots of their own, if enough are free. It returns those leases, or nil.
func (c *chain) splitAbove(l *Lease) (above []*Lease) {
	above = c.popAbove(l)
	own := &chain{keys: map[*key]int{}}
	own.pushAll(above)
	fits := l.key.s.total.running <= l.key.s.total.limit
	for k := range own.keys {
		fits = fits && k.running <= k.limit
	}
	if fits {
		return above
	}
	c.pushAll(own.popAbove(nil))
	return nil
}
