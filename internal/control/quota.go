package control

import "github.com/ration/ration/internal/container"

// A quota is a Rate counted in the caller's units. A call is charged when it starts, and may be corrected later.
type quota struct {
	Rate
	charges container.Ring[*charge] // oldest first
	spent   int
	open    int // of that, the estimates that may yet be settled

	isSettled bool // its callers do settle, so an estimate stays open after its call
	closedAt  Time // when one was last taken to stand
}

type charge struct {
	quota  *quota // nil once it is too old to count
	at     Time
	amount int
	isOpen bool // it is part of the quota's open
}

func (c *charge) set(amount int, isOpen bool) {
	if c.isOpen {
		c.quota.open -= c.amount
	}
	if isOpen {
		c.quota.open += amount
	}
	c.quota.spent += amount - c.amount
	c.amount, c.isOpen = amount, isOpen
}

func (q *quota) Admit(now Time, call *Call) (v Verdict) {
	if call.Charge == 0 {
		return v
	}
	v.At = q.roomAt(min(call.Charge+call.Reserved, q.N))
	if v.At > now && call.Arrived >= q.closedAt { // one that was already waiting may be about to see a first settle
		v.Earliest = q.roomAtBest(call.Charge)
	}
	return v
}

// roomAt is when enough charges will have expired to leave room for an amount.
func (q *quota) roomAt(amount int) (at Time) {
	over := q.spent - (q.N - amount)
	for i := 0; over > 0 && i < q.charges.Len(); i++ {
		c := *q.charges.At(i)
		over, at = over-c.amount, c.at.Add(q.Per)
	}
	return at
}

// roomAtBest supposes that the open estimates will all come to nothing.
func (q *quota) roomAtBest(amount int) Time { return q.roomAt(amount - q.open) }

func (q *quota) Started(now Time, call *Call) {
	for q.charges.Len() > 0 && (*q.charges.At(0)).at.Add(q.Per) <= now {
		q.dropOldest()
	}
	if call.Prepaid {
		return
	}
	c := &charge{quota: q, at: now}
	c.set(call.Charge, call.HasCost)
	q.charges.Push(c)
	call.charges = append(call.charges, c)
}

func (q *quota) dropOldest() {
	c := q.charges.Pop()
	c.set(0, false)
	c.quota = nil
}

func (q *quota) Finished(now Time, call *Call, result Result, _ *Advice) {
	for _, c := range call.charges {
		if c.quota == q && c.isOpen && !q.isSettled {
			c.set(c.amount, false)
			q.closedAt = now
		}
	}
	if result.Outcome == Throttled {
		call.correct(0)
		call.charges = nil
	}
}

func (q *quota) Expiry() Time {
	if q.charges.Len() == 0 {
		return 0
	}
	return (*q.charges.At(q.charges.Len() - 1)).at.Add(q.Per)
}

func (q *quota) Reset() {
	for q.charges.Len() > 0 {
		q.dropOldest()
	}
	q.closedAt = 0
}

// Settle corrects what a call that has started was charged.
func (c *Call) Settle(actual int) {
	c.correct(actual)
	for _, charge := range c.charges {
		if charge.quota != nil {
			charge.quota.isSettled = true
		}
	}
}

func (c *Call) correct(actual int) {
	for _, charge := range c.charges {
		if charge.quota != nil {
			charge.set(min(actual, charge.quota.N), false) // more would hold nothing back for longer, and might overflow
		}
	}
}
