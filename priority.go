package ration

import (
	"context"
	"slices"
)

type priorityKey struct{}

// WithPriority returns a context whose calls wait at the given priority. Higher goes first; the default is 0.
func WithPriority(ctx context.Context, priority int) context.Context {
	return context.WithValue(ctx, priorityKey{}, priority)
}

func priorityOf(ctx context.Context) int {
	priority, _ := ctx.Value(priorityKey{}).(int)
	return priority
}

// A node is an item's place in at most one heap. The order is highest rank, then lowest load, then lowest seq.
// Keeping those fields here, not behind a method, lets the comparison inline.
type node[T any] struct {
	rank  int64
	seq   uint64
	load  int32
	index int32 // counted from 1; 0 outside a heap; -1 behind another node of a line
	item  T

	ahead, behind *node[T] // its neighbours in a line's run
}

func (n *node[T]) inHeap() bool { return n.index != 0 }

func (n *node[T]) before(other *node[T]) bool {
	if n.rank != other.rank {
		return n.rank > other.rank
	}
	if n.load != other.load {
		return n.load < other.load
	}
	return n.seq < other.seq
}

// A heap is a binary heap that can move or remove any node in O(log n). Its memory follows its length.
type heap[T any] struct{ nodes []*node[T] }

func (h *heap[T]) empty() bool   { return len(h.nodes) == 0 }
func (h *heap[T]) top() *node[T] { return h.nodes[0] }

// put adds n, or moves it after its order has changed.
func (h *heap[T]) put(n *node[T]) {
	if n.inHeap() {
		h.fill(int(n.index)-1, n)
		return
	}
	h.nodes = append(h.nodes, n)
	h.raise(len(h.nodes)-1, n)
}

// remove does nothing if n is in no heap.
func (h *heap[T]) remove(n *node[T]) {
	if !n.inHeap() {
		return
	}
	end := len(h.nodes) - 1
	last := h.nodes[end]
	h.nodes[end] = nil
	h.nodes = h.nodes[:end]
	if last != n {
		h.fill(int(n.index)-1, last)
	}
	n.index = 0
	if cap(h.nodes) > smallBuffer && end < cap(h.nodes)/4 {
		h.nodes = slices.Clone(h.nodes)
	}
}

// move takes n out of from and puts it in its place in to, which it returns. Either may be nil, or both the same.
func (n *node[T]) move(from, to *heap[T]) *heap[T] {
	if from != nil && from != to {
		from.remove(n)
	}
	if to != nil {
		to.put(n)
	}
	return to
}

// fill sinks the hole at i to a leaf and lets n rise from there. The node usually belongs near the bottom, so
// this takes half the comparisons of sifting it down.
func (h *heap[T]) fill(i int, n *node[T]) {
	nodes := h.nodes
	for child := 2*i + 1; child < len(nodes); child = 2*i + 1 {
		if child+1 < len(nodes) && nodes[child+1].before(nodes[child]) {
			child++
		}
		nodes[i] = nodes[child]
		nodes[i].index = int32(i + 1)
		i = child
	}
	h.raise(i, n)
}

func (h *heap[T]) raise(i int, n *node[T]) {
	nodes := h.nodes
	for i > 0 && n.before(nodes[(i-1)/2]) {
		nodes[i] = nodes[(i-1)/2]
		nodes[i].index = int32(i + 1)
		i = (i - 1) / 2
	}
	nodes[i] = n
	n.index = int32(i + 1)
}

// A line is a heap for waiters, who mostly arrive in order at a few ranks. Those join a run behind the last node
// of their rank, and only a run's first node is in the heap, so the usual cost is O(1). A node's order must not
// change while it is in a line.
type line struct {
	heads heap[caller]
	tails []*node[caller] // a cache, by rank, of runs to join; a power of two long
}

func (l *line) empty() bool        { return l.heads.empty() }
func (l *line) top() *node[caller] { return l.heads.top() }

func (l *line) tail(rank int64) **node[caller] { return &l.tails[int(rank)&(len(l.tails)-1)] }

func (l *line) add(n *node[caller]) {
	if heads := len(l.heads.nodes); heads > 2*len(l.tails) && len(l.tails) < smallBuffer {
		l.tails = make([]*node[caller], max(4*len(l.tails), 1))
	}
	if l.tails == nil {
		l.heads.put(n)
		return
	}
	switch tail := l.tail(n.rank); {
	case *tail == nil || (*tail).rank != n.rank:
		l.heads.put(n)
		*tail = n
	case (*tail).seq < n.seq:
		n.index, n.ahead, (*tail).behind = -1, *tail, n
		*tail = n
	default:
		l.heads.put(n)
	}
}

func (l *line) remove(n *node[caller]) {
	ahead, behind := n.ahead, n.behind
	if l.tails != nil && *l.tail(n.rank) == n {
		*l.tail(n.rank) = ahead
	}
	if behind != nil {
		behind.ahead = ahead
	}
	switch {
	case ahead != nil:
		ahead.behind = behind
	case behind != nil:
		l.heads.fill(int(n.index)-1, behind)
	default:
		l.heads.remove(n)
	}
	n.index, n.ahead, n.behind = 0, nil, nil
}
