package sched

import "github.com/ration/ration/internal/container"

// A shedder finds the least important waiter when the line is full: the lowest in priority, then the newest of the
// key with the most waiters. It is kept only under MaxQueue.
type shedder struct {
	keys [2]container.Heap[*keyCandidates] // by class, each key under its least important waiter
}

// A waiter's class says whether it may be displaced.
const (
	displaceable = iota
	protected
)

// A candidate is a waiter's entry in the shedder.
type candidate struct {
	node  container.Node[*Waiter]
	class int
}

// keyCandidates are one key's candidates, by class.
type keyCandidates struct {
	waiters [2]container.Heap[*Waiter]
	nodes   [2]container.Node[*keyCandidates]
}

func (s *shedder) add(w *Waiter, isProtected bool) {
	if w.key.shed == nil {
		w.key.shed = new(keyCandidates)
	}
	w.extras().candidate = &candidate{node: container.Node[*Waiter]{Item: w}}
	if isProtected {
		w.extra.candidate.class = protected
	}
	s.reorder(w)
}

// reorder must follow a change to w's rank.
func (s *shedder) reorder(w *Waiter) {
	c := w.extra.candidate
	c.node.Rank, c.node.Seq = ^w.node.Rank, ^w.node.Seq // the reverse of the line's order
	w.key.shed.waiters[c.class].Put(&c.node)
	s.refile(w.key)
}

func (s *shedder) remove(w *Waiter) {
	c := w.extra.candidate
	w.key.shed.waiters[c.class].Remove(&c.node)
	s.refile(w.key)
}

func (s *shedder) protect(w *Waiter) {
	s.remove(w)
	s.add(w, true)
}

func (s *shedder) refile(k *key) {
	for class := range s.keys {
		node, waiters := &k.shed.nodes[class], &k.shed.waiters[class]
		if waiters.Empty() {
			s.keys[class].Remove(node)
			continue
		}
		least := waiters.First()
		node.Item, node.Rank, node.Load, node.Seq = k.shed, least.Rank, -int32(k.waiting), least.Seq
		s.keys[class].Put(node)
	}
}

func (s *shedder) leastImportant(class int) *Waiter {
	if s.keys[class].Empty() {
		return nil
	}
	return s.keys[class].First().Item.waiters[class].First().Item
}

// victim is who must leave a line that newcomer has taken above its bound, or nil. A newcomer that matters more than
// a protected waiter may stay, until the line is twice its bound.
func (s *shedder) victim(newcomer *Waiter, waiting, bound int) *Waiter {
	victim := s.leastImportant(displaceable)
	for victim != newcomer && hasFreeLender(victim) { // its task's slot has come free since it arrived
		s.protect(victim)
		victim = s.leastImportant(displaceable)
	}
	if victim != newcomer || waiting-bound > bound {
		return victim
	}
	if other := s.leastImportant(protected); other != nil && mattersMore(newcomer, other) {
		return nil
	}
	return newcomer
}

func mattersMore(w, other *Waiter) bool {
	if w.node.Rank != other.node.Rank {
		return w.node.Rank > other.node.Rank
	}
	return w.key.waiting < other.key.waiting
}
