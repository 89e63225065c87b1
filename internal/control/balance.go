package control

import (
	"math"
	"time"
)

// A balance follows one quota between the statements of it.
type balance struct {
	Count             // as last stated
	number       int  // of the call that was told
	asOf, heard  Time // when that call started and was answered
	resetAt      Time
	refillRate   float64 // a second
	level        float64 // what is thought to be left at levelAt, after the calls in flight
	levelAt      Time
	answered     usage // since it was last stated
	servedAtZero int   // calls in a row that were accepted, and told that nothing is left

	// Sums over recent calls: how far the count fell, what they were guessed to cost, and the square of the surprise.
	fell, guessed, calls, squaredError float64
}

func (b *balance) units(u usage) float64 {
	if b.IsTokens {
		return u.tokens
	}
	return u.calls
}

// cost is how far the count is expected to fall for some calls. That includes what other clients spend meanwhile.
func (b *balance) cost(u usage) float64 {
	if b.guessed == 0 || b.fell <= 0 {
		return b.units(u)
	}
	if !b.IsTokens {
		return u.calls * max(b.fell/b.guessed, 1)
	}
	return u.tokens * b.fell / b.guessed
}

// needed is the level at which a call may start. It has a margin for the error in what is in flight.
func (b *balance) needed(call *Call, pending usage) float64 {
	const deviations, mostMargin = 3, 0.25
	margin := deviations * math.Sqrt(b.squaredError/max(b.calls, 1)*(pending.calls+1))
	needed := b.cost(usageOf(call)) + min(margin, mostMargin*b.Limit)
	if !b.IsTokens && !b.Refills && pending.calls == 0 { // the last few go one at a time
		needed = 1
	}
	if b.IsTokens {
		needed = max(needed, 2*call.History.lacked*b.Limit)
	}
	return min(needed, b.Limit)
}

func (b *balance) levelNow(now Time, pending usage) float64 {
	switch {
	case b.Refills:
		return min(b.level+b.refillRate*now.Sub(b.levelAt).Seconds(), b.Limit)
	case b.levelAt < b.resetAt && b.resetAt <= now:
		return b.Limit - b.cost(pending)
	}
	return b.level
}

func (b *balance) admit(now Time, call *Call, pending usage) Verdict {
	short := b.needed(call, pending) - b.levelNow(now, pending)
	switch {
	case short <= 0 || b.servedAtZero >= statementsToClose: // a count that stops nothing means nothing
		return Verdict{}
	case b.Refills && pending.calls > 0:
		return Verdict{At: b.refilledBy(now, short)}
	case b.Refills: // it is full by the reset, and surely too low until it has the least that the call may cost
		least := min(b.cost(usageOf(call)), b.units(usageOf(call)), b.Limit) - b.levelNow(now, pending)
		return Verdict{At: min(b.refilledBy(now, short), b.resetAt), Earliest: min(b.refilledBy(now, least), b.resetAt)}
	case now >= b.resetAt && pending.calls == 0: // only another call can find out more
		return Verdict{}
	case now >= b.resetAt: // as an answer will, unless it never comes
		return Verdict{At: b.levelAt.Add(scoutGap)}
	case pending.calls == 0 || b.Remaining < 1:
		return Verdict{At: b.resetAt, Earliest: b.resetAt}
	}
	return Verdict{At: b.resetAt}
}

func (b *balance) refilledBy(now Time, amount float64) Time {
	if amount <= 0 {
		return 0
	}
	return now.Add(scale(time.Second, amount/b.refillRate)).Add(time.Millisecond)
}

func (b *balance) spend(now Time, u, pending usage) {
	b.level, b.levelAt = b.levelNow(now, pending)-b.cost(u), now
}

func (b *balance) refund(u usage) { b.level += b.cost(u) }

func (b *balance) countAnswer(call *Call, count Count, throttled bool) {
	if !throttled {
		b.answered.add(usageOf(call), +1)
	}
	b.servedAtZero++
	if throttled || count.Remaining > 0 {
		b.servedAtZero = 0
	}
}

// isSupersededBy allows for responses that overtake each other.
func (b *balance) isSupersededBy(now Time, call *Call, count Count) bool {
	isLater := call.stated.number > b.number
	if b.heard == 0 || isLater && call.Start >= b.heard {
		return true
	}
	if b.Refills {
		return isLater && call.Start > b.asOf || call.Start == b.asOf && count.Remaining < b.Remaining
	}
	// Two statements of one window's end may differ by the rounding of a date, and by how long a response took.
	const rounding = time.Second
	resetAt := now.Add(count.Reset)
	isLaterWindow := resetAt.Sub(b.resetAt) > rounding+now.Sub(call.Start)
	isEarlierWindow := b.resetAt.Sub(resetAt) > rounding+b.heard.Sub(b.asOf)
	return isLaterWindow || now >= b.resetAt || !isEarlierWindow && count.Remaining < b.Remaining
}

func (b *balance) observe(now Time, call *Call, count Count, pending usage) {
	if count.Limit < count.Remaining || count.Limit == 0 {
		count.Limit = max(b.Limit, count.Remaining+1)
	}
	if b.heard != 0 && (b.Refills || call.Start < b.resetAt && count.Remaining <= b.Remaining) {
		expected := min(b.Remaining+b.refillRate*call.Start.Sub(b.asOf).Seconds(), b.Limit)
		b.learnCost(expected - count.Remaining)
	} else if b.heard == 0 && count.IsTokens && !call.HasCost { // suppose that it was full, and has had half of those in flight
		b.fell, b.guessed = count.Limit-count.Remaining, usageOf(call).tokens+pending.tokens/2
	}
	b.Count, b.number, b.asOf, b.heard, b.resetAt, b.answered = count, call.stated.number, call.Start, now, now.Add(count.Reset), usage{}
	if count.Refills {
		b.learnRefill(now)
	}
	b.level, b.levelAt = count.Remaining+b.refillRate*now.Sub(call.Start).Seconds()-b.cost(pending), now
}

func (b *balance) learnCost(fell float64) {
	const memory = 64 // calls
	if b.calls == 0 && b.answered.calls > 0 {
		b.fell, b.guessed = 0, 0
	}
	surprise := fell - b.cost(b.answered)
	if b.calls == 0 {
		surprise = 0
	}
	keep := math.Exp(-b.answered.calls / memory)
	b.fell, b.guessed = keep*b.fell+fell, keep*b.guessed+b.units(b.answered)
	b.calls, b.squaredError = keep*b.calls+b.answered.calls, keep*b.squaredError+surprise*surprise
}

// learnRefill trusts only a reset that is long beside the rounding of dates and counts.
func (b *balance) learnRefill(now Time) {
	const usualPeriod, leastReset = time.Minute, 2 * time.Second
	reset := b.Reset
	if b.ResetIsDate {
		reset += now.Sub(b.asOf)
	}
	if missing := b.Limit - b.Remaining; missing > 0 && reset > 0 && (reset >= leastReset || !b.ResetIsDate && missing >= b.Limit/100 || missing >= b.Limit/2) {
		b.refillRate = missing / reset.Seconds()
	} else if b.refillRate == 0 {
		b.refillRate = b.Limit / usualPeriod.Seconds()
	}
}

// wasTooLow reports whether a count explains why a call was refused.
func (b *balance) wasTooLow(call *Call, count Count) bool {
	const low = 0.1 // of the limit, for a call whose cost is not known well
	if !count.IsTokens {
		return count.Remaining < 1
	}
	return count.Remaining < min(b.cost(usageOf(call))+low*count.Limit, (1-low)*count.Limit)
}
