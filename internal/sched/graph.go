package sched

import (
	"cmp"
	"slices"
)

// A waitGraph shows which nested calls can never start. It supposes that a holder ends once the calls that it waits
// for have, and plays that forward: a call that fits beside the stalled holders is taken to finish. Those that are
// left over are stuck.
type waitGraph struct {
	s       *Scheduler
	follows func(link) bool   // whether to suppose that a holder waits along a link
	isIdle  func(*Lease) bool // whether a Permit or a Response is only waiting for its parent to close it

	calls   []*vertex // oldest first
	holders map[*Lease]*vertex
	pools   map[*pool]*vertex
	changed []*vertex // those whose waiters are worth another look
}

// A vertex is a waiting call, a stalled holder, or a pool of slots.
type vertex struct {
	call   *Waiter
	holder *Lease

	// For a call, 1 until it finishes. For a holder, its unfinished causes. For a pool, the stalled holders' slots.
	stuck    int
	causes   []*vertex // what a holder waits for; a pool's stalled holders
	stalls   []*vertex // the holders that wait for this call or holder
	waiters  []*vertex // the calls that want this pool's slots, or those that this holder has borrowed
	isListed bool      // it is in changed
}

func newWaitGraph(s *Scheduler, waiters []*Waiter, follows func(link) bool, isIdle func(*Lease) bool) *waitGraph {
	g := &waitGraph{s: s, follows: follows, isIdle: isIdle, holders: map[*Lease]*vertex{}, pools: map[*pool]*vertex{}}
	for _, w := range waiters {
		call := &vertex{call: w, stuck: 1}
		for _, c := range w.claims() {
			if follows(c.link) {
				g.stall(c.lease, call)
			}
		}
		if call.stalls != nil {
			g.calls = append(g.calls, call)
		}
	}
	for _, call := range g.calls {
		if !g.finishIfUnblocked(call) {
			g.listAsWaiter(call)
		}
	}
	g.playForward()
	return g
}

func (g *waitGraph) pool(p *pool) *vertex {
	if g.pools[p] == nil {
		g.pools[p] = new(vertex)
	}
	return g.pools[p]
}

// stall records that lease's holder waits for cause.
func (g *waitGraph) stall(lease *Lease, cause *vertex) {
	holder, known := g.holders[lease]
	if !known {
		holder = &vertex{holder: lease}
		g.holders[lease] = holder
	}
	holder.stuck++
	holder.causes, cause.stalls = append(holder.causes, cause), append(cause.stalls, holder)
	if known {
		return
	}
	g.countSlots(holder, +1)
	if !g.isIdle(lease) { // an idle one waits for its parent, and not the other way round
		for l := range waitersFor(lease) {
			if g.follows(l) {
				g.stall(l.lease, holder)
			}
		}
	}
	for handle := range lease.nesting.handles {
		if g.isIdle(handle) {
			g.stall(handle, holder)
		}
	}
}

func (g *waitGraph) countSlots(holder *vertex, sign int) {
	count := func(pool *vertex, slots int) {
		pool.stuck += sign * slots
		if slots > 0 && sign > 0 {
			pool.causes = append(pool.causes, holder)
		} else if slots > 0 {
			g.noteChange(pool)
		}
	}
	taken := holder.holder.nesting.taken
	count(g.pool(&g.s.total), taken.total)
	count(g.pool(&holder.holder.key.pool), taken.key)
}

func (g *waitGraph) listAsWaiter(call *vertex) {
	wanted := []*vertex{g.pool(&g.s.total), g.pool(&call.call.key.pool)}
	for _, c := range call.call.claims() {
		if borrower := g.holders[c.lease.nesting.borrower]; borrower != nil {
			wanted = append(wanted, borrower)
		}
	}
	for _, v := range wanted {
		v.waiters = append(v.waiters, call)
	}
}

