package control

import (
	"cmp"
	"math"
	"time"
)

// adaptive is the controller that finds a key's concurrency from its latency. docs/overload.md describes the model.
//
// It times a round of calls at one limit, moves the limit, and times another. If latency moved in step with the calls in
// flight, the higher limit only added to a queue. If not, it got more done.
//
//	after     if there was a queue          if not
//	up        backDown; down if unproven    up
//	down      down, and it is proven        backUp
//	back      rest, and then up or down     the same; up at once if unproven
type adaptive struct {
	limit       float64
	round, last round
	move        move
	rises       int  // in a row that got more done
	isSettled   bool // the last probe changed nothing
	restsLeft   int  // rounds before the next probe
	upProbes    int  // since the last probe downwards
	isProven    bool // a lower limit has been seen to cut latency

	dispersion float64       // of recent calls' times; one round may be too few to show it
	latency    time.Duration // typical of the last round
	unqueued   time.Duration // the least of any round, since a lower limit last failed to cut it
	lastMove   Time          // when a call last started or ended

	working   float64 // a limit that suited the last round to be answered without a queue; 0 once it has been gone back to
	isStalled bool    // every call of the last round was late
}

// A move is how the limit came to be what it is in this round.
type move int

const (
	rest move = iota
	up
	down
	again    // the calls in flight grew so much during the last round that a test would have been far too strict
	backUp   // a lower limit got less done
	backDown // a higher one only queued
)

const (
	firstLimit   = 8
	smallStep    = 1.4
	largeStep    = 2.0 // after a move that helped, and until there has been a queue
	restRounds   = 4
	upsToADown   = 3
	risesToDoubt = 3   // after more than this many, the queue may have gone
	mostSpared   = 4   // times the limit; calls in flight, up to which a guess spares those with deadlines
	queueShare   = 0.8 // of a step; latency that moves this much is a queue
	leastChange  = 1.1 // in the calls in flight, for two rounds to be compared
)

func newAdaptive() *adaptive { return &adaptive{limit: firstLimit, working: firstLimit} }

// isEnforced is false while the limit is a guess that is not being tested.
func (a *adaptive) isEnforced() bool {
	return a.isProven || a.move == down || a.move == backDown || a.move == again
}

// Admit always gives a finite time, as a learner does.
func (a *adaptive) Admit(now Time, call *Call) Verdict {
	if call.Slots == 0 || call.Load.InFlight == 0 || float64(call.Load.InFlight+call.Slots) <= a.limit {
		return Verdict{}
	}
	v := Verdict{At: a.lastMove.Add(max(time.Second, 8*a.latency))}
	if !a.isEnforced() && float64(call.Load.InFlight) < mostSpared*a.limit {
		v = v.sparing(call, max(a.latency, a.round.latency()), adaptiveBit)
	}
	return v.laned(now)
}

func (a *adaptive) Started(now Time, call *Call) {
	a.lastMove = now
	if call.Slots > 0 {
		level := call.Load.InFlight + call.Slots
		call.timed = a.round.add(now, level, float64(level+call.Slots) > a.limit, a.latency)
	}
}

func (a *adaptive) Finished(now Time, call *Call, result Result, _ *Advice) {
	a.lastMove = now
	if a.isStalled && a.working > 0 && result.Outcome == Success {
		a.resume()
	}
	if a.round.has(call) {
		a.time(now, call, result)
	}
	if a.round.isComplete(now) {
		a.round.cutOff(now)
		a.endRound(call.Load.InFlight)
	}
}

// resume goes back to the limit from before an outage or an overshoot. If that is too much now, it does not do so twice.
func (a *adaptive) resume() {
	a.limit, a.working, a.isStalled = a.working, 0, false
	a.move, a.restsLeft, a.latency, a.round = rest, 0, a.unqueued, round{}
	a.last = round{}
}

func (a *adaptive) time(now Time, call *Call, result Result) {
	took, usual := now.Sub(call.Start), cmp.Or(a.unqueued, a.round.latency())
	switch isPastDeadline := call.Deadline != 0 && now >= call.Deadline; {
	case isPastDeadline && took <= scale(usual, smallStep): // it was the wait in line that used up its time
		a.round.addTime(call, max(took, usual), false)
	case isPastDeadline || result.TimedOut:
		a.round.addTime(call, took, true)
	case result.Outcome == Success || result.IsUnjudged:
		a.round.addAnswer(call, took)
	default: // other failures say nothing of a queue
		a.round.drop(call)
	}
}

