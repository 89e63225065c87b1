package control

import (
	"math"
	"time"
)

// A learner finds the limit that a service sets for one key, from which calls it accepts and refuses. It holds
// calls to either a window of slots or a pace, whichever explains the refusals. Its parts answer one question each:
//
//   - noiseFilter: do these refusals mean overload? If so, they and the calls then in flight are one wave.
//   - slotEvidence: is it a limit on slots, or on rate?
//   - tally: what rate did the service accept?
//   - outage: is it refusing everything, and when is the next try?
//   - prober: when, and how fast, to try for more?
//
// Its times scale with the latencies that it measures. It reads no clock and starts no goroutine.
type learner struct {
	window    int     // slots; 0 unless it holds to a window
	target    float64 // what the prober would raise the window to
	floor     int     // the least that the rest of a wave may lower the window to
	rate      float64 // starts per second; 0 unless it holds to a pace
	settled   float64 // the window or rate as estimated, before any probing; 0 while searching for a first rate
	exploring bool    // no call has been answered yet, so one more is tried now and then to see if time frees room

	failing bool // the last call that was not refused failed

	noise    noiseFilter
	evidence slotEvidence
	tally    tally
	outage   outage
	prober   prober

	starts, refusals int64
	waves            int
	waveEnd          int64         // starts up to this one belong to the last wave
	pause            time.Duration // what the last wave was asked to wait

	latency, refusalLatency time.Duration // averages
	latencyIsGuess          bool
	stall                   time.Duration // the longest that a full window waits for something to move; it doubles if that was too soon
	idle                    time.Duration // since the last wave, with no call in flight or held back

	born, pauseEnd, lastStart, nextStart, lastRaise Time
	lastEvent, lastSuccess, lastRefusal, lastNeeded Time
}

const (
	// memory is how long a learned limit is kept once it has stopped holding calls back.
	memory = 2 * time.Minute
	// margin keeps a pace just under its estimate.
	margin = 0.98
	// timerSlack is how far a pace may catch up after a late timer.
	timerSlack = 2 * time.Millisecond
)

// A stamp is what a learner knew when a call started. Calls from before the first pushback have none.
type stamp struct {
	by         *learner
	at         Time
	index      int64
	level      int  // slots in use, the call's own included
	record     bool // no call had been accepted at that level
	nearRecord bool // a record, or a probe close to one
	extra      bool // it was let past a full window
}

// A refusal is what is known of a throttled attempt when it ends.
type refusal struct {
	wait       time.Duration
	attempt    int
	slots      int  // its own
	others     int  // the slots still in use
	everServed bool // some call has been accepted since the first pushback
}

func newLearner(now Time) *learner {
	return &learner{born: now, lastSuccess: now, lastNeeded: now, latencyIsGuess: true, stall: time.Second, prober: prober{debt: -mostCredit}}
}

func (l *learner) Expiry() Time {
	if l.born == 0 {
		return 0
	}
	return max(l.lastNeeded, l.pauseEnd).Add(memory)
}

// verdictTime is how long a call must go unrefused to be taken as accepted.
func (l *learner) verdictTime() time.Duration {
	if l.refusalLatency == 0 {
		return 200 * time.Millisecond // until one has been timed
	}
	return max(2*l.refusalLatency, timerSlack)
}

// opensAt is the earliest start for a call. It is always finite: slots may be held by responses that their caller
// will not close until this call is through, so a full window lets one more pass when nothing has moved for a while.
func (l *learner) opensAt(slots, running int) Time {
	switch {
	case l.outage.hopeless:
		return 0
	case l.rate > 0:
		return min(max(l.nextStart, l.outage.nextTry), l.Expiry())
	case l.window == 0 || running == 0 || slots == 0 || slots <= l.window-running:
		return 0
	}
	stall := max(l.stall, l.verdictTime())
	switch {
	case l.exploring && l.starts == l.waveEnd:
		stall = timerSlack // the first is there to time a refusal
	case l.pause == 0:
		stall = max(min(l.stall, 4*l.latency), l.verdictTime())
	}
	at := l.lastEvent.Add(max(stall, l.lastRefusal.Sub(l.lastSuccess)/2))
	if raises := math.Ceil(l.target - float64(l.window)); raises > 0 && running <= l.window {
		// Spread over half a latency, because in a bunch they would make a rate limit look like a window.
		at = min(at, l.lastRaise.Add(scale(l.latency, 0.5/raises)))
	}
	return at
}

// started is told how many slots the call took, and how many are now in use.
func (l *learner) started(now Time, slots, running int) stamp {
	l.starts++
	sinceLastStart, lastWasKept := now.Sub(l.lastStart), l.starts > l.waveEnd+1 && l.lastRefusal < l.lastStart
	if running <= slots {
		l.countIdle(now)
	}
	l.lastEvent, l.lastStart = now, now
	st := stamp{by: l, at: now, index: l.starts, level: running}
	st.record, st.nearRecord = l.evidence.rank(running, min(l.settled, float64(l.window)))
	binding := false
	if l.window > 0 {
		binding = running >= l.window
		st.extra = running > l.window && running > slots && slots > 0 && l.passedWindow(now, running, lastWasKept && running-slots > l.window)
	} else if l.rate > 0 {
		l.tally.notePace(reading{now, l.starts - 1, l.refusals}, l.rate)
		l.outage.started(now, l.verdictTime())
		interval := scale(time.Second, 1/l.rate)
		binding = now <= l.nextStart.Add(timerSlack).Add(interval)
		l.nextStart = max(l.nextStart, l.outage.nextTry, now-Time(timerSlack)).Add(interval)
	}
	if binding {
		l.lastNeeded = now
	}
	if due := l.prober.countStart(now); binding && !l.failing && (due || l.searching()) && !l.outage.dark && !l.exploring {
		l.probe(now, sinceLastStart)
	}
	return st
}

