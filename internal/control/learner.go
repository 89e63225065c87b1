package control

import (
	"math"
	"time"
)

// A learner finds the limit that a service sets, by plain feedback. docs/learning.md describes the model.
//
// It keeps two limits, both in force: a window of calls in flight, and a pace. A refusal cuts the one that explains
// it, and a success raises the one that held that call back.
type learner struct {
	seen *traffic // its scope's

	limits
	beforeRun    limits  // as they were before the latest refusals
	countsBodies bool    // the window counts a call until its response has been read
	since        Time    // when it began; calls that started before then met no limit
	signal       Outcome // the kind of refusal that it learns from
	wasOverrun   bool    // it began with more refusals than chance could ever explain
	slowStart    bool    // nothing has been refused since it began, so the window doubles every round trip

	accepted int
	recent   chance // of a refusal under its limits
	trial    *trial
	stretch  stretch
	excuses  float64 // how many refusals would now be put down to the background
	paceCuts float64 // the share of recent cuts that were to the pace
	bestRate float64 // of accepted calls, fading with each cut

	nextStart, nextAbovePeak Time
	calmUntil                Time          // nothing grows before this
	lastRun                  time.Duration // for how long everything was last refused
	lastMove                 Time          // when a call last started or ended
	lastHeld                 Time          // when a limit last mattered
}

const (
	windowCut      = 0.5  // slots
	paceCut        = 0.12 // of the pace
	paceFloor      = 0.9  // of the rate of accepted calls
	paceCeiling    = 1.25 // likewise, after a cut
	probeShare     = 0.02 // a success undoes this much of a cut, so about this share of calls is refused
	streakToDouble = 20   // successes in a row that double that step
	paceHeadStart  = 6    // starts a second that are added to the pace to size its step, or a slow one would crawl

	longestGap  = 3 * time.Second // between tries
	slowestPace = float64(time.Second) / float64(longestGap)
	calmPerWait = 15 // after a named wait, nothing grows for this many times as long
	longestCalm = time.Minute
	slotRest    = 0.03                 // of a call, before a freed slot is used, so that other clients can get in
	timerSlack  = 2 * time.Millisecond // how far a pace may catch up after a late timer
	memory      = 2 * time.Minute      // how long a limit is kept once it has stopped mattering
)

var noPace = math.Inf(1)

type limits struct{ window, pace limit } // in slots, and in starts a second

// A limit grows by a step that doubles for as long as it is not cut.
type limit struct {
	value     float64
	doublings int
	streak    int // successes of calls that started after the last change of step
	changed   Time
}

func (l *limit) reset(now Time, value float64) { *l = limit{value: value, changed: now} }
func (l *limit) add(step float64)              { l.value += step }

// countSuccess returns the share of a cut that it undoes.
func (l *limit) countSuccess(now Time, call *Call) float64 {
	if call.Start >= l.changed {
		l.streak++
	}
	if l.streak >= streakToDouble {
		l.doublings, l.streak, l.changed = l.doublings+1, 0, now
	}
	return math.Ldexp(probeShare, l.doublings)
}

// wasCutAfter reports whether the last cut has already answered the refusal of call.
func (l *limit) wasCutAfter(call *Call) bool { return l.doublings == 0 && call.Start < l.changed }

func newLearner(now Time, seen *traffic, signal Outcome, inFlight int, wasOverrun bool) *learner {
	l := &learner{seen: seen, since: now, signal: signal, wasOverrun: wasOverrun, slowStart: true, lastMove: now, lastHeld: now}
	l.window.reset(0, float64(max(inFlight, 1)))
	l.pace.reset(0, noPace)
	l.beforeRun = l.limits
	return l
}

func (l *learner) expiry() Time { return l.lastHeld.Add(memory) }

// isProven reports whether the limits can be seen to work: hardly anything is being refused under them.
func (l *learner) isProven() bool {
	enough := trialCalls
	if !l.wasOverrun { // then it may all be chance, which takes longer to rule out
		enough *= 4
	}
	return l.accepted >= enough && l.recent.share() < toleratedShare/2
}

// explains reports whether a refusal is likely to be from the limit, so that the wait that it names is for every call.
// It is not if the call met no limit, or one that is far below what has been accepted.
func (l *learner) explains(m *mark) bool {
	return (l.wasOverrun || l.isProven()) && (m.paced || m.filledWindow) && l.pace.value >= l.bestRate/2
}

// counted picks the level that the window counts, and the peak to set beside it.
func (l *learner) counted(levels levels) (int, *peak) {
	if l.countsBodies {
		return levels.open, &l.seen.openPeak
	}
	return levels.inFlight, &l.seen.peak
}