func (a *adaptive) endRound(inFlight int) {
	r := a.round
	a.dispersion = max(r.times.dispersion(), a.dispersion+(r.times.dispersion()-a.dispersion)/4)
	a.isStalled = r.isAllLate() || a.isStalled && !r.isMostlyAnswered()
	if r.isMostlyAnswered() && (a.unqueued == 0 || r.latency() <= scale(a.unqueued, smallStep)) {
		a.working = r.level() * smallStep
	}
	wasRepeat := a.move == again
	a.move, a.limit = a.nextMove(&r)
	if a.move == down && !a.isProven && !wasRepeat && float64(inFlight) > largeStep*r.level() {
		a.move, a.limit = again, float64(inFlight)
	}
	a.limit = max(a.limit, 1)
	if !r.isMostlyLate() && (a.unqueued == 0 || a.move == backUp || r.latency() < a.unqueued) {
		a.unqueued = r.latency()
	}
	a.last, a.latency = r, r.latency()
	a.round = round{size: roundSize(a.step(), a.dispersion)}
}

func (a *adaptive) step() float64 {
	if !a.isProven || a.rises > 1 {
		return largeStep
	}
	return smallStep
}

func (a *adaptive) nextMove(r *round) (move, float64) {
	level := r.level()
	switch {
	case r.isMostlyLate() || r.losesMoreThan(&a.last): // their times are cut short, and so show nothing
		a.isProven, a.rises = true, 0
		return backDown, min(level, a.limit) / largeStep
	case !r.isFull() && !(a.move == up && a.onlyQueues(&a.last, r)): // there is no demand to test with
		a.isProven = a.isProven && level*smallStep > a.limit
		return rest, a.limit
	case a.move == again:
		return down, lowered(level, smallStep)
	case a.move == up || !a.isEnforced() && level > leastChange*a.last.level():
		return a.afterRise(r)
	case a.move == down || a.move == backDown:
		return a.afterFall(r)
	case !a.isProven:
		return up, a.raised(level)
	}
	return a.afterRest(r)
}

func (a *adaptive) raised(level float64) float64 {
	level = max(level, math.Floor(a.limit))
	return max(math.Round(level*a.step()), level+1)
}

func lowered(level, step float64) float64 { return min(math.Round(level/step), math.Round(level)-1) }

func (a *adaptive) afterRise(r *round) (move, float64) {
	if !a.onlyQueues(&a.last, r) {
		a.rises, a.isSettled = a.rises+1, false
		a.isProven = a.isProven && a.rises <= risesToDoubt
		return up, a.raised(r.level())
	}
	a.rises = 0
	// The service may only have grown slower meanwhile. If that is not known, a small step back will tell.
	if !a.isProven {
		return down, lowered(r.level(), smallStep)
	}
	return backDown, math.Round(a.last.level())
}

func (a *adaptive) afterFall(r *round) (move, float64) {
	switch {
	case a.move == backDown && !a.last.isMostlyLate() && !a.last.losesMoreThan(r):
		a.beginRest()
		return rest, a.limit
	case a.move == backDown || a.onlyQueues(r, &a.last) || a.last.losesMoreThan(r):
		a.isProven, a.isSettled = true, false
		return down, lowered(r.level(), smallStep)
	}
	a.beginRest()
	a.upProbes = 0
	return backUp, math.Round(a.last.level())
}

// beginRest makes it short if the limit has just moved, in case that was a mistake.
func (a *adaptive) beginRest() {
	a.restsLeft = 1
	if a.isSettled {
		a.restsLeft = restRounds
	}
	a.isSettled = true
}

// afterRest mostly probes upwards, which costs no work. It probes at once if latency has shifted.
func (a *adaptive) afterRest(r *round) (move, float64) {
	shift, noise := r.slowerThan(&a.last, a.dispersion)
	hasShifted := a.move == rest && math.Abs(shift) > math.Log(leastChange)+3*noise
	a.restsLeft--
	if a.restsLeft > 0 && !hasShifted {
		return rest, a.limit
	}
	a.rises = 0
	if a.limit >= 2 && (hasShifted && shift > 0 || !hasShifted && a.upProbes >= upsToADown) {
		return down, lowered(r.level(), smallStep)
	}
	a.upProbes++
	return up, a.raised(r.level())
}

// onlyQueues reports whether the busier of two rounds was slower in step with its calls in flight, and not by chance.
func (a *adaptive) onlyQueues(lower, higher *round) bool {
	if lower.times.count == 0 {
		return false
	}
	step := min(higher.levels.mean-lower.levels.mean, math.Log(largeStep))
	slower, noise := higher.slowerThan(lower, a.dispersion)
	return step > math.Log(leastChange) && slower >= max(queueShare*step-noise, 2*noise)
}

func (a *adaptive) Expiry() Time {
	if a.lastMove == 0 {
		return 0
	}
	return a.lastMove.Add(memory)
}

func (a *adaptive) Reset() { *a = *newAdaptive() }
