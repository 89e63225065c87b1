package integration

import (
	"sync"
	"time"
)

// A bucket is a server's quota. It starts full, and refills evenly over its window.
type bucket struct {
	limit  int
	window time.Duration

	mu      sync.Mutex
	fullAt  time.Time
	refused int
}

// A balance is what a response says of the bucket.
type balance struct {
	limit, remaining int
	untilFull        time.Duration
	shortFor         time.Duration // until a refused request would fit; 0 if it was accepted
}

func (b *bucket) take(units int) balance {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, perUnit := time.Now(), b.window/time.Duration(b.limit)
	untilFull, cost := max(b.fullAt.Sub(now), 0), time.Duration(units)*perUnit
	shortFor := max(untilFull+cost-b.window, 0)
	if shortFor > 0 {
		b.refused++
	} else {
		untilFull += cost
		b.fullAt = now.Add(untilFull)
	}
	return balance{limit: b.limit, remaining: b.limit - int(untilFull/perUnit), untilFull: untilFull, shortFor: shortFor}
}

func (b *bucket) refusals() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refused
}
