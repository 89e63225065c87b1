package sched

import (
	"math"
	"slices"

	"github.com/ration/ration/internal/container"
	"github.com/ration/ration/internal/control"
)

// A waitQueue is one line of a key's waiters, in strict order so that light calls cannot starve a heavy one. While
// its key would let its first waiter start, it stands in a ready heap under that waiter's rank and arrival and the
// key's load. A blocked key is thus in nobody's way.
type waitQueue struct {
	node    container.Node[*waitQueue]
	heap    *container.Heap[*waitQueue] // the one that node is in, or nil
	key     *key
	lane    control.Lane // 0 unless it is one of the key's lanes
	entries container.Queue[entry]
}

// keyQueues are one key's wait queues.
type keyQueues struct {
	main waitQueue // every waiter that has weight

	// The bypass queues are for calls that need nothing from the total, because they are weightless or have a slot
	// on loan. They are split by whether they need the key's slots, so that one that does cannot block one that
	// does not. Most keys never have them.
	bypass *[2]waitQueue

	// A lane is for waiters that a controller holds back while it lets others go, such as those with one credential.
	lanes []*waitQueue

	alarm container.Node[*key] // for when time alone will make a queue ready
}

func (qs *keyQueues) init(k *key) {
	qs.main.init(k)
	qs.alarm.Item = k
}

func (qs *keyQueues) bypassFor(n need) *waitQueue {
	if qs.bypass == nil {
		qs.bypass = new([2]waitQueue)
		qs.bypass[0].init(qs.main.key)
		qs.bypass[1].init(qs.main.key)
	}
	return &qs.bypass[min(n.key, 1)]
}

// home is the queue that w's own node stands in.
func (qs *keyQueues) home(w *Waiter) *waitQueue {
	if lane := w.lane(); lane != nil {
		return lane
	}
	if w.weight == 0 {
		return qs.bypassFor(need{})
	}
	return &qs.main
}

// laneFor finds or makes one.
func (qs *keyQueues) laneFor(lane control.Lane) *waitQueue {
	if i := slices.IndexFunc(qs.lanes, func(q *waitQueue) bool { return q.lane == lane }); i >= 0 {
		return qs.lanes[i]
	}
	q := &waitQueue{lane: lane}
	q.init(qs.main.key)
	qs.lanes = append(qs.lanes, q)
	return q
}

func (qs *keyQueues) hasLane(lane control.Lane) bool {
	return slices.ContainsFunc(qs.lanes, func(q *waitQueue) bool { return q.lane == lane && !q.empty() })
}

func (qs *keyQueues) dropEmptyLanes() { qs.lanes = slices.DeleteFunc(qs.lanes, (*waitQueue).empty) }

// hasOnlyMain reports whether the key has no other queue.
func (qs *keyQueues) hasOnlyMain() bool { return qs.bypass == nil && len(qs.lanes) == 0 }

// waiters yields each of the key's waiters once.
func (qs *keyQueues) waiters(yield func(*Waiter) bool) {
	queues := append([]*waitQueue{&qs.main}, qs.lanes...)
	if qs.bypass != nil {
		queues = append(queues, &qs.bypass[0])
	}
	for _, q := range queues {
		for e := range q.entries.All {
			if _, isOffer := e.(*claimGroup); !isOffer && !yield(e.Waiter()) {
				return
			}
		}
	}
}

// borrowersAreBehind reports whether calls with a slot on loan wait for the key behind w.
func (qs *keyQueues) borrowersAreBehind(w *Waiter) bool {
	if qs.bypass == nil {
		return false
	}
	for i := range qs.bypass {
		if q := &qs.bypass[i]; !q.empty() && q.first().weight > 0 && w.node.Before(&q.first().node) {
			return true
		}
	}
	return false
}

func (q *waitQueue) init(k *key) { q.key, q.node.Item = k, q }

func (q *waitQueue) empty() bool    { return q.entries.Empty() }
func (q *waitQueue) first() *Waiter { return q.entries.First().Item.Waiter() }
func (q *waitQueue) isMain() bool   { return q == &q.key.queues.main }

func (q *waitQueue) isBypass() bool { return !q.isMain() && q.lane == 0 }

// fileIn puts q in its place in heap, or in none if that is nil.
func (q *waitQueue) fileIn(heap *container.Heap[*waitQueue]) {
	if q.heap != nil && q.heap != heap {
		q.heap.Remove(&q.node)
	}
	q.heap = heap
	if heap != nil {
		first := q.entries.First()
		q.node.Rank, q.node.Seq, q.node.Load = first.Rank, first.Seq, q.key.fairShare()
		heap.Put(&q.node)
	}
}

// fairShare orders keys at one priority: the one that holds the fewest slots goes first.
func (k *key) fairShare() int32 { return int32(min(k.running, math.MaxInt32)) }
