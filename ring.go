package ration

// A ring is a first-in, first-out queue whose memory follows its length. The zero value is empty.
type ring[T any] struct {
	cells      []T // a power of two long
	head, size int
}

// smallBuffer is the capacity below which a container does not bother to shrink.
const smallBuffer = 1024

func (r *ring[T]) at(i int) *T { return &r.cells[(r.head+i)&(len(r.cells)-1)] }

func (r *ring[T]) push(value T) {
	if r.size == len(r.cells) {
		r.resize(max(4, 2*r.size))
	}
	*r.at(r.size) = value
	r.size++
}

func (r *ring[T]) pop() T {
	var zero T
	cell := r.at(0)
	value := *cell
	*cell = zero
	r.head = (r.head + 1) & (len(r.cells) - 1)
	r.size--
	if len(r.cells) > smallBuffer && r.size < len(r.cells)/4 {
		r.resize(len(r.cells) / 2)
	}
	return value
}

func (r *ring[T]) resize(capacity int) {
	cells := make([]T, capacity)
	for i := range r.size {
		cells[i] = *r.at(i)
	}
	r.cells, r.head = cells, 0
}
