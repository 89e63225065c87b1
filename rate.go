package ration

import (
	"math"
	"slices"
	"time"
)

// A window lets at most n calls start in any span of per. It keeps each start, because a token bucket lets
// nearly 2n through after an idle spell.
type window struct {
	n      int
	per    time.Duration
	starts ring[instant]
}

// rates are windows that all apply, at most one for each period.
type rates []window

func checkRate(n int, per time.Duration) error {
	if per <= 0 {
		return invalid("per is %v, want more than 0", per)
	}
	return checkLimit("rate", n)
}

func (r rates) index(per time.Duration) int {
	return slices.IndexFunc(r, func(w window) bool { return w.per == per })
}

// set keeps the starts that the period's window has seen, so that a change cannot let a burst through.
func (r *rates) set(n int, per time.Duration) {
	switch i := r.index(per); {
	case i >= 0 && n == Unlimited:
		*r = slices.Delete(*r, i, i+1)
	case i >= 0:
		(*r)[i].n = n
	case n != Unlimited:
		*r = append(*r, window{n: n, per: per})
	}
}

// add is set, except that the stricter of two rates for one period stays.
func (r *rates) add(n int, per time.Duration) {
	if i := r.index(per); i < 0 || ceiling(n) < (*r)[i].n {
		r.set(n, per)
	}
}

func (r rates) sameLimits(other rates) bool {
	return len(r) == len(other) && !slices.ContainsFunc(r, func(w window) bool {
		i := other.index(w.per)
		return i < 0 || other[i].n != w.n
	})
}

// opensAt is the earliest that the next call may start.
func (r rates) opensAt() (at instant) {
	for i := range r {
		if w := &r[i]; w.starts.size >= w.n {
			at = max(at, w.starts.at(w.starts.size-w.n).add(w.per))
		}
	}
	return at
}

// emptyAt is when the last start stops mattering.
func (r rates) emptyAt() (at instant) {
	for i := range r {
		if w := &r[i]; w.starts.size > 0 {
			at = max(at, w.starts.at(w.starts.size-1).add(w.per))
		}
	}
	return at
}

// perSecond is the most that the strictest window allows in the long run.
func (r rates) perSecond() float64 {
	least := math.Inf(1)
	for _, w := range r {
		least = min(least, float64(w.n)/w.per.Seconds())
	}
	return least
}

func (r rates) record(now instant) {
	for i := range r {
		w := &r[i]
		for w.starts.size > 0 && w.starts.at(0).add(w.per) <= now {
			w.starts.pop()
		}
		w.starts.push(now)
	}
}

func (r rates) forgetStarts() {
	for i := range r {
		r[i].starts = ring[instant]{}
	}
}
