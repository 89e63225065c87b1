package container

// inRun is the index of a node that stands behind another in a Queue's run, and so is not in its heap.
const inRun = -1

// A Queue is a priority queue for nodes that mostly arrive in order of Seq, at a few ranks. Such a node joins a run
// behind the last one of its rank, and only a run's first node is in the heap, so the usual cost is O(1).
//
// Its nodes must have no Load, and their order must not change while they are queued.
type Queue[T any] struct {
	heads Heap[T]
	tails []*Node[T] // a cache, by rank, of runs to join; a power of two long
}

// Empty reports whether q has no nodes.
func (q *Queue[T]) Empty() bool { return q.heads.Empty() }

// First is the node that comes before all others. q must not be empty.
func (q *Queue[T]) First() *Node[T] { return q.heads.First() }

// All yields every item, in no order. q must not change meanwhile.
func (q *Queue[T]) All(yield func(T) bool) {
	for _, n := range q.heads.nodes {
		for ; n != nil; n = n.behind {
			if !yield(n.Item) {
				return
			}
		}
	}
}

func (q *Queue[T]) tail(rank int64) **Node[T] { return &q.tails[int(rank)&(len(q.tails)-1)] }

// Add queues n, which must be in no container.
func (q *Queue[T]) Add(n *Node[T]) {
	if len(q.heads.nodes) > 2*len(q.tails) && len(q.tails) < smallSize {
		q.tails = make([]*Node[T], max(4*len(q.tails), 1))
	}
	if q.tails == nil {
		q.heads.Put(n)
		return
	}
	tail := q.tail(n.Rank)
	switch last := *tail; {
	case last == nil || last.Rank != n.Rank:
		q.heads.Put(n)
		*tail = n
	case last.Seq <= n.Seq:
		n.index, n.ahead, last.behind = inRun, last, n
		*tail = n
	default:
		q.heads.Put(n)
	}
}

// Remove does nothing if n is in no container.
func (q *Queue[T]) Remove(n *Node[T]) {
	ahead, behind := n.ahead, n.behind
	if q.tails != nil && *q.tail(n.Rank) == n {
		*q.tail(n.Rank) = ahead
	}
	if behind != nil {
		behind.ahead = ahead
	}
	switch {
	case ahead != nil:
		ahead.behind = behind
	case behind != nil:
		q.heads.replace(int(n.index)-1, behind)
	default:
		q.heads.Remove(n)
	}
	n.index, n.ahead, n.behind = 0, nil, nil
}
