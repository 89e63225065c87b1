package control

import (
	"math"
	"slices"
	"time"
)

// A reading is a learner's running counts at one start. Calls are refused in about the order that they started,
// so two readings tell how many calls were accepted between them without waiting for those to end.
type reading struct {
	at               Time
	starts, refusals int64
}

func (r reading) since(earlier reading) (accepted, seconds float64) {
	accepted = float64(r.starts - earlier.starts - (r.refusals - earlier.refusals))
	return accepted, max(r.at.Sub(earlier.at), time.Microsecond).Seconds()
}

func (r reading) refusedShare(since reading) float64 {
	return float64(r.refusals-since.refusals) / float64(max(r.starts-since.starts, 1))
}

// A tally estimates a service's rate from what it accepted.
//
// At each wave the service's allowance was used up, so the average between two waves is its rate, unless some
// allowance lapsed unused. For that case the tally also looks at the climb before the wave: whatever was accepted
// there beyond one burst must have been earned at the service's rate.
type tally struct {
	waves        []reading // the last few
	climb        []reading // since the last wave or outage, one for each rise of the pace by a tenth
	climbed      float64   // the pace at the last of those
	burst        float64   // how many calls the service takes at once after a rest
	longestPause time.Duration
	leap         struct{ accepted, seconds float64 } // the part of a climb that the last estimate rested on
}

func keepLast(readings []reading, n int, next reading) []reading {
	return append(readings[max(len(readings)-n+1, 0):], next)
}

func (t *tally) noteWave(r reading, pause time.Duration) {
	t.waves, t.climb, t.longestPause = keepLast(t.waves, 8, r), nil, max(t.longestPause, pause)
}

func (t *tally) notePace(r reading, pace float64) {
	if t.climb == nil || pace > 1.1*t.climbed {
		t.climb, t.climbed = keepLast(t.climb, 16, r), pace
	}
}

// withFirstBurst is the rate if the calls that got in before the first wave are counted. Without them a spent quota
// would read as 0. With them a bucket reads high, which the next wave soon corrects.
func (t *tally) withFirstBurst(now reading, burstTook time.Duration) float64 {
	accepted, seconds := now.since(t.waves[0])
	return (accepted + t.burst) / (seconds + burstTook.Seconds())
}

func (t *tally) lastWave() reading { return t.waves[len(t.waves)-1] }

func (t *tally) noneAccepted(now reading) bool {
	accepted, _ := now.since(t.lastWave())
	return accepted <= 0
}

// estimate is the rate as of a wave at the given pace, averaged over at least minSpan. Unless the pace was a probe,
// it was the last estimate, which has proved too high.
func (t *tally) estimate(now reading, pace float64, probing bool, minSpan, pause time.Duration) (rate float64, precise bool) {
	const fairSample, leastLeap = 16, 6
	var accepted, seconds float64
	for _, wave := range slices.Backward(t.waves) {
		if accepted, seconds = now.since(wave); seconds >= minSpan.Seconds() && accepted >= fairSample {
			break
		}
	}
	average := max(accepted, 1) / seconds
	if !probing { // a larger burst than was known may have passed for a high rate
		t.burst = max(t.burst, t.leap.accepted-average*t.leap.seconds)
	}
	rate, t.leap.accepted = average, 0
	for _, from := range t.climb {
		if accepted, seconds := now.since(from); accepted-t.burst >= leastLeap && (accepted-t.burst)/seconds > rate {
			rate, t.leap.accepted, t.leap.seconds = (accepted-t.burst)/seconds, accepted, seconds
		}
	}
	if !probing && rate > 0.95*pace { // that explains nothing, so close in on the average
		rate = math.Sqrt(average * pace)
	}
	if probing && pause > 0 { // a pause is long enough to earn another burst
		latest, _ := now.since(t.lastWave())
		rate = max(rate, min(t.burst, latest)/max(t.longestPause, pause).Seconds())
	}
	return rate, accepted-t.burst >= fairSample/2
}
