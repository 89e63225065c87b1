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

	patience patience
	suspects suspects // kept for a route, or for a key that has none

	refusedPairs int // how many different pairs of route and credential in it have lately been refused
	lastRetry    Time
	lastSpell    Time // when everything was last refused for a while
	acceptedThen int
}

type scopeID struct {
	byRoute, byCredential bool
	route, credential     uint64
}

const (
	// shortestSpell is how long everything must be refused for that to be an outage or a spent quota.
	shortestSpell = 400 * time.Millisecond
	// largeQuota is so many calls between two spells that running into each costs few refusals.
	largeQuota = 500
	// burstOfTimeouts is how many calls above the usual, all timing out, show that a burst has swamped the service.
	burstOfTimeouts = 64
)

func (id scopeID) isWhole() bool { return !id.byRoute && !id.byCredential }

func (id scopeID) lane() Lane {
	// A collision would only make two scopes share a wait queue.
	return Lane(id.route*3+id.credential*5)<<laneBits | scopeBit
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

// isSingledOut reports whether the key goes on accepting calls while this scope has none accepted. That is no limit that
// slowing down could meet, unless the scope has been served and is now told that it is throttled.
func (s *scope) isSingledOut(now, keyAccepted Time) bool {
	since := s.seen.refusedSince
	if since == 0 || keyAccepted <= since {
		return false
	}
	return s.seen.lastAccepted == 0 || !s.seen.throttled && now.Sub(since) > max(time.Second, 4*s.seen.latency)
}

// isOutage reports whether a run should teach nothing. Only a small quota is worth learning from its spells, and where
// the service does not say that it is throttling, it takes two spells to show one.
func (s *scope) isOutage(r *run) bool {
	isFirst := s.lastSpell == 0 || r.from > s.lastSpell.Add(memory)
	if s.isSwamped(r) || r.followsQueue || r.earlyTimeouts > 0 && s.learner != nil && s.learner.since < r.from {
		return false // the load brought them on
	}
	return r.length() >= shortestSpell && (s.seen.total.accepted-s.acceptedThen >= largeQuota || isFirst && !s.seen.throttled)
}

func (s *scope) isSwamped(r *run) bool {
	latency := max(s.seen.latency, time.Millisecond)
	usual := s.seen.peak.level() * int(earlySpan(latency)/latency) // of starts in that span
	return r.earlyTimeouts > 2*usual+burstOfTimeouts
}

func (s *scope) hasLearner(now Time) bool { return s.learner != nil && now < s.learner.expiry() }

// admit leaves the learner out unless paced is set.
func (s *scope) admit(now Time, call *Call, paced bool) Verdict {
	v := s.pause.admit(now)
	switch {
	case v.At > now:
		v.Lane = s.id.lane()
	case !paced || !s.hasLearner(now):
	case s.seen.throttled || !s.isOutage(&s.seen.run):
		v = v.And(s.learner.admit(call, s.loadAround(call), s.id.lane()))
	case call.Attempt > 1: // new calls go, so as to be back as soon as the service is
		v = v.And(Verdict{At: s.lastRetry.Add(s.seen.run.gap(probeGap)), Lane: s.id.lane() | heldBit})
	}
	return v.laned(now)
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
		s.learner.started(now, call, &m)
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
	s.patience.accepted(now, call)
	switch {
	case l == nil:
	case s.isOutage(&ended) && l.since < ended.from:
		l.undoRun(now)
	case s.isOutage(&ended) || !l.succeeded(now, call, m, &ended):
		s.forgetLimits()
	}
	if ended.length() >= shortestSpell {
		s.lastSpell, s.acceptedThen = now, s.seen.total.accepted
	}
}

func (s *scope) wasLatelyRefused(now Time) bool { return now < s.seen.lastRefusal.Add(memory) }

// countRefusedPair is for the first refusal in a while of one of the pairs in s.
func (s *scope) countRefusedPair(now Time) {
	if !s.wasLatelyRefused(now) {
		s.refusedPairs = 0
	}
	s.refusedPairs++
}

// noteRefusal only gathers evidence. whole has yet to be told.
func (s *scope) noteRefusal(now Time, call *Call, m *mark, result Result, whole *scope) {
	others := whole.seen.total.minus(s.seen.total)
	if s.seen.excess.refused == 0 {
		s.others = others
	}
	if s != whole {
		s.seen.compareWithKey(others.minus(s.others).share(max(call.Load.InFlight-s.load.InFlight, 0)), whole.seen.luck())
	}
	s.seen.addRefused(now, call, m, result)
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
	if s.learner != nil {
		s.learner.refused(now, call, m, s.loadAround(call).InFlight, result)
	}
}

func (s *scope) keepWait(now Time, result Result) {
	s.pause.keep(now, result)
	if s.learner != nil {
		s.learner.paused()
	}
}

func (s *scope) wasOverrun() bool { return s.learner != nil && s.learner.wasOverrun }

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
