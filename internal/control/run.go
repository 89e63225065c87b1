package control

import "time"

// A run is refusals or failures that come together, with hardly an accepted call among them. It goes by the order in which the
// calls started, since refusals come back sooner than answers.
type run struct {
	first, last   int  // the numbers of its first and last refused attempts
	from, to      Time // and their starts
	refused       int
	newCalls      int // first attempts among them; one bad call can be refused many times
	spread        spread
	earlyTimeouts int  // of calls that started with its first
	followsQueue  bool // the answers before one of those had grown nearly as slow
	isSolid       bool // it has been long and dense, so a gap is only refusals that have yet to come back
}

const leastDensity = 0.75 // of refusals in a run

// add takes 0 as the number of a call that started before calls were counted.
func (r *run) add(number int, call *Call) {
	first, last := number, number
	if number == 0 { // all that is known is that it was one of those then in flight
		first = -call.Load.InFlight
	}
	if r.refused == 0 {
		*r = run{first: first, last: last, from: call.Start}
	}
	r.first, r.last = min(r.first, first), max(r.last, last)
	r.from, r.to = min(r.from, call.Start), max(r.to, call.Start)
	r.refused++
	if call.Attempt == 1 {
		r.newCalls++
	}
	r.spread.add(call)
	r.isSolid = r.isSolid || r.refused >= fairSample && r.density() >= leastDensity
}

func (r *run) addTimeout(call *Call, took, latency time.Duration) {
	const nearly = 0.8
	if call.Start.Sub(r.from) <= earlySpan(latency) {
		r.earlyTimeouts++
		r.followsQueue = r.followsQueue || latency >= scale(took, nearly)
	}
}

// earlySpan is how far apart calls may start and still be one burst.
func earlySpan(latency time.Duration) time.Duration { return max(latency, shortestSpell/4) }

func (r *run) isFarBefore(number int) bool {
	const leeway = 4 // for refusals that overtake each other
	return r.refused > 0 && !r.isSolid && number-r.last > leeway+r.refused
}

// isEndedBy reports whether an accepted call started after r's first refusal.
func (r *run) isEndedBy(number int) bool { return r.refused > 0 && (number >= r.first || number == 0) }

func (r *run) density() float64 {
	return float64(r.refused) / float64(max(r.last-r.first+1, r.refused))
}

func (r *run) isDense() bool { return r.isSolid || r.density() >= leastDensity }

// length is for how long everything has been refused.
func (r *run) length() time.Duration {
	if r.refused < 2 || !r.isDense() {
		return 0
	}
	return r.to.Sub(r.from)
}

// isLong reports whether r is too long to be chance, where that refuses a given share of calls.
func (r *run) isLong(chance float64) bool {
	return r.density() >= leastDensity && isBeyondChance(r.newCalls, r.density(), chance)
}

func (r *run) gap(longest time.Duration) time.Duration { return gapAfter(r.length(), longest) }

// gapAfter is the time to leave between tries. It grows with a spell of refusals, so that a long one costs few.
func gapAfter(spell, longest time.Duration) time.Duration { return min(spell/3, longest) }

// A spread is whether some refusals had more than one route, and more than one credential.
type spread struct {
	any                 bool
	route, credential   uint64 // the first's
	routes, credentials bool
}

func (s *spread) add(call *Call) {
	if !s.any {
		*s = spread{any: true, route: call.Route, credential: call.Credential}
	}
	s.routes = s.routes || call.Route != s.route
	s.credentials = s.credentials || call.Credential != s.credential
}
