package sched

import (
	"runtime"
	"slices"
	"sync/atomic"
)

// A Marker shows whether a nested call is on the goroutine of the function around it. Go has no goroutine identity,
// so that function is called through Run, and the nested call looks for Run on its own stack.
//
// A goroutine that the function starts may be inside Run too, for a call of its own. Run therefore has several
// call sites, and a call never uses the same one as the call around it. The zero Marker marks nothing.
type Marker uint8

const markers = 8

var rootMarkers atomic.Uint32

// nextRootMarker varies from one scheduler to the next, for contexts that are handed from one's task to another's.
func nextRootMarker() Marker { return Marker(rootMarkers.Add(3)%markers + 1) }

func (m Marker) next() Marker { return m%markers + 1 }

// Run calls fn. The cases differ only in their return address.
//
//go:noinline
func (m Marker) Run(fn func()) {
	switch m {
	case 1:
		fn()
	case 2:
		fn()
	case 3:
		fn()
	case 4:
		fn()
	case 5:
		fn()
	case 6:
		fn()
	case 7:
		fn()
	case 8:
		fn()
	default:
		fn()
	}
}

var returnAddresses = func() (addresses [markers + 1]uintptr) {
	for m := range Marker(len(addresses)) {
		m.Run(func() { runtime.Callers(2, addresses[m:m+1]) })
	}
	return addresses
}()

// isOnStack reports whether the calling goroutine is inside m.Run. It reads no more of the stack than it must, as
// calls may nest thousands deep.
func (m Marker) isOnStack() bool {
	var nearest [12]uintptr
	for callers := nearest[:]; ; callers = make([]uintptr, 4*len(callers)) {
		n := runtime.Callers(3, callers)
		if slices.Contains(callers[:n], returnAddresses[m]) {
			return true
		}
		if n < len(callers) {
			return false
		}
	}
}
