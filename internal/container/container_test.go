package container_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration/internal/container"
)

type node = container.Node[int]

func TestHeapAndQueueAgreeWithSorting(t *testing.T) {
	var heap container.Heap[int]
	var queue container.Queue[int]
	for name, c := range map[string]struct {
		add, remove func(*node)
		first       func() *node
	}{
		"Heap":  {heap.Put, heap.Remove, heap.First},
		"Queue": {queue.Add, queue.Remove, queue.First},
	} {
		r := rand.New(rand.NewPCG(1, 2))
		var nodes []*node
		for i := range 5000 {
			if len(nodes) == 0 || r.IntN(5) < 3 {
				n := &node{Rank: r.Int64N(9) - 4, Seq: uint64(i+r.IntN(2)*r.IntN(50))<<16 + uint64(i), Item: i}
				nodes = append(nodes, n)
				c.add(n)
				continue
			}
			want := slices.MinFunc(nodes, func(a, b *node) int { return cmp.Or(cmp.Compare(b.Rank, a.Rank), cmp.Compare(a.Seq, b.Seq)) })
			require.Same(t, want, c.first(), name)
			at := []int{slices.Index(nodes, want), r.IntN(len(nodes))}[r.IntN(2)]
			c.remove(nodes[at])
			require.False(t, nodes[at].Queued())
			nodes = slices.Delete(nodes, at, at+1)
		}
	}
	assert.Len(t, slices.Collect(queue.All), len(heap.Nodes()))
}

func TestRingKeepsItsOrderAsItGrowsAndShrinks(t *testing.T) {
	var ring container.Ring[int]
	pushed, popped := 0, 0
	for _, size := range []int{3, 1, 5000, 10, 2000, 0} {
		for ; ring.Len() < size; pushed++ {
			ring.Push(pushed)
		}
		for ; ring.Len() > size; popped++ {
			require.Equal(t, pushed-1, *ring.At(ring.Len() - 1))
			require.Equal(t, popped, ring.Pop())
		}
	}
}

func TestMapKeepsItsEntriesAsItShrinks(t *testing.T) {
	var m container.Map[int, int]
	for i := range 5000 {
		m.Set(i, -i)
	}
	for i := range 4998 {
		m.Delete(i)
	}
	assert.Equal(t, []int{-4999, -4998}, slices.Sorted(m.Values))
	assert.Zero(t, m.Get(7))
}
