package control

import (
	"math"
	"time"
)

// This file and run.go are the ways in which refusals can be more than bad luck.

// A tally is calls that have been answered.
type tally struct{ refused, accepted int }

func (t tally) minus(other tally) tally {
	return tally{t.refused - other.refused, t.accepted - other.accepted}
}

// share is that of refusals. It counts calls that are still out as accepted.
func (t tally) share(inFlight int) float64 {
	return float64(t.refused) / float64(max(t.refused+t.accepted+inFlight, 1))
}

// A chance is the share of recent calls that were refused.
type chance struct{ tally }

func (c *chance) add(t tally) {
	const memory = 256 // calls
	c.refused, c.accepted = c.refused+t.refused, c.accepted+t.accepted
	if c.refused+c.accepted > memory {
		c.refused, c.accepted = c.refused/2, c.accepted/2
	}
}

func (c *chance) share() float64 { return min(c.tally.share(1), mostBackground) }

// isBeyondChance is for so many refusals, which are a given share of the calls around them.
func isBeyondChance(refused int, share, chance float64) bool {
	const (
		surprise    = 13   // luck gives as many about once in e^13 tries
		leastChance = 0.03 // with this, it takes 4 in a row
	)
	chance = max(chance, leastChance)
	if share <= chance {
		return false
	}
	divergence := share * math.Log(share/chance) // Kullback-Leibler
	if share < 1 {
		divergence += (1 - share) * math.Log((1-share)/(1-chance))
	}
	return float64(refused)/share*divergence >= surprise
}

// An excess counts calls for as long as more than an allowed share of them has been refused.
type excess struct {
	tally
	spread spread

	// As of its first refusal.
	from             Time
	starts, refusals int
}

// clearExcess is how many refusals above a share are taken to mean something.
const clearExcess = 6

func (e *excess) reset() { *e = excess{} }

// addRefused is told the scope's counts of starts and refusals.
func (e *excess) addRefused(now Time, call *Call, starts, refusals int) {
	if e.refused == 0 {
		*e = excess{from: now, starts: starts, refusals: refusals}
	}
	e.refused++
	e.spread.add(call)
}

func (e *excess) addAccepted(allowed float64) {
	e.accepted++
	if e.above(allowed) <= 0 {
		e.reset()
	}
}

func (e *excess) above(allowed float64) float64 {
	return float64(e.refused) - allowed*float64(e.refused+e.accepted)
}

// isClear waits for answers to catch up with refusals, which come back sooner.
func (e *excess) isClear(now Time, allowed, by float64, latency time.Duration) bool {
	return e.above(allowed) >= by && e.accepted >= clearExcess && now.Sub(e.from) >= 2*latency
}

// A peak is the most calls at once that the service has lately accepted. A limit on concurrency refuses only above
// it. That shows even where the refusals are few, because the refused callers are backing off.
type peak struct {
	current  [3]int // the highest levels in this period, in order; the first two may be flukes of timing
	previous int
	calls    int
	from     Time

	// Calls that have started above it since it last rose or a call below it was refused, and those that were refused.
	above, strikes int
	spread         spread
	countedFrom    Time
}

func (p *peak) level() int             { return max(p.current[2], p.previous) }
func (p *peak) isBelow(level int) bool { return p.level() > 0 && p.level() < level }

// isSettled reports whether it has seen a whole period.
func (p *peak) isSettled() bool { return p.previous > 0 }

func (p *peak) addStart(level int) {
	if p.isBelow(level) {
		p.above++
	}
}

func (p *peak) addAccepted(now Time, level int, latency time.Duration) {
	before := p.level()
	for i := range p.current {
		p.current[i], level = max(p.current[i], level), min(p.current[i], level)
	}
	if p.level() > before {
		p.countAgain(now)
	}
	p.calls++
	if p.calls >= 2*fairSample && now.Sub(p.from) >= 2*latency {
		p.previous, p.current, p.calls, p.from = p.current[2], [3]int{}, 0, now
	}
}

func (p *peak) addRefused(now Time, call *Call, level int) {
	switch {
	case call.Start < p.countedFrom:
	case p.isBelow(level):
		p.strikes++
		p.spread.add(call)
	default:
		p.countAgain(now)
	}
}

func (p *peak) countAgain(now Time) {
	p.above, p.strikes, p.spread, p.countedFrom = 0, 0, spread{}, now
}

// isClear reports whether calls above the peak are refused too reliably for chance.
func (p *peak) isClear(chance float64) bool {
	share := float64(p.strikes) / float64(max(p.above, p.strikes, 1))
	return p.isSettled() && share >= leastDensity && isBeyondChance(p.strikes, share, chance)
}