// admit always gives a finite time. The calls in a full window may be waiting for this one, so it lets one more through
// when nothing has moved for a while.
func (l *learner) admit(call *Call, load Load, lane Lane) Verdict {
	at := l.nextStart
	level, peak := l.counted(load.with(call))
	switch {
	case call.Slots == 0 || level == call.Slots: // it takes no slot, or would be alone
	case float64(level) > l.window.value:
		at = max(at, l.lastMove.Add(max(time.Second, 8*l.seen.latency)))
	case peak.isBelow(level):
		at = max(at, l.nextAbovePeak)
	}
	if !l.isProven() {
		return Verdict{At: at}.sparing(call, l.seen.latency, lane)
	}
	return Verdict{At: at, Lane: lane}
}

func (l *learner) started(now Time, call *Call, m *mark) {
	wasPaceCut := l.pace.changed > l.stretch.from && l.pace.doublings == 0 && l.trial == nil
	if rate := l.stretch.started(now, l.seen); rate > 0 && wasPaceCut {
		l.pace.reset(now, max(rate, paceFloor*l.seen.acceptedRate(now), l.pace.value/4, slowestPace))
	}
	gap := interval(l.pace.value)
	level, peak := l.counted(m.levels)
	m.filledWindow = float64(level+1) > l.window.value
	m.paced = l.pace.value != noPace && now <= l.nextStart.Add(gap/2+timerSlack)
	if m.filledWindow || m.paced {
		l.lastHeld = now
	}
	l.lastMove = now
	l.nextStart = max(l.nextStart, now-Time(timerSlack)).Add(gap)
	if call.standing != doubted {
		l.nextStart = max(l.nextStart, now.Add(l.seen.run.gap(longestGap)))
	}
	if peak.isBelow(level) { // new slots are spread out, as a burst might be refused for its own sake
		l.nextAbovePeak = now.Add(scale(l.seen.latency/2, 1/l.window.value))
	}
	if l.trial != nil {
		l.trial.started(now, m)
	}
}

// undoStart gives back the gap that one start took of the pace.
func (l *learner) undoStart() { l.nextStart = l.nextStart.Add(-interval(l.pace.value)) }

// undoRun is for the end of an outage.
func (l *learner) undoRun(now Time) {
	l.limits, l.trial, l.stretch = l.beforeRun, nil, stretch{}
	l.nextStart, l.calmUntil, l.lastRun, l.lastMove = now, 0, 0, now
}

func (l *learner) paused() { l.stretch.end() }

func (l *learner) released(now Time) { l.lastMove = now }

// succeeded is told of the run that the call has ended. It reports false if the limits have proved to be of no use.
func (l *learner) succeeded(now Time, call *Call, m *mark, ended *run) (isOfUse bool) {
	l.lastMove = now
	if m.filledWindow {
		l.nextStart = max(l.nextStart, now.Add(scale(l.seen.latency, slotRest/l.window.value)))
	}
	if ended.length() > 0 {
		l.lastRun = ended.length()
		l.nextStart = min(l.nextStart, now.Add(interval(l.pace.value)))
	}
	if call.Start <= l.since {
		return true
	}
	l.accepted++
	l.recent.add(tally{accepted: 1})
	excused := l.seen.background.excused()
	l.excuses = min(l.excuses+excused/(1-excused), clearExcess)
	switch {
	case l.trial != nil:
		return !l.trial.isOver(now, l.seen.refusalTime) || l.endTrial(now)
	case l.seen.excess.isClear(now, slidingShare, clearExcess, l.seen.latency):
		l.beginTrial(now)
	case now >= l.calmUntil:
		l.grow(now, call, m)
	}
	return true
}

// grow at most doubles a limit in a round trip, and the pace no sooner than a quota would show.
func (l *learner) grow(now Time, call *Call, m *mark) {
	switch level, _ := l.counted(m.levels); {
	case l.slowStart && 2*float64(level+1) > l.window.value:
		l.window.add(1)
	case m.filledWindow:
		l.window.add(min(l.window.countSuccess(now, call)*windowCut, 1))
	}
	if pace := l.pace.value; m.paced {
		// A client that has been squeezed far below its best pushes harder, which evens out shares among clients.
		squeezed := max(l.bestRate/pace, 1)
		step := l.pace.countSuccess(now, call) * paceCut * (pace + paceHeadStart) * squeezed
		l.pace.add(min(step, 1/max(l.seen.latency, l.lastRun).Seconds(), pace/2))
	}
}

