package control

import (
	"math"
	"time"
)

// A round is some calls that start one after another under one limit. It waits for nearly all of them to end, as the
// first to end are the quick ones.
type round struct {
	from      Time
	size      int // the least that it takes
	calls     int
	full      int // of those, the ones that filled the limit
	late      int
	answered  int
	isClosed  bool
	lastStart Time

	levels    moments // of their logarithms
	times     moments // in seconds; by Little's law, it is their mean that says how much gets done
	openSince float64 // the sum of the starts of those that have not ended, in seconds from the first
}

// A roundMark is what a round knew of a call when it started. Its level is 0 if the call is in none.
type roundMark struct {
	round Time
	level int
}

const leastRound, mostRound = 24, 1000 // calls

// add takes calls until there are enough, and they have been starting for as long as one takes.
func (r *round) add(now Time, level int, isFull bool, latency time.Duration) roundMark {
	if r.from == 0 {
		r.from = now
	}
	r.isClosed = r.isClosed || (r.calls >= max(r.size, leastRound) || r.isAllLate() && r.late >= level) && now.Sub(r.from) >= max(latency, r.latency()) && r.times.count > 0
	if r.isClosed {
		return roundMark{}
	}
	r.calls++
	r.lastStart = now
	r.openSince += now.Sub(r.from).Seconds()
	if isFull {
		r.full++
	}
	return roundMark{r.from, level}
}

func (r *round) addTime(call *Call, took time.Duration, isLate bool) {
	r.openSince -= call.Start.Sub(r.from).Seconds()
	r.levels.add(math.Log(float64(call.timed.level)))
	r.times.add(max(took, time.Microsecond).Seconds())
	if isLate {
		r.late++
	}
}

func (r *round) addAnswer(call *Call, took time.Duration) {
	r.addTime(call, took, false)
	r.answered++
}

func (r *round) drop(call *Call) {
	r.openSince -= call.Start.Sub(r.from).Seconds()
	r.calls--
}

// isComplete does not wait for ever for calls that stay open.
func (r *round) isComplete(now Time) bool {
	const patience = 20 // times the usual latency
	return r.isClosed && (20*r.times.count >= 19*r.calls || now.Sub(r.lastStart) > max(patience*r.latency(), time.Second))
}

// cutOff counts the calls that have not ended as if they had.
func (r *round) cutOff(now Time) {
	open := r.calls - r.times.count
	for range open {
		r.times.add(now.Sub(r.from).Seconds() - r.openSince/float64(open))
	}
}

func (r *round) has(call *Call) bool    { return call.timed.level > 0 && call.timed.round == r.from }
func (r *round) isAllLate() bool        { return r.late > 0 && r.late == r.levels.count }
func (r *round) isFull() bool           { return 4*r.full >= r.calls }
func (r *round) isMostlyLate() bool     { return 2*r.late > r.times.count }
func (r *round) isMostlyAnswered() bool { return 2*r.answered > r.times.count }

func (r *round) level() float64         { return math.Exp(r.levels.mean) }
func (r *round) latency() time.Duration { return scale(time.Second, r.times.mean) }

// slowerThan is the logarithm of the ratio of their latencies, with its standard error for times of a given dispersion.
func (r *round) slowerThan(other *round, dispersion float64) (slower, noise float64) {
	return math.Log(r.times.mean / other.times.mean), math.Sqrt(dispersion/float64(r.times.count) + dispersion/float64(other.times.count))
}

// losesMoreThan reports whether r was busier and slower, and had more late calls than chance explains. Their times are cut
// short, so latency alone would understate the queue.
func (r *round) losesMoreThan(other *round) bool {
	if r.level() <= leastChange*other.level() || r.times.mean <= leastChange*other.times.mean {
		return false
	}
	n, m := float64(r.times.count), float64(other.times.count)
	share := float64(r.late+other.late) / (n + m)
	standardError := math.Sqrt(share * (1 - share) * (1/n + 1/m)) // of the difference between two shares
	return float64(r.late)/n-float64(other.late)/m > 2*standardError
}

// roundSize is how many calls it takes to tell whether latency has moved by a step.
func roundSize(step, dispersion float64) int {
	const errorsInAStep = 6
	return int(min(dispersion*math.Pow(errorsInAStep/math.Log(step), 2), mostRound))
}

// moments are the mean and variance of some values, by Welford's method.
type moments struct {
	count         int
	mean, squares float64
}

func (m *moments) add(value float64) {
	m.count++
	change := value - m.mean
	m.mean += change / float64(m.count)
	m.squares += change * (value - m.mean)
}

// dispersion is the variance over the square of the mean.
func (m *moments) dispersion() float64 {
	return m.squares / float64(max(m.count-1, 1)) / (m.mean * m.mean)
}
