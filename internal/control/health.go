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
	lastAccepted Time // the latest start of a call that was accepted
	newCalls     meter

	failingSince Time // the start of the first failure after that, or 0
	failedCalls  int
	usualRate    float64 // of new calls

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

	heldLane Lane = 1
)

func (h *health) Admit(now Time, call *Call) Verdict {
	switch {
	case h.breaker && h.down && now < h.nextHeld:
		return Verdict{Err: ErrUnavailable}
	case h.breaker:
		return Verdict{}
	case h.down && call.RidesOutages && call.Attempt > 1:
		return Verdict{At: min(h.nextHeld, h.holdUntil)}.inLane(heldLane, now)
	case call.History.held:
		return Verdict{At: h.nextHeld}.inLane(heldLane, now)
	}
	return Verdict{}
}

func (h *health) Started(now Time, call *Call) {
	h.lastActive = now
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
	case Success:
		h.lastAccepted = max(h.lastAccepted, call.Start)
		h.answered(now, call)
	case Throttled:
		h.answered(now, call)
	case Failed, Overloaded:
		h.failed(now, call, result, advice)
	}
}

func (h *health) answered(now Time, call *Call) {
	if call.Start < h.failingSince { // it is from before the trouble
		return
	}
	if h.down {
		h.nextHeld, h.recovered = now, now
	}
	h.failingSince, h.failedCalls, h.down = 0, 0, false
}

func (h *health) failed(now Time, call *Call, result Result, advice *Advice) {
	if call.Start < h.lastAccepted {
		return
	}
	if h.failingSince == 0 {
		h.failingSince = call.Start
		h.usualRate = h.newCalls.perSecond(now, timeToBeDown)
	}
	// Only a first attempt counts. A retry may be a call that always fails, and a job's workers collect those.
	if call.Attempt == 1 {
		h.failedCalls++
	}
	// A busy service's 503 shows that it is there, as a success would.
	wasWorking := h.lastAccepted != 0 || result.Outcome == Overloaded
	if !h.down && (wasWorking || h.breaker) && h.failedCalls >= callsToBeDown && now.Sub(h.failingSince) >= timeToBeDown {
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
		advice.Held, advice.LosePlace, advice.Refund = true, true, 1
	}
}

// goDown makes room to hold a job's workers, or the live calls that plain retries would have in progress.
func (h *health) goDown(now Time, call *Call, result Result) {
	const retries, backoffs = 5, 4 * time.Second // of the default policy, with time for held calls to return
	h.down, h.nextHeld, h.holdUntil = true, now.Add(probeGap), h.failingSince.Add(result.MaxWait)
	inProgress := h.failedCalls + call.Load.InFlight + call.Load.Waiting
	h.usualRate = max(h.usualRate, float64(h.failedCalls)/now.Sub(h.failingSince).Seconds())
	h.mostHeld = max(leastHeld, 2*inProgress, int(h.usualRate*(backoffs+retries*now.Sub(call.Start)).Seconds()))
}

func (h *health) Expiry() Time {
	if h.lastActive == 0 {
		return 0
	}
	return h.lastActive.Add(healthMemory)
}

func (h *health) Reset() { *h = health{breaker: h.breaker} }
