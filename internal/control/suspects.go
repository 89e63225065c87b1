package control

import "slices"

// Some inputs are always refused. A job's workers collect those, until most attempts are refused and it looks like a limit.
// This file keeps such retries from teaching one. docs/learning.md has the rules.

// A standing is how far an attempt's refusal is believed.
type standing uint8

const (
	trusted    standing = iota
	doubted             // it teaches nothing, but has its attempts in case there is a real limit too
	writtenOff          // it is a plain retry
)

// suspects is what a route's retries have shown.
type suspects struct {
	overtaken    int // calls that have been overtaken since a retry was last accepted
	lateRefusals int // refusals of late attempts, each with another call answered since the attempt before
}

const (
	overtakenToWriteOff = 8
	refusalsToDoubt     = 12
	// lateAttempt is the first that few good calls need.
	lateAttempt = 4
	// testedAttempt is the first that can be known to have been overtaken.
	testedAttempt = 3
	// vainAttempts is half of what a call gets under a limit. Each one after that counts its call again.
	vainAttempts = 24
	// refusedToPardon is how many new calls in a row show that the service may now be refusing everything.
	refusedToPardon = 4
)

func (s *suspects) areDoubted() bool    { return s.lateRefusals >= refusalsToDoubt }
func (s *suspects) areWrittenOff() bool { return s.overtaken >= overtakenToWriteOff }
func (s *suspects) pardon()             { s.overtaken = 0 }

func (s *suspects) addAccepted(call *Call) {
	s.pardon()
	if call.Attempt >= lateAttempt {
		s.lateRefusals = max(s.lateRefusals-refusalsToDoubt, 0)
	}
}

func (s *suspects) addLateRefusal() { s.lateRefusals = min(s.lateRefusals+1, 2*refusalsToDoubt) }

// addOvertaken reports whether that has written the route's retries off.
func (s *suspects) addOvertaken(call *Call, advice *Advice) bool {
	if call.History.isSuspect && call.Attempt < vainAttempts {
		return false
	}
	s.overtaken++
	advice.History.isSuspect = true
	return s.overtaken == overtakenToWriteOff
}

// route is the scope of the calls that are like this one. It may be nil.
func (p *pushback) route(call *Call) *scope {
	if !call.Scoped {
		return &p.whole
	}
	return p.scopes.Get(scopeIDs(call)[routeScope])
}

func (p *pushback) standingOf(call *Call) standing {
	if call.Attempt == 1 {
		return trusted
	}
	switch route := p.route(call); {
	case route == nil:
	case route.suspects.areWrittenOff() && !p.mayRefuseAll(route, call):
		return writtenOff
	case route.suspects.areDoubted() && call.Attempt >= lateAttempt && p.turn.lastAnswer > call.History.firstFailure:
		return doubted
	}
	return trusted
}

// mayRefuseAll reports whether call could be one of many that a spent quota is refusing.
func (p *pushback) mayRefuseAll(route *scope, call *Call) bool {
	scopes := p.scopesOf(call)
	return route.seen.isLongRun() || route.seen.lastAccepted <= call.History.firstFailure &&
		slices.ContainsFunc(scopes[:], func(s *scope) bool { return s != nil && s.patience.refusedCalls >= refusedToPardon })
}

// admitRetry holds a retry for its turn. One that is written off has a single turn, so that a real limit can show itself.
func (p *pushback) admitRetry(now Time, call *Call, standing standing) (v Verdict) {
	const doubtedLane = turnBit | scopeBit // apart from those that wait for a turn
	h := &call.History
	needsTurn := h.overtaken && p.whole.learner == nil
	if standing == writtenOff {
		needsTurn = call.Attempt == testedAttempt
	}
	if needsTurn {
		v = p.turn.admit(now, call, p.whole.seen.latency)
	}
	if standing == doubted { // it leaves gaps of its own while nothing is accepted, as the learner leaves none for it
		gap := gapAfter(h.lastStart.Sub(p.whole.seen.lastAccepted), longestGap)
		v = v.And(Verdict{At: h.lastStart.Add(gap), Lane: doubtedLane}.laned(now))
	}
	return v
}

// judgeRetry counts suspects, and drops the limits that they have taught.
func (p *pushback) judgeRetry(now Time, call *Call, result Result, advice *Advice) {
	route := p.route(call)
	if route != nil && result.Outcome == Success {
		route.suspects.addAccepted(call)
		route.patience.accepted(now, call)
	}
	if route == nil || !result.Outcome.isRefusal() || result.TimedOut {
		return
	}
	if call.Attempt >= lateAttempt && p.turn.lastAnswer > call.History.lastStart {
		route.suspects.addLateRefusal()
	}
	isOvertaken := call.Attempt >= testedAttempt && route.seen.lastAccepted > call.History.lastStart
	if !isOvertaken || route.patience.hasRetryHelped(now) || p.isExplained(now, call) {
		return
	}
	isNewlyWrittenOff := route.suspects.addOvertaken(call, advice)
	for _, m := range call.marks {
		if isNewlyWrittenOff && m.scope != nil {
			m.scope.forgetLimits()
		}
	}
}

// isExplained reports whether a retry's refusal can be put down to a limit, or to its route or credential.
func (p *pushback) isExplained(now Time, call *Call) bool {
	return slices.ContainsFunc(call.marks[:], func(m mark) bool {
		s := m.scope
		return s != nil && (s.wasOverrun() && call.Attempt < vainAttempts || s.seen.peak.isBelow(m.inFlight) || s.isSingledOut(now, p.whole.seen.lastAccepted))
	})
}
