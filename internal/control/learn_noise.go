package control

// A noiseFilter tells overload from refusals that slowing down would not cure: a few at random, or one call that
// is refused every time.
type noiseFilter struct {
	score         float64 // recent refusals, less what accepted calls have made up for; below 0, credit
	strain        float64 // the share of recent first attempts that were refused
	hopelessCalls float64 // how many were seen lately; with several about, no retry is evidence
	ambient       float64 // a share of refusals that has proved not to depend on the pace; it fades
	high          float64 // the pace before a run of small cuts
}

const (
	overloadScore = 2.5  // three refusals close together
	tolerance     = 0.04 // fewer refusals than this never add up
)

func (f *noiseFilter) calm() bool       { return f.score < 0.5 }
func (f *noiseFilter) strained() bool   { return f.strain > 0.35 }
func (f *noiseFilter) overloaded() bool { return f.score > overloadScore+20*f.ambient }
func (f *noiseFilter) reset()           { f.score = 0 }

func (f *noiseFilter) accepted() {
	f.hopelessCalls -= f.hopelessCalls / 100
	f.score = max(f.score-tolerance-2*f.ambient, min(f.score, 0))
	f.strain -= f.strain / 16
	f.ambient -= f.ambient / 500
}

// refused returns about how many refusals have come close together.
func (f *noiseFilter) refused() float64 {
	f.score++
	return max(f.score, 1)
}

// blamesTheCall reports whether a refusal says nothing about the service, because the call keeps being refused
// while new calls get through. Its earlier refusals are then taken back. One that is otherwise explained stands.
func (f *noiseFilter) blamesTheCall(attempt int, explained bool) bool {
	const suspect, mostCredit = 4, 30
	if attempt == 1 {
		f.strain += (1 - f.strain) / 16
		return false
	}
	if explained || f.strained() || attempt < suspect && f.hopelessCalls < 1.5 {
		return false
	}
	if attempt == suspect {
		f.score = max(f.score-suspect, -mostCredit)
	}
	if attempt == suspect+1 {
		f.hopelessCalls++
	}
	return true
}

// vet returns the pace to use in place of a new estimate. A real limit is reached in a cut or two. If small cuts
// have gone on to a third of the pace and calls are still being refused, the pace is not the reason.
func (f *noiseFilter) vet(estimate, previous, refusedShare float64) float64 {
	switch {
	case estimate > f.high || estimate < 0.6*previous || previous == 0 || refusedShare > 0.25:
		f.high = estimate
	case estimate < f.high/3 && refusedShare < 0.17:
		f.ambient = refusedShare
		return f.high
	}
	return estimate
}
