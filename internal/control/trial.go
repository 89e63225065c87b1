package control

import "time"

// A trial asks whether slowing down stops the refusals. Some calls go at well below the rate that is being accepted.
type trial struct {
	rateBefore   float64 // of accepted calls
	shareBefore  float64 // of refusals
	startsBefore int
	lastStart    Time // of its last call, or 0 until then
	refused      int
}

const (
	trialSpeed = 0.7
	trialCalls = 60
	// slidingShare is a share of refusals at which cuts outweigh growth, so that the limits slide down.
	slidingShare = 2 * probeShare
	// mostBackground is the largest share of refusals that is put down to chance.
	mostBackground = 0.45
)

func (t *trial) started(now Time, m *mark) {
	if m.number == t.startsBefore+trialCalls {
		t.lastStart = now
	}
}

// countRefusal reports false if more has been refused than chance would explain, which shows that the trial is too fast.
func (t *trial) countRefusal(m *mark, starts int) (goesOn bool) {
	if t.startsBefore < m.number && m.number <= t.startsBefore+trialCalls {
		t.refused++
	}
	return float64(t.refused) < mostBackground*float64(min(starts-t.startsBefore, trialCalls))+clearExcess
}

// isOver allows time for the last call's refusal.
func (t *trial) isOver(now Time, refusalTime time.Duration) bool {
	return t.lastStart != 0 && now.Sub(t.lastStart) >= 2*refusalTime
}

func (t *trial) tally() tally          { return tally{t.refused, trialCalls - t.refused} }
func (t *trial) stoppedRefusals() bool { return t.refused <= 1 }
func (t *trial) halvedRefusals() bool  { return t.tally().share(0) < t.shareBefore/2 }

// A background is the refusals that slowing down has not stopped. In case that was a mistake, it is forgotten after
// a while, which is longer each time that it is found again.
type background struct {
	share float64

	trials    tally // of the recent ones
	findings  int
	callsLeft int
	until     Time
}

func (b *background) add(now Time, trial tally, latency time.Duration) {
	const calls, roundTrips, mostDoublings = 800, 30, 10
	b.trials = tally{b.trials.refused*3/4 + trial.refused, b.trials.accepted*3/4 + trial.accepted}
	b.share = min(b.trials.share(0), mostBackground)
	b.callsLeft, b.until = calls<<b.findings, now.Add(scale(latency, float64(int(roundTrips)<<b.findings)))
	b.findings = min(b.findings+1, mostDoublings)
}

// age is told of every start.
func (b *background) age(now Time) {
	b.callsLeft = max(b.callsLeft-1, 0)
	if b.callsLeft == 0 && now >= b.until {
		b.share = 0
	}
}

func (b *background) forget() { *b = background{} }

// excused is the share of refusals to ignore. It has a margin, as the background comes from a small sample.
func (b *background) excused() float64 {
	const margin = 1.4
	return min(margin*b.share, mostBackground)
}
