package ration

import "sync"

// A busyMutex backs off for some microseconds before it parks. That leaves the guarded state in one core's cache
// for many turns, which is quicker for all than passing it to and fro.
type busyMutex struct{ sync.Mutex }

func (m *busyMutex) Lock() {
	if !m.TryLock() {
		m.lockContended()
	}
}

func (m *busyMutex) lockContended() {
	for spins := 1 << 10; spins <= 1<<14; spins *= 2 {
		if spin(spins); m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}

// spin passes time without touching memory or the Go scheduler.
func spin(n int) {
	for range n {
	}
}
