package control

import "time"

// refused sorts a refusal: noise, part of the last wave, an outage, or a step towards a new wave.
func (l *learner) refused(now Time, st stamp, r refusal) {
	if st.by != l {
		st = stamp{at: now}
	}
	// A call that has had its pause, and alone is refused again while others get through, is no news.
	refusedAgain := now >= l.pauseEnd && (r.attempt > 2 || r.attempt == 2 && st.at <= l.pauseEnd.Add(timerSlack))
	l.pauseEnd = max(l.pauseEnd, now.Add(r.wait))
	if r.wait > 0 && refusedAgain && l.waves > 0 && !l.noise.strained() && l.lastSuccess > l.tally.lastWave().at {
		return
	}
	if above := float64(st.level) - l.tally.burst; r.wait > 0 && l.waves == 1 && above > 0 && above <= 1+l.tally.burst/10 {
		st.record, st.nearRecord = true, true // the same ceiling as in the first wave
	}
	l.evidence.refused(st)
	explained := r.wait > 0 || l.outage.dark || st.nearRecord && st.level > 2
	if l.noise.blamesTheCall(r.attempt, explained) {
		return
	}
	l.lastEvent, l.lastRefusal, l.lastNeeded = now, now, now
	if st.by == l {
		l.refusals++
		guessed := l.refusalLatency == 0
		if l.refusalLatency = blend(l.refusalLatency, now.Sub(st.at)); guessed && l.searching() && l.pause == 0 {
			l.rate, l.nextStart = max(l.rate, 1/l.verdictTime().Seconds()), now
		}
	}
	here := reading{st.at, st.index, l.refusals}
	if st.extra {
		l.stall = min(2*l.stall, memory)
	}
	switch {
	case l.outage.hopeless:
	case l.waves > 0 && st.index <= l.waveEnd:
		l.addToWave(r)
	case st.extra && r.wait == 0:
	case l.rate > 0 && l.tally.noneAccepted(here) && (l.outage.dark || r.attempt == 1 || !l.noise.calm() || l.noise.strained()):
		l.goDark(now, r)
	default:
		l.evidence.count(st, r.slots, l.noise.calm())
		if count := l.noise.refused(); l.noise.overloaded() || r.wait > 0 {
			l.beginWave(now, here, r, count)
		}
	}
}

// addToWave handles a call that was already in flight when the wave began. It only shows that there was less
// room than it seemed.
func (l *learner) addToWave(r refusal) {
	if l.window > 0 {
		l.setWindow(max(l.window-r.slots, l.floor))
	} else {
		l.evidence.peak -= r.slots
	}
	if l.waves == 1 {
		l.tally.burst = max(l.tally.burst-float64(r.slots), 0)
	} else {
		l.prober.debt += refusalPrice
	}
}

func (l *learner) goDark(now Time, r refusal) {
	if l.outage.scouting {
		l.prober.debt += refusalPrice
	}
	l.outage.refused(now, l.tally.lastWave().at, r.everServed)
	l.evidence.score = min(l.evidence.score, 0)
	l.tally.climb = nil
}

func (l *learner) beginWave(now Time, here reading, r refusal, refusals float64) {
	l.noise.reset()
	probing := max(l.rate, float64(l.window)) > l.settled
	idle := l.waves > 0 && l.idle > here.at.Sub(l.tally.lastWave().at)/2
	if l.waves > 0 {
		l.prober.charge(now, refusals, r.wait, probing)
		accepted, _ := here.since(l.tally.lastWave())
		l.evidence.weigh(l.window, accepted, r)
	}
	switch l.exploring = false; {
	case l.waves > 0 && l.evidence.score > 0:
		var window int
		window, l.floor = l.evidence.window(r)
		l.setWindow(window)
	case l.waves == 0 || idle && (l.rate == 0 || l.searching()):
		l.beginAfresh(r)
	case !l.settleRate(now, here, r, probing, idle):
		return
	}
	if l.idle = 0; idle {
		l.tally.waves = nil // no average may reach back across it
	}
	l.waves++
	l.waveEnd, l.pause = l.starts, r.wait
	l.tally.noteWave(here, r.wait)
	l.outage.newWave(r.wait)
	l.prober.restart(now, now.Sub(l.born), probing && l.rate > 0)
}

// beginAfresh knows only how many calls were let in at once. A quiet spell says nothing about a rate.
func (l *learner) beginAfresh(r refusal) {
	l.waves, l.floor, l.prober = 0, 0, prober{debt: -mostCredit}
	l.tally, l.evidence = tally{burst: float64(r.others)}, slotEvidence{}
	l.setWindow(r.others)
	if r.wait == 0 {
		l.exploring, l.evidence.score = !r.everServed, 1
	}
}

// settleRate reports false if there is nothing to estimate from, because an outage has begun.
func (l *learner) settleRate(now Time, here reading, r refusal, probing, idle bool) bool {
	latency := max(l.latency, l.refusalLatency, time.Microsecond)
	if l.window > 0 {
		if l.search(float64(l.window) / latency.Seconds()); l.tally.noneAccepted(here) {
			l.goDark(now, r)
			return false
		}
	}
	rate, precise := l.tally.estimate(here, l.rate, probing, 4*l.refusalLatency, r.wait)
	if l.waves == 1 && l.pause == 0 {
		rate = max(rate, l.tally.withFirstBurst(here, latency))
	}
	if wave := l.tally.lastWave(); idle || l.outage.nextTry <= wave.at && l.pause == 0 {
		// An average is also low when callers were idle, which says nothing about the service.
		rate = max(rate, l.settled*(1-here.refusedShare(wave)))
	}
	if rate *= margin; probing {
		rate = max(rate, 0.97*l.settled) // only the probe has failed
	}
	if !precise {
		l.prober.notBefore = now.Add(3 * r.wait)
	}
	l.rate = l.noise.vet(min(rate, l.rate*margin), l.settled, here.refusedShare(l.tally.waves[0]))
	l.settled, l.evidence.peak = l.rate, r.others
	l.nextStart = now.Add(scale(time.Second, 1/l.rate))
	return true
}
