package ration

import (
	"math"
	"slices"
)

// need is how many slots a call must take before it can start, out of the total and out of its key's.
type need struct{ slots, keySlots int }

// A lane is one key's line of waiters. While its key would let its first waiter start, the lane stands in a
// ready heap, under that waiter's rank and arrival and the key's load. A blocked key is thus in nobody's way.
//
// Main lanes keep strict order, so that light calls cannot starve a heavy one. Express lanes are for calls that
// take no slot or have one on loan; all in one express lane have the same need, so none can block another.
type lane struct {
	node[*lane]
	key     *keyState
	waiters line
	need    need         // express lanes only
	in      *heap[*lane] // a ready heap, scheduler.passedOver, or nil
}

func (l *lane) first() *waiter { return l.waiters.top().item.base() }
func (l *lane) isMain() bool   { return l == &l.key.main }

func (k *keyState) load() int32 { return int32(min(k.running, math.MaxInt32)) }

// expressLane finds or makes k's lane for a need. Keys have few of these, usually none.
func (k *keyState) expressLane(n need) *lane {
	if i := slices.IndexFunc(k.express, func(l *lane) bool { return l.need == n }); i >= 0 {
		return k.express[i]
	}
	l := &lane{key: k, need: n}
	l.item = l
	k.express = append(k.express, l)
	return l
}

// An expressClass holds the ready express lanes that need the same number of slots from the total.
type expressClass struct {
	slots int
	ready heap[*lane]
}

func (s *scheduler) readyHeapFor(l *lane) *heap[*lane] {
	if l.isMain() {
		return &s.ready
	}
	i := slices.IndexFunc(s.express, func(c *expressClass) bool { return c.slots == l.need.slots })
	if i < 0 {
		i, s.express = len(s.express), append(s.express, &expressClass{slots: l.need.slots})
	}
	return &s.express[i].ready
}

// refresh must follow every change to k. It files k's lanes as ready or not, and sets k's alarm.
func (s *scheduler) refresh(k *keyState) {
	wakeAt := s.refreshLane(&k.main)
	if len(k.express) > 0 {
		for _, l := range k.express {
			wakeAt = min(wakeAt, s.refreshLane(l))
		}
		k.express = slices.DeleteFunc(k.express, func(l *lane) bool { return l.waiters.empty() })
		s.express = slices.DeleteFunc(s.express, func(c *expressClass) bool { return c.ready.empty() })
	}
	if k.waiting > 0 {
		k.setAlarm(&s.asleep, wakeAt)
	} else {
		s.rest(k)
	}
}

// refreshLane returns when time alone will make l ready.
func (s *scheduler) refreshLane(l *lane) (wakeAt instant) {
	if l.waiters.empty() {
		l.fileIn(nil)
		return never
	}
	k, w, slots := l.key, l.first(), l.need.keySlots
	if l.isMain() {
		slots = w.weight
	}
	l.rank, l.seq, l.load = w.rank, w.seq, k.load()
	switch wakeAt = k.opensAt(slots); {
	case s.reached(wakeAt) || w.weight > k.limit: // one that a lowered limit left too heavy comes forward to be refused
		l.fileIn(s.readyHeapFor(l))
		return never
	case l.isMain() && len(k.express) > 0 && !k.paused && s.reached(k.resumeAt) && k.borrowersWouldPass(w):
		l.fileIn(&s.passedOver)
	default:
		l.fileIn(nil)
	}
	return wakeAt
}

func (l *lane) fileIn(h *heap[*lane]) {
	if l.in != nil || h != nil { // most lanes are empty and stay so
		l.in = l.move(l.in, h)
	}
}

// borrowersWouldPass reports whether calls behind w, which need nothing from the total, also wait for the key. They
// would take each opening of the key unless a slot of the total were kept free for w, and could starve it.
func (k *keyState) borrowersWouldPass(w *waiter) bool {
	return slices.ContainsFunc(k.express, func(l *lane) bool {
		return !l.waiters.empty() && l.first().weight > 0 && w.before(&l.first().node)
	})
}

// keptFrom is how many slots of the total l's first waiter must leave free.
func (s *scheduler) keptFrom(l *lane) int {
	if s.passedOver.empty() || s.passedOver.top().rank < l.rank {
		return 0
	}
	return s.passedOver.top().item.first().weight
}

// nextLane picks the lane whose first waiter is to be decided now, or nil.
func (s *scheduler) nextLane() (best *lane) {
	for _, class := range s.express {
		if l := class.ready.top().item; fits(class.slots, s.running, s.limit) && (best == nil || l.before(&best.node)) {
			best = l
		}
	}
	if !s.ready.empty() {
		l := s.ready.top().item
		w := l.first()
		if (fits(w.weight, s.running, s.limit-s.keptFrom(l)) || s.tooHeavy(w.key, w.weight)) && (best == nil || l.before(&best.node)) {
			best = l
		}
	}
	return best
}