// countIdle is for a call that starts with no other in flight. After a refusal, callers may only be backing off.
func (l *learner) countIdle(now Time) {
	since := max(l.lastEvent, l.nextStart, l.outage.nextTry, l.pauseEnd)
	if l.lastRefusal >= l.lastSuccess {
		since = since.Add(2 * longestScoutGap)
	}
	l.idle += max(now.Sub(since), 0)
}

// passedWindow reports whether a call beyond the window is a one-off.
func (l *learner) passedWindow(now Time, running int, lastExtraWasKept bool) (extra bool) {
	switch {
	case l.target > float64(l.window):
		l.window, l.lastRaise = running, now
	case l.exploring && lastExtraWasKept: // though no call had ended, so time alone frees room
		l.evidence.score = -1
		l.search(1 / l.verdictTime().Seconds())
		l.nextStart = now.Add(l.verdictTime())
	default:
		return true
	}
	return false
}

func (l *learner) searching() bool { return l.rate > 0 && l.settled == 0 }

func (l *learner) search(from float64) {
	l.window, l.rate, l.settled, l.exploring = 0, from, 0, false
}

func (l *learner) setWindow(n int) {
	l.window, l.rate = max(n, 1), 0
	l.target, l.settled, l.evidence.peak = float64(l.window), float64(l.window), l.window
}

// probe raises the limit by one start's share of a round, the time that it takes to hear of going too far.
func (l *learner) probe(now Time, sinceLastStart time.Duration) {
	if l.window > 0 {
		if l.target <= float64(l.window) {
			l.lastRaise = now
		}
		l.target = min(l.target*l.prober.step(float64(max(shortestRound, l.window)), fastestGrowth), 2*float64(l.window))
		return
	}
	// Calls that await a verdict are all refused together, so they must stay few beside those that were accepted.
	if l.rate*l.refusalLatency.Seconds() >= max(shortestRound, (float64(l.starts-l.waveEnd)+l.tally.burst)/8) {
		return
	}
	startsIn := func(d time.Duration) float64 { return max(1, l.rate*max(d, l.verdictTime()).Seconds()) }
	if l.searching() {
		// Pauses come in whole seconds. A longer one says when a quota is reset, and nothing about bursts.
		round := max(l.verdictTime(), min(l.pause, time.Second)/2)
		l.rate *= 1 + fastestGrowth*min(1, sinceLastStart.Seconds()/round.Seconds(), 2/startsIn(round))
		return
	}
	// A quota shows only when it runs out, which takes longer than an outage lasts. But no round is a large part
	// of the learner's life, or an estimate that is far too low would never recover.
	round := min(max(shortestRound, startsIn(4*l.outage.usual)), startsIn(l.prober.latest.Sub(l.born)/14))
	l.rate *= l.prober.step(round, fastestGrowth/2)
}

// accepted reports whether the learner still applies. After a hopeless outage the service is as good as new.
func (l *learner) accepted(now Time, st stamp) (applies bool) {
	l.lastEvent, l.lastSuccess, l.exploring = now, now, false
	if took := now.Sub(st.at); st.by == l && took < l.refusalLatency { // an answer is a verdict too
		l.refusalLatency -= (l.refusalLatency - took) / 2
	}
	l.noise.accepted()
	switch {
	case st.by == l && l.latencyIsGuess:
		l.latency, l.latencyIsGuess = max(now.Sub(st.at), 1), false
	case st.by == l:
		l.latency = blend(l.latency, now.Sub(st.at))
	case l.latencyIsGuess:
		l.latency = now.Sub(l.born)
	}
	if l.waves == 1 && l.window > 0 && l.pause > 0 && l.latency > 0 {
		// The next refusal costs a pause too, so it must measure the limit well. That lies between one window per
		// pause and one per latency: climb smoothly from between the two.
		l.search(float64(l.window) / math.Sqrt(l.latency.Seconds()*min(l.pause, time.Second).Seconds()))
	}
	return !l.outage.hopeless
}

func blend(average, sample time.Duration) time.Duration {
	if average == 0 {
		return max(sample, 1)
	}
	return average + (sample-average)/8
}

func (l *learner) Admit(now Time, call *Call) Verdict {
	if now >= l.Expiry() {
		return Verdict{}
	}
	return Verdict{At: l.opensAt(call.Slots, call.InFlight)}
}

func (l *learner) Started(now Time, call *Call) {
	if now < l.Expiry() {
		call.stamp = l.started(now, call.Slots, call.InFlight+call.Slots)
	}
}

func (l *learner) Finished(now Time, call *Call, result Result, advice *Advice) {
	if result.Outcome != Throttled && result.Outcome != Ignored {
		l.failing = result.Outcome != Success
	}
	switch {
	case result.Outcome == Throttled && result.Wait <= result.MaxWait:
		if now >= l.Expiry() {
			*l = *newLearner(now)
		}
		l.refused(now, call.stamp, refusal{wait: result.Wait, attempt: max(call.Attempt, 1), slots: call.Slots, others: call.InFlight, everServed: l.lastSuccess > l.born})
		// At the front of the line it would be the next to test the service too, until its attempts ran out.
		advice.LosePlace = result.Wait == 0 && l.waves > 0 && (l.outage.dark || call.stamp.extra || call.Attempt > 2)
	case result.Outcome == Success && now < l.Expiry():
		if !l.accepted(now, call.stamp) {
			l.Reset()
		}
	}
}

func (l *learner) Reset() { *l = learner{} }
