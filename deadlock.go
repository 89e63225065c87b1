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
		s.auditAt = s.now().add(10*time.Millisecond + time.Duration(len(s.families.nodes))*20*time.Microsecond)
	}
}

// breakDeadlocks refuses the nested calls that can never start, and reports whether there were any.
//
// It supposes that a task ends once the calls nested in it have, and plays that forward: each group that fits
// beside the stalled tasks is taken to finish. When none of the rest fits, the newest is given up.
func (s *scheduler) breakDeadlocks() (found bool) {
	stalled := stalledSlots{waits: map[*hold]int{}, ofKey: map[*keyState]int{}}
	var groups []*claimGroup
	for _, n := range s.families.nodes {
		for _, g := range n.item.family.groups {
			groups = append(groups, g)
			stalled.count(g, +1)
		}
	}
	slices.SortFunc(groups, func(a, b *claimGroup) int {
		return cmp.Or(cmp.Compare(a.lender.family.seq, b.lender.family.seq), cmp.Compare(a.offer.seq, b.offer.seq))
	})
	for len(groups) > 0 {
		before := len(groups)
		groups = slices.DeleteFunc(groups, func(g *claimGroup) bool {
			n := g.lender.cover(need{g.weight, g.weight}, g.key, g.weight)
			finishes := fits(n.slots, stalled.total, s.limit) && fits(n.keySlots, stalled.ofKey[g.key], g.key.limit)
			if finishes {
				stalled.count(g, -1)
			}
			return finishes
		})
		if len(groups) == before {
			victim := groups[before-1]
			groups, found = groups[:before-1], true
			stalled.count(victim, -1)
			for _, w := range victim.waiters() {
				s.refuse(w, ErrDeadlock)
			}
		}
	}
	return found
}

// stalledSlots counts the slots of tasks that have a call waiting somewhere beneath them.
type stalledSlots struct {
	waits map[*hold]int
	total int
	ofKey map[*keyState]int
}

func (st *stalledSlots) count(g *claimGroup, change int) {
	for h := g.lender; h != nil; h = h.outer() {
		before := st.waits[h]
		if st.waits[h] += change; before != 0 && st.waits[h] != 0 {
			return // h is no more or less stalled than it was, and so neither are the tasks around it
		}
		own := h.own()
		st.total += change * own.slots
		st.ofKey[h.key] += change * own.keySlots
	}
}
