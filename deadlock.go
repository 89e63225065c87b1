package ration

import (
	"cmp"
	"slices"
	"time"
)

// planAudit schedules a search for deadlock while nested calls wait. Searching later, and less often the more
// there is to search, keeps the cost per call constant.
func (s *scheduler) planAudit() {
	if s.families.empty() {
		s.auditAt = never
	} else if s.auditAt == never {
		s.auditAt = s.now().add(10*time.Millisecond + time.Duration(s.claims)*20*time.Microsecond)
	}
}

// An audit is a graph of who waits for whom. It supposes that a task ends once the calls beneath it have, and plays
// that forward: a call that fits beside the stalled tasks is taken to finish. Calls left over are deadlocked.
type audit struct {
	s     *scheduler
	tasks map[*hold]*vertex
	pools map[*keyState]*vertex // nil is the total
	freed []*vertex             // those whose hopefuls are worth another look
}

// A vertex is a waiting call, a task with such a call somewhere beneath it, or a pool of slots.
type vertex struct {
	call *waiter
	task *hold
	// For a call, 1 until it finishes. For a task, its unfinished causes. For a pool, the stalled tasks' slots.
	stuck    int
	causes   []*vertex // a task's calls and inner tasks; a pool's stalled tasks
	stalls   []*vertex // the tasks that wait for this call or task
	hopefuls []*vertex // the calls that want this pool's slots, or the slot on loan to this task
	inFreed  bool
}

func newAudit(s *scheduler) *audit {
	return &audit{s: s, tasks: map[*hold]*vertex{}, pools: map[*keyState]*vertex{}}
}

// breakDeadlocks refuses one call on each cycle, and any that a lowered limit has left too heavy to reach the
// front. It reports whether there were any.
func (s *scheduler) breakDeadlocks() bool {
	a := newAudit(s)
	calls := a.addCalls()
	for _, call := range calls {
		a.reconsider(call)
	}
	var victims []*waiter
	for _, call := range calls {
		if s.tooHeavy(call.call.key, call.call.weight) {
			victims = append(victims, call.call)
		}
		for a.playForward(); call.stuck > 0; a.playForward() {
			victim := a.victimFrom(call)
			victims = append(victims, victim.call)
			a.relieve(victim)
		}
	}
	for _, w := range victims {
		s.refuse(w, cmp.Or(s.checkFit(w.key, w.weight), ErrDeadlock))
	}
	return victims != nil
}

// waitsWithin reports whether h is a task of q, or one that a task of q waits for.
func (s *scheduler) waitsWithin(q *queueState, h *hold) bool {
	if h == nil {
		return false
	}
	a := newAudit(s)
	a.stall(h, &vertex{})
	for h := range a.tasks {
		if h.task != nil && h.task.owner() == q {
			return true
		}
	}
	return false
}

func (a *audit) addCalls() (calls []*vertex) {
	var waiters []*waiter
	for _, n := range a.s.families.nodes {
		waiters = append(waiters, n.item.family.waiters()...)
	}
	slices.SortFunc(waiters, func(v, w *waiter) int { return cmp.Compare(v.seq, w.seq) })
	for _, w := range slices.Compact(waiters) {
		call := &vertex{call: w, stuck: 1}
		calls = append(calls, call)
		for _, c := range w.claims() {
			a.stall(c.group.lender, call)
		}
	}
	for _, call := range calls {
		w := call.call
		wanted := []*vertex{a.pool(w.key)}
		for _, c := range w.claims() {
			if c.group.lender.weight < w.weight {
				wanted = append(wanted, a.pool(nil))
			}
			if borrower := a.tasks[c.group.lender.borrower]; borrower != nil {
				wanted = append(wanted, borrower)
			}
		}
		if a.lacks(call) != nil {
			for _, v := range wanted {
				v.hopefuls = append(v.hopefuls, call)
			}
		}
	}
	return calls
}

func (a *audit) pool(k *keyState) *vertex {
	if a.pools[k] == nil {
		a.pools[k] = &vertex{}
	}
	return a.pools[k]
}

