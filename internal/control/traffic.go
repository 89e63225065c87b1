package control

import (
	"cmp"
	"math"
	"time"
)

// traffic is what has been seen of a scope's calls. It only keeps count, and holds nothing back.
type traffic struct {
	starts       int
	total        tally
	latency      time.Duration // of accepted calls
	leastLatency time.Duration
	refusalTime  time.Duration // of refused ones
	meter        meter
	lastAccepted Time // the latest start of a call that was accepted
	refusedSince Time // the start of the first refusal after that, or 0
	lastRefusal  Time
	throttled    bool // that one said so

	run            run
	longRuns       int  // that have come within memory of each other
	lastLongRun    Time // when the last of them ended
	excess         excess
	peak, openPeak peak // the second counts responses that are still being read

	chance     chance  // of a refusal, outside runs that are beyond doubt
	elsewhere  float64 // the share of the key's other calls that has been refused during the excess
	keyLuck    float64 // the whole key's, which has more calls to go by
	background background
}

// levels are the slots in use with a call's own.
type levels struct{ inFlight, open int }

func (l Load) with(call *Call) levels { return levels{l.InFlight + call.Slots, l.Open + call.Slots} }

// A mark is what one scope knew of a call when it started.
type mark struct {
	scope *scope
	levels
	number              int // among the scope's attempts, or 0
	refusedBefore       int
	filledWindow, paced bool
}

func (t *traffic) addStart(now Time, levels levels) mark {
	t.starts++
	t.meter.add(now)
	t.background.age(now)
	t.peak.addStart(levels.inFlight)
	t.openPeak.addStart(levels.open)
	return mark{levels: levels, number: t.starts, refusedBefore: t.total.refused}
}

// addAccepted is told the share of refusals that is no excess. It returns the run that the call ends, if any.
func (t *traffic) addAccepted(now Time, call *Call, m *mark, allowed float64) (ended run) {
	t.total.accepted++
	t.latency = blend(t.latency, now.Sub(call.Start), t.total.accepted)
	t.leastLatency = min(cmp.Or(t.leastLatency, t.latency), t.latency)
	t.lastAccepted = max(t.lastAccepted, call.Start)
	if call.Start >= t.refusedSince {
		t.refusedSince = 0
	}
	t.excess.addAccepted(allowed)
	t.chance.add(tally{accepted: 1})
	if t.run.isEndedBy(m.number) {
		ended = t.endRun(now)
		t.meter.roll(now, t.latency)
	}
	return ended
}

// addLevel raises the peaks. It leaves out the calls that were in flight only as refusals on their way back.
func (t *traffic) addLevel(now Time, call *Call, m *mark) {
	const unlikely = 0.2 // so small a part of a call is not rounded up
	overlap := min(t.refusalTime.Seconds()/max(now.Sub(call.Start), 1).Seconds(), 1)
	returning := int(math.Ceil(float64(t.total.refused-m.refusedBefore)*overlap - unlikely))
	t.peak.addAccepted(now, max(m.inFlight-returning, 1), t.latency)
	t.openPeak.addAccepted(now, max(m.open-returning, 1), t.latency)
}

// dropUnsettledPeaks is for when refusals stand out. A first burst leaves peaks that mean nothing.
func (t *traffic) dropUnsettledPeaks() {
	if !t.peak.isSettled() {
		t.peak, t.openPeak = peak{}, peak{}
	}
}

func (t *traffic) addRefused(now Time, call *Call, m *mark, result Result) {
	t.lastRefusal, t.throttled = now, result.Outcome == Throttled
	if t.refusedSince == 0 && call.Start >= t.lastAccepted {
		t.refusedSince = call.Start
	}
	t.total.refused++
	t.refusalTime = blend(t.refusalTime, now.Sub(call.Start), t.total.refused)
	if t.run.isFarBefore(m.number) {
		t.endRun(now)
	}
	t.run.add(m.number, call)
	if result.TimedOut {
		t.run.addTimeout(call, now.Sub(call.Start), t.latency)
	}
	t.addNotAccepted(call)
	t.peak.addRefused(now, call, m.inFlight)
	t.openPeak.addRefused(now, call, m.open)
}

func (t *traffic) compareWithKey(elsewhere, keyLuck float64) {
	t.elsewhere, t.keyLuck = elsewhere, keyLuck
}

func (t *traffic) addNotAccepted(call *Call) { t.meter.remove(call.Start) }

func (t *traffic) addExcess(now Time, call *Call) {
	t.excess.addRefused(now, call, t.starts, t.total.refused)
}

// addCut is addExcess under a learner. The cuts in a run are no sign that the limits are sliding.
func (t *traffic) addCut(now Time, call *Call) {
	t.addExcess(now, call)
	if t.run.length() > 0 && isBeyondChance(t.run.refused, t.run.density(), t.background.share) {
		t.excess.reset()
	}
}

func (t *traffic) endRun(now Time) (ended run) {
	if t.isLongRun() {
		t.longRuns, t.lastLongRun = t.recentLongRuns(now)+1, now
	}
	if !t.run.isLong(toleratedShare) {
		t.chance.add(tally{refused: t.run.refused})
	}
	ended, t.run = t.run, run{}
	return ended
}

func (t *traffic) recentLongRuns(now Time) int {
	if now >= t.lastLongRun.Add(memory) {
		return 0
	}
	return t.longRuns
}

// luck is the share of calls that may be refused by chance alone.
func (t *traffic) luck() float64 {
	return max(t.chance.share(), t.background.share, t.elsewhere, t.keyLuck)
}

func (t *traffic) isLongRun() bool { return t.run.isLong(t.luck()) }

// showsQueue reports whether answers have slowed down to within reach of a timeout.
func (t *traffic) showsQueue(timeout time.Duration) bool {
	return t.latency > timeout/2 && t.latency > 2*t.leastLatency
}

// acceptedRate is in calls a second.
func (t *traffic) acceptedRate(now Time) float64 { return t.meter.perSecond(now, t.latency) }

// sinceExcess is the rate of accepted calls since the excess began, and the share that was refused. It begins with a
// refusal, so it leaves out any burst that the service allowed before.
func (t *traffic) sinceExcess(now Time) (rate, share float64) {
	starts, refused := float64(max(t.starts-t.excess.starts, 1)), float64(t.total.refused-t.excess.refusals)
	return max(starts-refused, 1) / max(now.Sub(t.excess.from), time.Microsecond).Seconds(), min(refused/starts, 1)
}
