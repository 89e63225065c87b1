// Package container has a heap, a priority queue, a ring and a map that all give memory back as they empty.
// Their zero values are ready, and none is safe for concurrent use.
package container

import "slices"

// smallSize is the capacity below which a container does not bother to shrink.
const smallSize = 1024

// A Node is an item's place in at most one Heap or Queue. The order is highest Rank, then lowest Load, then lowest
// Seq. Keeping those in the node, not behind a method, lets the comparison inline.
type Node[T any] struct {
	Rank  int64
	Seq   uint64
	Load  int32
	index int32 // in the heap, counted from 1; 0 if the node is in no container; inRun
	Item  T

	ahead, behind *Node[T] // its neighbours in a Queue's run
}

// Queued reports whether n is in a Heap or a Queue.
func (n *Node[T]) Queued() bool { return n.index != 0 }

// Before reports whether n comes out ahead of other.
func (n *Node[T]) Before(other *Node[T]) bool {
	if n.Rank != other.Rank {
		return n.Rank > other.Rank
	}
	if n.Load != other.Load {
		return n.Load < other.Load
	}
	return n.Seq < other.Seq
}

// A Heap is a binary heap that can move or remove any node in O(log n).
type Heap[T any] struct{ nodes []*Node[T] }

// Empty reports whether h has no nodes.
func (h *Heap[T]) Empty() bool { return len(h.nodes) == 0 }

// First is the node that comes before all others. h must not be empty.
func (h *Heap[T]) First() *Node[T] { return h.nodes[0] }

// Nodes is every node, in no order. The slice is valid until h changes.
func (h *Heap[T]) Nodes() []*Node[T] { return h.nodes }

// Put adds n, or moves it after its order has changed.
func (h *Heap[T]) Put(n *Node[T]) {
	switch {
	case !n.Queued():
		h.nodes = append(h.nodes, n)
		h.siftUp(len(h.nodes)-1, n)
	case len(h.nodes) > 1:
		h.replace(int(n.index)-1, n)
	}
}

// Remove does nothing if n is in no container.
func (h *Heap[T]) Remove(n *Node[T]) {
	if n.Queued() {
		h.remove(n)
	}
}

func (h *Heap[T]) remove(n *Node[T]) {
	end := len(h.nodes) - 1
	last := h.nodes[end]
	h.nodes[end] = nil
	h.nodes = h.nodes[:end]
	if last != n {
		h.replace(int(n.index)-1, last)
	}
	n.index = 0
	if cap(h.nodes) > smallSize && end < cap(h.nodes)/4 {
		h.nodes = slices.Clone(h.nodes)
	}
}

// replace sinks the hole at i to a leaf and lets n rise from there. The node usually belongs near the bottom, so
// this takes half the comparisons of sifting it down.
func (h *Heap[T]) replace(i int, n *Node[T]) {
	nodes := h.nodes
	for child := 2*i + 1; child < len(nodes); child = 2*i + 1 {
		if child+1 < len(nodes) && nodes[child+1].Before(nodes[child]) {
			child++
		}
		nodes[i] = nodes[child]
		nodes[i].index = int32(i + 1)
		i = child
	}
	h.siftUp(i, n)
}

func (h *Heap[T]) siftUp(i int, n *Node[T]) {
	nodes := h.nodes
	for i > 0 && n.Before(nodes[(i-1)/2]) {
		nodes[i] = nodes[(i-1)/2]
		nodes[i].index = int32(i + 1)
		i = (i - 1) / 2
	}
	nodes[i] = n
	n.index = int32(i + 1)
}
