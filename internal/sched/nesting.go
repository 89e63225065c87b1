package sched

import (
	"slices"
	"time"

	"github.com/ration/ration/internal/container"
	"github.com/ration/ration/internal/control"
)

// nesting is what the scheduler knows of a lease that is nested or has nested calls. The lock guards it.
type nesting struct {
	membership

	// As a child.
	parent   link    // the lease around it, for a blocked call; a Task's are those that await it
	arrival  Place   // where it would have stood in line without a parent
	via      *claim  // by which it borrowed, or nil
	recalled *recall // nil unless its lender is waiting to have its slots back
	rival    *Lease  // the other attempt of a hedged call, if its response is waiting for this one
	handle   *handle // for a Permit or a Response

	// As a parent.
	placeOwner *Lease // the outermost call whose place in line its children share
	followers  uint64 // how many calls have taken a place behind it
	groups     map[claimKind]*claimGroup
	unoffered  container.Heap[entry] // groups that may borrow, and are not in a bypass queue
	gates      []*gate               // at which its holder is blocked; each has unoffered groups of its own
	offering   bool                  // it is in loans.offering
	handles    map[*Lease]struct{}   // its open Permits and Responses
	childEnded control.Time          // when it last had a call in the background
	visiting   bool                  // guards against weightless tasks that await each other

	// presumedWaiting lets its background calls borrow, after a stall.
	presumedWaiting bool
}

// track follows l outwards to a lease that has not ended, and keeps that from ending while the lock is held.
func (l link) track() link {
	for l.lease != nil && !l.lease.track() {
		var outer *Lease
		if n := l.lease.nesting; n != nil {
			outer = n.parent.lease
		}
		l = link{lease: outer, background: true}
	}
	return l
}

// inward is for a call that was given an outer task's context. If the call that it is really inside has borrowed that
// task's slots, it leads there, or the two would wait for each other. l must be tracked.
func (l link) inward(within Marker) link {
	if c := l.lease.nesting.chain; c != nil && c.top != l.lease && c.top.frame.marker == within {
		return link{lease: c.top}
	}
	return l
}

// nextPlace is the place in line for one more of l's nested calls: just behind the outermost call around it that is
// still running. It is the zero Place once that gap is used up.
func (l *Lease) nextPlace() Place {
	n := l.nesting
	if n.placeOwner.hasEnded() {
		// The place ends with its owner, or calls that each start the next would keep the front for ever.
		n.placeOwner = l
	}
	owner := n.placeOwner
	if owner.nesting.followers == seqStep-1 {
		return Place{}
	}
	owner.nesting.followers++
	return Place{owner.nesting.arrival.seq + owner.nesting.followers, owner.nesting.arrival.arrived}
}

func (n *nesting) noteGate(g *gate) {
	n.gates = slices.DeleteFunc(n.gates, func(other *gate) bool { return other == g })
	if g.blocked > 0 {
		n.gates = append(n.gates, g)
	}
}

// bestUnoffered is the group to offer the lease to next, or nil.
func (n *nesting) bestUnoffered() *claimGroup {
	best := &n.unoffered
	for _, g := range n.gates {
		if !g.unoffered.Empty() && (best.Empty() || g.unoffered.First().Before(best.First())) {
			best = &g.unoffered
		}
	}
	if best.Empty() {
		return nil
	}
	return best.First().Item.(*claimGroup)
}

// A handle is a Permit or a Response inside a task. The task may be the only one who can release it, or may have
// handed it to another goroutine.
type handle struct {
	parent    *Lease
	holder    Holder
	uses      uint32 // the lease's, when last seen
	idleSince control.Time
}

func (n *nesting) addHandle(parent, child *Lease, holder Holder, now control.Time) {
	if holder == Function {
		return
	}
	if n.handles == nil {
		n.handles = map[*Lease]struct{}{}
	}
	n.handles[child] = struct{}{}
	child.nesting.handle = &handle{parent: parent, holder: holder, idleSince: now}
}

// permitPatience is long, because nothing shows whether a Permit is in use.
const permitPatience = 10 * time.Minute

// abandonedAt is when to conclude that nobody but its parent will release the handle, if it stays unused.
func (h *handle) abandonedAt(uses uint32, now control.Time, patience time.Duration) control.Time {
	if h.holder == Permit {
		return h.idleSince.Add(max(patience, permitPatience))
	}
	if inUse := uses%2 == 0; inUse || uses != h.uses {
		h.uses, h.idleSince = uses, now
	}
	return h.idleSince.Add(patience)
}

func (n *nesting) presumeWaiting(presumed bool)   { n.presumedWaiting = presumed }
func (n *nesting) noteChildEnded(at control.Time) { n.childEnded = at }
