package sched

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/ration/ration/internal/control"
)

// A cost is a caller's estimate, with the calls that were last charged for it.
type cost struct {
	estimate int

	mu      sync.Mutex // taken after a scheduler's lock, never before
	charged []chargedCall
}

type chargedCall struct {
	key  *key
	call *control.Call
}

// WithCost returns a context whose calls cost estimate, and the function that corrects that.
func WithCost(ctx context.Context, estimate int) (context.Context, func(actual int)) {
	c := new(valuesContext)
	c.init(ctx, valuesOf(ctx))
	c.values.cost = &cost{estimate: estimate}
	return c, c.values.cost.settle
}

// noteCharge replaces the earlier calls on k's scheduler. A nested call replaces only those on its key.
func (c *cost) noteCharge(k *key, call *control.Call, isNested bool) {
	if isNested && call.Prepaid {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.charged = slices.DeleteFunc(c.charged, func(old chargedCall) bool { return old.key == k || old.key.s == k.s && !isNested })
	c.charged = append(c.charged, chargedCall{k, call})
}

func (c *cost) settle(actual int) {
	c.mu.Lock()
	charged := slices.Clone(c.charged)
	c.mu.Unlock()
	for _, last := range charged {
		k := last.key
		k.s.update(Target{Key: k.name, Keyed: !k.keyless}, func(*key, *pool) { last.call.Settle(actual) })
	}
}

func (s *Scheduler) hasQuotas(k *key) bool {
	return s.total.controls.MostCost() > 0 || k.controls.MostCost() > 0
}

// isPrepaid reports whether the call that w is nested in has paid its cost to p.
func (w *Waiter) isPrepaid(p *pool) bool {
	b, ok := w.node.Item.(*blockedCall)
	if !ok || b.parent.lease == nil || w.extra == nil || w.extra.cost == nil {
		return false
	}
	parent := b.parent.lease
	return parent.ctx.values.cost == w.extra.cost && (p == &w.key.s.total || p == &parent.key.pool)
}

// charge is what w would take from p's quotas.
func (w *Waiter) charge(p *pool) int {
	switch {
	case w.extra == nil || w.extra.cost == nil:
		return 1
	case w.isPrepaid(p):
		return 0
	}
	return w.extra.cost.estimate
}

func (w *Waiter) describeCost(call *control.Call, p *pool) {
	call.Charge, call.Prepaid = w.charge(p), w.isPrepaid(p)
	call.Cost, call.HasCost = 0, w.extra != nil && w.extra.cost != nil
	if call.HasCost {
		call.Cost = w.extra.cost.estimate
	}
}

// checkCost returns an error if w could never start.
func (s *Scheduler) checkCost(w *Waiter) error {
	for _, p := range [...]*pool{&s.total, &w.key.pool} {
		if most := p.controls.MostCost(); most > 0 && w.charge(p) > most {
			return fmt.Errorf("%w: cost is %d, above the quota of %d", ErrInvalid, w.charge(p), most)
		}
	}
	return nil
}

// reservedAhead is how much of p's quotas w must leave for the first waiter of its key's main queue. Weightless calls
// and borrowers would otherwise use up every opening before a dear call fits.
func reservedAhead(w *Waiter, p *pool) int {
	main := &w.key.queues.main
	if p.controls.MostCost() == 0 || main.empty() || !main.entries.First().Before(&w.node) {
		return 0
	}
	return main.first().charge(p)
}