// stall records that h waits for cause.
func (a *audit) stall(h *hold, cause *vertex) {
	task := a.tasks[h]
	if task == nil {
		task = &vertex{task: h}
		a.tasks[h] = task
		a.countSlots(task, +1)
		for _, outer := range a.waitingFor(h) {
			a.stall(outer, task)
		}
	}
	task.stuck++
	task.causes, cause.stalls = append(task.causes, cause), append(cause.stalls, task)
}

func (a *audit) waitingFor(h *hold) []*hold {
	switch {
	case h.task != nil:
		return h.task.lenders(a.s)
	case h.lender != nil:
		return []*hold{h.lender}
	}
	return a.s.appendLender(nil, h.Context)
}

func (a *audit) countSlots(task *vertex, sign int) {
	count := func(pool *vertex, slots int) {
		switch pool.stuck += sign * slots; {
		case slots == 0:
		case sign > 0:
			pool.causes = append(pool.causes, task)
		default:
			a.free(pool)
		}
	}
	own := task.task.own()
	count(a.pool(nil), own.slots)
	count(a.pool(task.task.key), own.keySlots)
}

// lacks returns something that keeps a call from starting, or nil if one of its claims would let it.
func (a *audit) lacks(call *vertex) (lack *vertex) {
	w := call.call
	if a.s.tooHeavy(w.key, w.weight) {
		return nil // it is about to be refused for that
	}
	for _, c := range w.claims() {
		n := c.group.lender.cover(need{w.weight, w.weight}, w.key, w.weight)
		switch borrower := a.tasks[c.group.lender.borrower]; {
		case borrower != nil && borrower.stuck > 0:
			lack = cmp.Or(lack, borrower)
		case !fits(n.keySlots, a.pool(w.key).stuck, w.key.limit):
			lack = a.pool(w.key)
		case !fits(n.slots, a.pool(nil).stuck, a.s.limit):
			lack = a.pool(nil)
		default:
			return nil
		}
	}
	return lack
}

func (a *audit) reconsider(call *vertex) (finished bool) {
	if call.stuck > 0 && a.lacks(call) == nil {
		a.relieve(call)
	}
	return call.stuck == 0
}

// relieve finishes a call, or one of a task's causes.
func (a *audit) relieve(v *vertex) {
	if v.stuck--; v.stuck > 0 {
		return
	}
	if v.task != nil {
		a.countSlots(v, -1)
		a.free(v)
	}
	for _, task := range v.stalls {
		a.relieve(task)
	}
}

func (a *audit) free(v *vertex) {
	if !v.inFreed {
		v.inFreed, a.freed = true, append(a.freed, v)
	}
}

func (a *audit) playForward() {
	for len(a.freed) > 0 {
		v := a.freed[0]
		v.inFreed, a.freed = false, a.freed[1:]
		v.hopefuls = slices.DeleteFunc(v.hopefuls, a.reconsider)
	}
}

// victimFrom follows what a stuck call waits for until that comes round, and returns the newest call on the cycle.
// Calls that merely wait behind a cycle are spared.
func (a *audit) victimFrom(call *vertex) *vertex {
	var path []*vertex
	v, seenAt := call, map[*vertex]int{}
	for ; seenAt[v] == 0; v = a.blocker(v) {
		path = append(path, v)
		seenAt[v] = len(path)
	}
	cycle := slices.DeleteFunc(path[seenAt[v]-1:], func(v *vertex) bool { return v.call == nil })
	if len(cycle) == 0 { // running tasks are in Wait for each other
		return call
	}
	return slices.MaxFunc(cycle, func(v, w *vertex) int { return cmp.Compare(v.call.seq, w.call.seq) })
}

func (a *audit) blocker(v *vertex) *vertex {
	if v.call != nil {
		return a.lacks(v)
	}
	for v.causes[0].stuck == 0 {
		v.causes = v.causes[1:]
	}
	return v.causes[0]
}