// blocker returns something that keeps a call from starting, or nil if it has a way to.
func (g *waitGraph) blocker(w *Waiter) *vertex {
	blocker := g.fullPool(w, wholeNeed(w.weight))
	for _, c := range w.claims() {
		if blocker == nil {
			break
		}
		if !c.isOpen() || c.lease.weight == 0 {
			continue
		}
		if borrower := g.holders[c.lease.nesting.borrower]; borrower != nil && borrower.stuck > 0 {
			blocker = borrower
		} else {
			blocker = g.fullPool(w, c.lease.shortfall(w.key, w.weight))
		}
	}
	return blocker
}

// fullPool is a pool in which the stalled holders leave too little room for n, or nil.
func (g *waitGraph) fullPool(w *Waiter, n need) *vertex {
	if key := g.pool(&w.key.pool); !fits(n.key, key.stuck, w.key.limit) {
		return key
	}
	if total := g.pool(&g.s.total); !fits(n.total, total.stuck, g.s.total.limit) {
		return total
	}
	return nil
}

func (g *waitGraph) finishIfUnblocked(call *vertex) (finished bool) {
	if call.stuck > 0 && g.blocker(call.call) == nil {
		g.relieve(call)
	}
	return call.stuck == 0
}

// relieve finishes a call, or one of a holder's causes.
func (g *waitGraph) relieve(v *vertex) {
	v.stuck--
	if v.stuck > 0 {
		return
	}
	if v.holder != nil {
		g.countSlots(v, -1)
		g.noteChange(v)
	}
	for _, holder := range v.stalls {
		g.relieve(holder)
	}
}

func (g *waitGraph) noteChange(v *vertex) {
	if !v.isListed {
		v.isListed, g.changed = true, append(g.changed, v)
	}
}

func (g *waitGraph) playForward() {
	for len(g.changed) > 0 {
		v := g.changed[0]
		v.isListed, g.changed = false, g.changed[1:]
		v.waiters = slices.DeleteFunc(v.waiters, g.finishIfUnblocked)
	}
}

// stuckCalls returns the calls that can never start, oldest first.
func (g *waitGraph) stuckCalls() (stuck []*Waiter) {
	for _, call := range g.calls {
		if call.stuck > 0 {
			stuck = append(stuck, call.call)
		}
	}
	return stuck
}

// victims returns one call from each cycle, such that the rest can finish without them.
func (g *waitGraph) victims() (victims []*Waiter) {
	for _, call := range g.calls {
		for call.stuck > 0 {
			victim := g.newestOnCycleFrom(call)
			victims = append(victims, victim.call)
			g.relieve(victim)
			g.playForward()
		}
	}
	return victims
}

// newestOnCycleFrom follows what a stuck call waits for until that comes round. Calls that merely wait behind a
// cycle are spared.
func (g *waitGraph) newestOnCycleFrom(call *vertex) *vertex {
	var path []*vertex
	v, seenAt := call, map[*vertex]int{}
	for ; seenAt[v] == 0; v = g.waitsFor(v) {
		path = append(path, v)
		seenAt[v] = len(path)
	}
	cycle := slices.DeleteFunc(path[seenAt[v]-1:], func(v *vertex) bool { return v.call == nil })
	if len(cycle) == 0 { // running tasks are in Wait for each other
		return call
	}
	return slices.MaxFunc(cycle, func(a, b *vertex) int { return cmp.Compare(a.call.node.Seq, b.call.node.Seq) })
}

func (g *waitGraph) waitsFor(v *vertex) *vertex {
	if v.call != nil {
		return g.blocker(v.call)
	}
	for v.causes[0].stuck == 0 {
		v.causes = v.causes[1:]
	}
	return v.causes[0]
}

// hasRoomBesideStalled reports whether w would fit if the stalled holders held nothing.
func (g *waitGraph) hasRoomBesideStalled(w *Waiter) bool {
	hasRoom := func(p *pool) bool { return fits(w.weight, p.running-g.pool(p).stuck, p.limit) }
	return hasRoom(&g.s.total) && hasRoom(&w.key.pool)
}
