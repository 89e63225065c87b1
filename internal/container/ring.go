package container

// A Ring is a first-in, first-out queue.
type Ring[T any] struct {
	cells      []T // a power of two long
	head, size int
}

// Len is the number of values.
func (r *Ring[T]) Len() int { return r.size }

// At is the value that has i others ahead of it. The pointer is valid until r changes.
func (r *Ring[T]) At(i int) *T { return &r.cells[(r.head+i)&(len(r.cells)-1)] }

// Push adds value at the back.
func (r *Ring[T]) Push(value T) {
	if r.size == len(r.cells) {
		r.resize(max(4, 2*r.size))
	}
	*r.At(r.size) = value
	r.size++
}

// Pop removes the value at the front. r must not be empty.
func (r *Ring[T]) Pop() T {
	cell := r.At(0)
	r.head = (r.head + 1) & (len(r.cells) - 1)
	return r.take(cell)
}

// PopLast removes the value at the back. r must not be empty.
func (r *Ring[T]) PopLast() T { return r.take(r.At(r.size - 1)) }

func (r *Ring[T]) take(cell *T) (value T) {
	value, *cell = *cell, value
	r.size--
	if len(r.cells) > smallSize && r.size < len(r.cells)/4 {
		r.resize(len(r.cells) / 2)
	}
	return value
}

func (r *Ring[T]) resize(capacity int) {
	cells := make([]T, capacity)
	for i := range r.size {
		cells[i] = *r.At(i)
	}
	r.cells, r.head = cells, 0
}
