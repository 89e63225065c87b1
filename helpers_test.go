package ration_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

const ms = time.Millisecond

var (
	errBoom  = errors.New("boom")
	errOther = errors.New("other")
)

// bubble runs a subtest in virtual time. It fails if a goroutine is left behind or everything blocks.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func upTo(n int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = i
	}
	return values
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// A gauge counts the tasks in progress.
type gauge struct {
	mu               sync.Mutex
	now, most, total int
}

func (g *gauge) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += n
	g.most = max(g.most, g.now)
	g.total += max(n, 0)
}

func (g *gauge) during(d time.Duration) {
	g.add(1)
	time.Sleep(d)
	g.add(-1)
}

func (g *gauge) read() (now, most, total int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.now, g.most, g.total
}

func (g *gauge) running() int { now, _, _ := g.read(); return now }
func (g *gauge) peak() int    { _, most, _ := g.read(); return most }
func (g *gauge) started() int { _, _, total := g.read(); return total }

// A journal records values from any goroutine.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(value T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, value)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return append([]T(nil), j.entries...)
}

func panicOf(f func()) (value any) {
	defer func() { value = recover() }()
	f()
	return nil
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties sync.Pool
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// assertGoroutinesAtMost counts again with the world stopped if need be, because NumGoroutine can briefly include
// goroutines that have exited.
func assertGoroutinesAtMost(t *testing.T, most int) {
	t.Helper()
	if runtime.NumGoroutine() > most {
		exact, _ := runtime.GoroutineProfile(make([]runtime.StackRecord, 2*most+100))
		assert.LessOrEqual(t, exact, most)
	}
}
