package control

import (
	"errors"
	"time"
)

// ErrUnavailable is documented in the root package.
var ErrUnavailable = errors.New("ration: the service is unavailable")

var errDown = errors.New("the service is down")

// health is the controller for outages. A key is down once several different calls in a row have failed for a while.
//
// With a breaker, calls then fail unsent. Without one, a bounded number of retries are held, and other calls get one
// attempt. A batch job thus rides the outage out, while live traffic neither piles up nor multiplies. Either way one
// call at a time probes, and the first success ends the outage.
type health struct {
	breaker bool

	lastActive   Time
	lastAnswer   Time // when a call last ended without failing
	wasWorking   bool
	starts       int
	answeredUpTo int // the number of the latest start that has been answered
	newCalls     meter
	failures     run
	usualRate    float64 // of new calls, before the failures

	down      bool
	mostHeld  int
	holdUntil Time // after this, the key is treated as one that never worked
	nextHeld  Time // when the next held retry, or the breaker's next probe, may start
	recovered Time
}

const (
	callsToBeDown = 10
	timeToBeDown  = time.Second
	leastHeld     = 256
	probeGap      = 600 * time.Millisecond // short enough to be back within a second of the service
	returnSpeed   = 4                      // held retries return at this many times the usual rate
	healthMemory  = time.Minute
)

func (h *health) Admit(now Time, call *Call) Verdict {
	switch {
	case call.IsHedge && h.down:
		return Verdict{Err: errNoHedge}
	case h.breaker && h.down && now < h.nextHeld:
		return Verdict{Err: ErrUnavailable}
	case h.breaker:
		return Verdict{}
	case h.down && call.RidesOutages && call.Attempt > 1:
		return Verdict{At: min(h.nextHeld, h.holdUntil), Lane: heldBit}.laned(now)
	case call.History.held:
		return Verdict{At: h.nextHeld, Lane: heldBit}.laned(now)
	}
	return Verdict{}
}

func (h *health) Started(now Time, call *Call) {
	h.lastActive = now
	h.starts++
	call.healthNumber = h.starts
	if call.Attempt == 1 {
		h.newCalls.roll(now, timeToBeDown)
		h.newCalls.add(now)
	}
	switch {
	case h.down:
		h.nextHeld = now.Add(probeGap)
	case call.History.held:
		// The rate grows by the second, in case the usual one was too low to go by.
		rate := returnSpeed*h.usualRate + now.Sub(h.recovered).Seconds()
		h.nextHeld = max(h.nextHeld, now-Time(timerSlack)).Add(min(interval(rate), probeGap))
	}
}

func (h *health) Finished(now Time, call *Call, result Result, advice *Advice) {
	h.lastActive = now
	advice.History.held = false
	switch result.Outcome {
	case Success, Throttled:
		h.answered(now, call, result)
	case Failed, Overloaded:
		h.failed(now, call, result, advice)
	}
}

func (h *health) answered(now Time, call *Call, result Result) {
	h.lastAnswer, h.wasWorking = now, h.wasWorking || result.Outcome == Success
	h.answeredUpTo = max(h.answeredUpTo, call.healthNumber)
	if !h.failures.isEndedBy(call.healthNumber) { // it is from before the trouble
		return
	}
	if h.down {
		h.nextHeld, h.recovered = now, now
	}
	h.failures, h.down = run{}, false
}

// isDown counts only first attempts. A retry may be a call that always fails, and a job's workers collect those.
func (h *health) isDown(now Time) bool {
	r := &h.failures
	return (h.wasWorking || h.breaker) && r.newCalls >= callsToBeDown && r.isDense() && now.Sub(max(r.from, h.lastAnswer)) >= timeToBeDown
}

func (h *health) failed(now Time, call *Call, result Result, advice *Advice) {
	if !h.down && h.failures.isFarBefore(call.healthNumber) {
		h.failures = run{}
	}
	if h.failures.refused == 0 {
		h.usualRate = h.newCalls.perSecond(now, timeToBeDown)
	}
	if h.down || call.healthNumber >= h.answeredUpTo { // a timeout may come long after later calls were answered
		h.failures.add(call.healthNumber, call)
	}
	h.wasWorking = h.wasWorking || result.Outcome == Overloaded // a busy service's 503 shows that it is there
	if !h.down && h.isDown(now) {
		h.goDown(now, call, result)
	}

	switch {
	case !h.down:
	case h.breaker:
		advice.Stop = ErrUnavailable
	case !call.RidesOutages || now >= h.holdUntil:
	case call.Load.Retries >= h.mostHeld && !call.History.held:
		advice.Stop = errDown
	default:
		advice.History.held = true
		advice.Backoff, advice.LosePlace, advice.Refund = NoBackoff, true, 1
	}
}

// goDown makes room to hold a job's workers, or the live calls that plain retries would have in progress.
func (h *health) goDown(now Time, call *Call, result Result) {
	const retries, backoffs = 5, 4 * time.Second // of the default policy, with time for held calls to return
	h.down, h.nextHeld, h.holdUntil = true, now.Add(probeGap), h.failures.from.Add(result.MaxWait)
	inProgress := h.failures.newCalls + call.Load.InFlight + call.Load.Waiting
	h.usualRate = max(h.usualRate, float64(h.failures.newCalls)/now.Sub(h.failures.from).Seconds())
	h.mostHeld = max(leastHeld, 2*inProgress, int(h.usualRate*(backoffs+retries*now.Sub(call.Start)).Seconds()))
}

func (h *health) Expiry() Time {
	if h.lastActive == 0 {
		return 0
	}
	return h.lastActive.Add(healthMemory)
}

func (h *health) Reset() { *h = health{breaker: h.breaker} }
