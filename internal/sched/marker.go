package sched

import (
	"math/rand/v2"
	"runtime"
	"slices"
)

// A Marker shows whether a nested call is on the goroutine of the function around it. Go has no goroutine identity,
// so that function is called through Run, which spells the Marker on the stack: one frame for each hexadecimal
// digit, told apart by its return address. The nested call reads its own stack. The zero Marker marks nothing.
type Marker uint32

const (
	markerDigits = 6
	markerEnd    = 1 << (4 * markerDigits) // set in every Marker, above its digits
)

// NewMarker returns one at random.
func NewMarker() Marker { return Marker(0).plus(rand.Uint64()) }

func (m Marker) plus(n uint64) Marker { return (m+Marker(n))%markerEnd + markerEnd }

// forPlace is the Marker of the call at a place in line, where m is its scheduler's. Millions of calls come between
// two that share one.
func (m Marker) forPlace(p Place) Marker {
	const apart = 0x9e3779 // spreads the places in the gap behind one arrival
	return m.plus(p.seq/seqStep + p.seq%seqStep*apart)
}

// Run calls fn. The cases differ only in their return address.
//
//go:noinline
func (m Marker) Run(fn func()) {
	if m <= 1 {
		fn()
		return
	}
	switch rest := m / 16; m % 16 {
	case 0:
		rest.Run(fn)
	case 1:
		rest.Run(fn)
	case 2:
		rest.Run(fn)
	case 3:
		rest.Run(fn)
	case 4:
		rest.Run(fn)
	case 5:
		rest.Run(fn)
	case 6:
		rest.Run(fn)
	case 7:
		rest.Run(fn)
	case 8:
		rest.Run(fn)
	case 9:
		rest.Run(fn)
	case 10:
		rest.Run(fn)
	case 11:
		rest.Run(fn)
	case 12:
		rest.Run(fn)
	case 13:
		rest.Run(fn)
	case 14:
		rest.Run(fn)
	case 15:
		rest.Run(fn)
	}
}

// The return addresses in Run: of its call of fn, and of each digit's case.
var fnAddress, digitAddresses = func() (fn uintptr, digits [16]uintptr) {
	for digit := range digits {
		var callers [2]uintptr
		Marker(16 + digit).Run(func() { runtime.Callers(2, callers[:]) })
		fn, digits[digit] = callers[0], callers[1]
	}
	return fn, digits
}()

// IsOnStack reports whether the calling goroutine is inside m.Run.
func (m Marker) IsOnStack() bool {
	for found := range markersOnStack {
		if found == m {
			return true
		}
	}
	return false
}

// markersOnStack yields those that the calling goroutine is inside, from the innermost. It reads no more of the stack
// than it must, as calls may nest thousands deep.
func markersOnStack(yield func(Marker) bool) {
	var nearest [20]uintptr
	for i, callers := 0, nearest[:]; ; callers = make([]uintptr, 4*len(callers)) {
		n := runtime.Callers(2, callers)
		for ; i+markerDigits < n; i++ {
			if callers[i] == fnAddress && !yield(readMarker(callers[i+1:][:markerDigits])) {
				return
			}
		}
		if n < len(callers) {
			return
		}
	}
}

func readMarker(frames []uintptr) Marker {
	m := Marker(1)
	for _, address := range frames {
		digit := slices.Index(digitAddresses[:], address)
		if digit < 0 {
			return 0
		}
		m = 16*m + Marker(digit)
	}
	return m
}
