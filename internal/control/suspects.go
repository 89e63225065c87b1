package control

// suspects counts the calls that were refused, passed over by a later one, and refused again.
//
// Some inputs are always refused. A job's workers collect those, until nearly every attempt is refused and it looks like a
// limit. But under a limit, or bad luck, some retries get through. Each one that does takes the count below zero.
type suspects int

const (
	suspectsToBeSure = 8
	// suspectsCleared is how many one accepted retry makes up for, and mostCleared is how many they all can.
	suspectsCleared = 4
	mostCleared     = 16
	// testedAttempt is the first that can be known to have been passed over.
	testedAttempt = 3
	// vainAttempts is half of what a call gets under a limit. Each one after that counts its call again.
	vainAttempts = 24
)

// areMany reports whether refusals are the inputs' own fault.
func (s suspects) areMany() bool { return s >= suspectsToBeSure }

// add is told of a retry's outcome.
func (s *suspects) add(call *Call, result Result, lastAccepted Time, advice *Advice) {
	switch {
	case result.Outcome == Success:
		*s = max(min(*s, 0)-suspectsCleared, -mostCleared)
	case !result.Outcome.isRefusal() || result.TimedOut:
	case call.Attempt >= vainAttempts && call.History.passedOver,
		!call.History.isSuspect && lastAccepted > call.History.lastStart:
		*s, advice.History.isSuspect = min(*s+1, suspectsToBeSure), true
	}
}
