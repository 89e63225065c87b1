package sched

import "sync/atomic"

// The fastPath lets calls without a key take and return slots with one atomic operation each. The scheduler closes
// it whenever it takes its lock.
type fastPath struct {
	// state is 0 while closed. Otherwise it is openBit, the slots that calls without a key hold, and the free slots.
	state atomic.Uint64
}

const (
	openBit   = 1 << 63
	heldShift = 32
	countMask = 1<<31 - 1
)

func (f *fastPath) isOpen() bool { return f.state.Load() != 0 }

// open does nothing if the counts do not fit. Free slots beyond what fits are left to the slow path.
func (f *fastPath) open(held, free int) {
	if free >= 0 && held <= countMask {
		f.state.Store(openBit | uint64(held)<<heldShift | uint64(min(free, countMask-held)))
	}
}

// close returns the slots that calls without a key now hold.
func (f *fastPath) close() (held int) { return int(f.state.Swap(0) >> heldShift & countMask) }

func (f *fastPath) acquire(slots int) bool {
	n := uint64(slots)
	for {
		state := f.state.Load()
		if state == 0 || n > state&countMask {
			return false
		}
		if f.state.CompareAndSwap(state, state+n<<heldShift-n) {
			return true
		}
	}
}

// release also fails if it loses a race, or if more slots come back than are held. Finish deals with both.
func (f *fastPath) release(slots int) bool {
	n, state := uint64(slots), f.state.Load()
	return state != 0 && n <= state>>heldShift&countMask && f.state.CompareAndSwap(state, state-n<<heldShift+n)
}