// refused is told how many other calls are in flight.
func (l *learner) refused(now Time, call *Call, m *mark, inFlight int, result Result) {
	if result.Outcome == Throttled && l.signal != Throttled { // a service that says so is taken at its word
		l.signal = Throttled
		l.seen.background.forget()
	}
	if result.Outcome != l.signal && !l.seen.isLongRun() {
		return
	}
	l.lastMove, l.lastHeld = now, now
	if call.Start <= l.since && l.seen.total.accepted < fairSample {
		// It was sent before there was a limit. All it shows is that there is room for no more than those still out.
		l.window.reset(now, max(min(l.window.value, float64(inFlight)), 1))
		return
	}
	if call.Start > l.since && !l.seen.isLongRun() {
		l.recent.add(tally{refused: 1})
	}
	if result.TimedOut {
		l.timedOut(now, call, m)
		return
	}
	if l.trial != nil && l.trial.countRefusal(m, l.seen.starts) {
		return
	}
	l.trial = nil
	if l.excuses >= 1 {
		l.excuses--
		return
	}
	if l.seen.run.refused <= 1 {
		l.beforeRun = limits{l.window, l.pace}
	}
	l.seen.addCut(now, call)
	l.slowStart = false
	if l.explains(m) {
		l.calmUntil = now.Add(min(calmPerWait*result.Wait, longestCalm))
	}
	l.cut(now, call, m)
}

// timedOut halves the window, since timeouts show a queue that is full and not one call too many. A full queue makes most
// calls time out. Some are just slow.
func (l *learner) timedOut(now Time, call *Call, m *mark) {
	if l.window.wasCutAfter(call) {
		return
	}
	if l.seen.run.refused <= 1 {
		l.beforeRun = limits{l.window, l.pace}
	}
	level, _ := l.counted(m.levels)
	if run := &l.seen.run; run.isDense() && run.refused >= min(level, clearExcess) {
		l.slowStart = false
		l.window.reset(now, max(min(l.window.value, float64(level))/2, 1))
	}
}

func (l *learner) cut(now Time, call *Call, m *mark) {
	if !l.countsBodies && !l.seen.peak.isBelow(m.inFlight) && l.seen.openPeak.isClear(l.seen.luck()) {
		l.countsBodies = true
		l.window.reset(now, float64(m.open))
		l.pace.reset(now, noPace)
	}
	level, peak := l.counted(m.levels)
	switch window := l.window.value; {
	case peak.isBelow(level) || peak.level() == 0 && level > 1:
		l.window.reset(now, max(min(window, float64(level))-windowCut, min(window, float64(peak.level())), 1))
		l.paceCuts -= l.paceCuts / 4
	case l.seen.total.accepted > 0 && !l.pace.wasCutAfter(call):
		l.cutPace(now)
		l.paceCuts += (1 - l.paceCuts) / 4
	}
}

// cutPace brings the pace towards the rate of accepted calls, but by no more than half, as that rate may be old.
func (l *learner) cutPace(now Time) {
	const fade = 0.98
	pace, rate := l.pace.value, l.seen.acceptedRate(now)/(1-l.seen.background.share)
	if pace == noPace {
		pace = max(l.window.value/max(l.seen.latency, time.Millisecond).Seconds(), rate)
	}
	l.bestRate *= fade
	if l.seen.meter.since() > l.since { // before that, it counts the burst that the service allowed at first
		l.bestRate = max(l.bestRate, min(rate, pace))
	}
	cut := min(max(paceCeiling*rate, pace/2), (1-paceCut)*pace)
	l.pace.reset(now, max(cut, min(paceFloor*rate, pace), slowestPace))
}

// beginTrial does nothing but start the count again, if too much is being refused for chance.
func (l *learner) beginTrial(now Time) {
	rate, share := l.seen.sinceExcess(now)
	l.seen.excess.reset()
	if share > mostBackground {
		return
	}
	if _, peak := l.counted(levels{}); peak.level() > 0 {
		l.window.reset(now, float64(peak.level()))
	}
	l.trial = &trial{startsBefore: l.seen.starts, rateBefore: rate, shareBefore: share}
	l.slowStart = false
	l.pace.reset(now, min(l.pace.value, max(trialSpeed*rate, slowestPace)))
}

func (l *learner) endTrial(now Time) (isOfUse bool) {
	trial, background := l.trial, &l.seen.background
	l.trial = nil
	if trial.stoppedRefusals() {
		background.forget()
	} else {
		background.add(now, trial.tally(), l.seen.latency)
	}
	l.pace.reset(now, max(trial.rateBefore/(1-background.share), slowestPace))
	return trial.stoppedRefusals() || l.wasOverrun && trial.halvedRefusals()
}

// learned gives only the limit that the refusals have been about, as the other says nothing of the service.
func (l *learner) learned() Learned {
	if l.pace.value != noPace && l.paceCuts >= 0.5 {
		return Learned{Rate: l.pace.value}
	}
	return Learned{Limit: int(l.window.value)}
}
