package control

import "time"

// A scope is some of a key's calls, and what their pushback has shown: all of them, those with one route or one
// credential, or those with one of each.
type scope struct {
	id      scopeID
	load    Load // not kept for the whole key, whose load the scheduler knows
	seen    traffic
	others  tally // of the key's other calls, when its excess began
	pause   pause
	learner *learner // nil until refusals have stood out

	lastOutage, lastRetry Time
}

type scopeID struct {
	byRoute, byCredential bool
	route, credential     uint64
}

// shortestOutage is how long everything must be refused for that to be taken as one.
const shortestOutage = 400 * time.Millisecond

func (id scopeID) isWhole() bool { return !id.byRoute && !id.byCredential }

func (id scopeID) lane() Lane {
	if id.isWhole() {
		return 0
	}
	// A collision would only make two scopes share a wait queue.
	return Lane(id.route*3+id.credential*5) | 2
}

func (s *scope) loadAround(call *Call) Load {
	if s.id.isWhole() {
		return call.Load
	}
	return s.load
}

func (s *scope) addLoad(inFlight, open int) {
	if !s.id.isWhole() {
		s.load.InFlight += inFlight
		s.load.Open += open
	}
}

// isPassedOver reports whether the key goes on accepting calls while this scope has had none accepted for a while.
// That is no limit that slowing down could meet.
func (s *scope) isPassedOver(now, keyAccepted Time) bool {
	since := s.seen.refusedSince
	if since == 0 || keyAccepted <= since {
		return false
	}
	return s.seen.lastAccepted == 0 || now.Sub(since) > max(time.Second, 4*s.seen.latency)
}

// isOutage reports whether a run is taken for an outage, which teaches nothing. If they recur, they are a quota.
func (s *scope) isOutage(r *run) bool {
	return s.learner != nil && s.learner.signal == Overloaded && r.length() >= shortestOutage &&
		(s.lastOutage == 0 || r.from > s.lastOutage.Add(memory))
}

func (s *scope) hasLearner(now Time) bool { return s.learner != nil && now < s.learner.expiry() }

// admit is for a scope that has a learner.
func (s *scope) admit(now Time, call *Call) Verdict {
	v := s.pause.admit(now)
	switch {
	case !s.isOutage(&s.seen.run):
		v.At = max(v.At, s.learner.opensAt(call, s.loadAround(call)))
	case call.Attempt > 1 && v.At <= now: // new calls go, so as to be back as soon as the service is
		v.At = s.lastRetry.Add(s.seen.run.gap(probeGap))
		return v.inLane(s.id.lane()|heldLane, now)
	}
	return v.inLane(s.id.lane(), now)
}

func (s *scope) started(now Time, call *Call) mark {
	m := s.seen.addStart(now, s.loadAround(call).with(call))
	m.scope = s
	s.addLoad(call.Slots, call.Slots)
	s.pause.started(now)
	if call.Attempt > 1 {
		s.lastRetry = now
	}
	if s.hasLearner(now) {
		s.learner.started(now, &m)
	} else if s.learner != nil {
		s.forgetLimits()
	}
	return m
}

func (s *scope) answered(call *Call) { s.addLoad(-call.Slots, 0) }

func (s *scope) released(now Time, call *Call) {
	s.addLoad(0, -call.Slots)
	if s.learner != nil {
		s.learner.released(now)
	}
}

// allowedShare is the share of refusals that calls for nothing new.
func (s *scope) allowedShare() float64 {
	if s.learner != nil {
		return slidingShare
	}
	return s.seen.background.excused() + toleratedShare
}

func (s *scope) accepted(now Time, call *Call, m *mark) {
	ended := s.seen.addAccepted(now, call, m, s.allowedShare())
	if s.seen.refusedSince == 0 {
		s.pause.reopen()
	}
	l := s.learner
	if l == nil || call.Start > l.since {
		s.seen.addLevel(now, call, m)
	}
	if l == nil {
		return
	}
	if s.isOutage(&ended) || !l.succeeded(now, call, m, &ended) {
		s.forgetLimits()
	}
	if ended.length() >= shortestOutage {
		s.lastOutage = now
	}
}

// noteRefusal only gathers evidence. whole has yet to be told.
func (s *scope) noteRefusal(now Time, call *Call, m *mark, whole *scope) {
	others := whole.seen.total.minus(s.seen.total)
	if s.seen.excess.refused == 0 {
		s.others = others
	}
	s.seen.addRefused(now, call, m, others.minus(s.others).share(max(call.Load.InFlight-s.load.InFlight, 0)))
	if s.learner == nil {
		s.seen.addExcess(now, call)
	}
}

// beginLearning is told what the evidence is.
func (s *scope) beginLearning(now Time, call *Call, signal Outcome, evidence sign) {
	s.seen.dropUnsettledPeaks()
	s.learner = newLearner(now, &s.seen, signal, s.loadAround(call).InFlight, evidence == overrun)
	if evidence == scattered {
		s.learner.beginTrial(now)
	}
	s.seen.excess.reset()
}

// learn is for a refusal that has been put down to this scope.
func (s *scope) learn(now Time, call *Call, m *mark, result Result) {
	if s.learner != nil && !s.isOutage(&s.seen.run) {
		s.learner.refused(now, call, m, s.loadAround(call).InFlight, result)
	}
}

func (s *scope) isProven() bool { return s != nil && s.learner != nil && s.learner.isProven() }

func (s *scope) expiry() Time {
	if s.learner != nil {
		return max(s.pause.expiry(), s.learner.expiry())
	}
	return s.pause.expiry()
}

func (s *scope) forgetLimits() {
	s.learner = nil
	s.seen.excess.reset()
}
