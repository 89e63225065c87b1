package control

import (
	"slices"
	"time"

	"github.com/ration/ration/internal/container"
)

// A call's scopes, from the narrowest. One that is not Scoped has only the last.
const (
	pairScope = iota // its route and its credential together
	routeScope
	credentialScope
	wholeScope
	scopesPerCall
)

const (
	mostIdleScopes    = 64
	mostLimitedScopes = 1024

	// evidenceMemory is how long a key's refusals are remembered if they have led to nothing.
	evidenceMemory = 30 * time.Second
)

// pushback is the controller for a service's refusals and named waits. It puts each refusal down to the narrowest
// scope that explains it, and that scope pauses and learns.
type pushback struct {
	learns     bool
	isAdaptive bool // another controller acts on timeouts
	whole      scope
	scopes     container.Map[scopeID, *scope]
	oldest     container.Ring[*scope] // every one of scopes, in the order to think of forgetting them
	latest     *scope                 // the last to be blamed

	turn  turn
	until Time
}

func scopeIDs(call *Call) [scopesPerCall - 1]scopeID {
	return [...]scopeID{
		{byRoute: true, byCredential: true, route: call.Route, credential: call.Credential},
		{byRoute: true, route: call.Route},
		{byCredential: true, credential: call.Credential},
	}
}

func (p *pushback) Admit(now Time, call *Call) (v Verdict) {
	if call.IsHedge && now < p.whole.seen.lastRefusal.Add(hedgeCalm) {
		return Verdict{Err: errNoHedge}
	}
	if p.latest == nil && !call.History.passedOver { // nothing has ever been held back
		return v
	}
	scopes := [scopesPerCall]*scope{wholeScope: &p.whole}
	if call.Scoped {
		for i, id := range scopeIDs(call) {
			scopes[i] = p.scopes.Get(id)
		}
	}
	mayHelp := !slices.ContainsFunc(scopes[:], func(s *scope) bool {
		return s != nil && (s.patience.isSpent || s.isPassedOver(now, p.whole.seen.lastAccepted))
	})
	isHopeless := p.isHopeless(call)
	if mayHelp && p.learns && p.needsTurn(call, isHopeless) {
		v = p.turn.admit(now, call, p.whole.seen.latency)
	}
	paced := mayHelp && !isHopeless
	for _, s := range scopes {
		if s != nil && (!call.Scoped || s.covers(now, scopes[pairScope])) {
			v = v.And(s.admit(now, call, paced))
		}
	}
	return v
}

// needsTurn reports whether call should wait for an answer. A hopeless call does once, so that a real limit can show itself.
func (p *pushback) needsTurn(call *Call, isHopeless bool) bool {
	if isHopeless {
		return call.Attempt == testedAttempt
	}
	return call.History.passedOver && p.whole.learner == nil // a learner keeps a retry's place in the queue
}

// route is the scope of the calls that are like this one. It may be nil.
func (p *pushback) route(call *Call) *scope {
	if !call.Scoped {
		return &p.whole
	}
	return p.scopes.Get(scopeIDs(call)[routeScope])
}

// isHopeless reports whether call is left to plain retries. None is while new calls are all being refused too.
func (p *pushback) isHopeless(call *Call) bool {
	if call.Attempt == 1 {
		return false
	}
	s := p.route(call)
	return s != nil && s.suspects.areMany() && !s.seen.isLongRun()
}

func (p *pushback) Started(now Time, call *Call) {
	p.turn.take()
	call.isHopeless = p.isHopeless(call)
	if call.isHopeless {
		return
	}
	call.marks[wholeScope] = p.whole.started(now, call)
	if call.Scoped || call.HasTimeout {
		p.until = max(p.until, now.Add(evidenceMemory))
	}
	if !call.Scoped {
		return
	}
	for i, id := range scopeIDs(call) {
		call.marks[i] = p.scope(now, id).started(now, call)
	}
}

// scope finds or makes one. Making one forgets others, so that memory is bounded however many there are.
func (p *pushback) scope(now Time, id scopeID) *scope {
	if s := p.scopes.Get(id); s != nil {
		return s
	}
	for range min(2, p.oldest.Len()-mostIdleScopes) {
		s := p.oldest.Pop()
		if s.load.Open > 0 || now < s.expiry() && p.oldest.Len() < mostLimitedScopes {
			p.oldest.Push(s)
		} else {
			p.scopes.Delete(s.id)
		}
	}
	s := &scope{id: id}
	p.scopes.Set(id, s)
	p.oldest.Push(s)
	return s
}

func (p *pushback) Finished(now Time, call *Call, result Result, advice *Advice) {
	if result.Outcome == Success {
		p.turn.offer(now)
	}
	if call.Attempt > 1 && p.learns {
		p.judgeRetry(now, call, result, advice)
	}
	if call.isHopeless {
		if !call.Scoped {
			p.keepWait(now, &p.whole, result)
		}
		return
	}
	marks := call.marks[:]
	if marks[wholeScope].scope != &p.whole { // it started before there was a controller
		call.marks = [scopesPerCall]mark{wholeScope: {scope: &p.whole}}
	}
	if marks[pairScope].scope == nil {
		marks = marks[wholeScope:]
	}
	for i := range marks {
		marks[i].scope.answered(call)
	}
	switch {
	case result.Outcome == Success:
		for i := range marks {
			marks[i].scope.accepted(now, call, &marks[i])
		}
	case result.Outcome.isRefusal():
		p.refused(now, call, marks, result, advice)
	}
	for i := range marks {
		advice.ResumeAt = max(advice.ResumeAt, marks[i].scope.pause.end())
		p.until = max(p.until, marks[i].scope.expiry())
	}
}

// judgeRetry counts suspects, and drops the limits that they have taught.
func (p *pushback) judgeRetry(now Time, call *Call, result Result, advice *Advice) {
	s := p.route(call)
	if s == nil || result.Outcome != Success && p.isExplained(now, call) {
		return
	}
	wereMany := s.suspects.areMany()
	s.suspects.add(call, result, s.seen.lastAccepted, advice)
	for _, m := range call.marks {
		if !wereMany && s.suspects.areMany() && m.scope != nil {
			m.scope.forgetLimits()
		}
	}
}

// isExplained reports whether a retry's refusal can be put down to a limit, or to its route or credential.
func (p *pushback) isExplained(now Time, call *Call) bool {
	return slices.ContainsFunc(call.marks[:], func(m mark) bool {
		s := m.scope
		return s != nil && (s.wasOverrun() && call.Attempt < vainAttempts || s.seen.peak.isBelow(m.inFlight) || s.isPassedOver(now, p.whole.seen.lastAccepted))
	})
}

func (p *pushback) refused(now Time, call *Call, marks []mark, result Result, advice *Advice) {
	p.until = max(p.until, now.Add(min(result.Wait, result.MaxWait)).Add(evidenceMemory))
	keyAccepted := p.whole.seen.lastAccepted
	if result.TimedOut && p.mayBeSlowItself(now, call, marks) || call.stated.explainsRefusal { // neither needs learning
		if !call.Scoped {
			p.keepWait(now, &p.whole, result)
		}
		for i := range marks {
			marks[i].scope.seen.addNotAccepted(call)
		}
		return
	}
	p.note(now, call, marks, result)
	advice.History.timedOutAlone = result.TimedOut && keyAccepted > call.Start

	r := refusal{scopePassedOver: slices.ContainsFunc(marks, func(m mark) bool { return m.scope.isPassedOver(now, keyAccepted) })}
	r.abovePeak = p.learns && p.whole.seen.peak.isBelow(call.marks[wholeScope].inFlight)
	if blamed, evidence := blame(now, call, marks); blamed >= 0 {
		s, m := marks[blamed].scope, &marks[blamed]
		sharesWait := !call.Scoped || s.seen.isLongRun() || s.learner != nil && s.learner.explains(m)
		if p.learns && result.Wait <= result.MaxWait && !r.scopePassedOver && !(result.TimedOut && p.isAdaptive) {
			p.learn(now, call, marks[:blamed+1], result, evidence)
		}
		if sharesWait {
			p.keepWait(now, s, result)
		}
		r.paced = s.learner != nil && !r.scopePassedOver
		r.swamped = s.seen.total.accepted > 0 && s.isSwamped(&s.seen.run)
	}
	if result.Outcome == Throttled || p.learns && (!result.TimedOut || r.paced) {
		s := judgedBy(marks, result.Outcome)
		r.lastAccepted = s.seen.lastAccepted
		s.patience.refused(now, call, result, r, advice)
	}
}

// mayBeSlowItself is for an attempt that has timed out. Some calls always do, and a job's workers collect those, so a
// retry shows nothing without other signs of a queue.
func (p *pushback) mayBeSlowItself(now Time, call *Call, marks []mark) bool {
	hasQueue := p.whole.seen.showsQueue(now.Sub(call.Start))
	if call.Attempt == 1 || hasQueue && p.whole.patience.hasRetryHelped(now) {
		return false
	}
	return call.History.timedOutAlone || !hasQueue && !slices.ContainsFunc(marks, func(m mark) bool { return m.scope.learner != nil })
}

// note gathers a refusal as evidence.
func (p *pushback) note(now Time, call *Call, marks []mark, result Result) {
	isNewPair := call.Scoped && !marks[0].scope.wasLatelyRefused(now)
	for i := range marks {
		s := marks[i].scope
		if isNewPair {
			s.countRefusedPair(now)
		}
		s.noteRefusal(now, call, &marks[i], result, &p.whole)
	}
}

// judgedBy is the scope whose other calls show whether a refusal is the call's own fault. A route or a credential that
// has been served may have a quota of its own.
func judgedBy(marks []mark, outcome Outcome) *scope {
	for i := range marks {
		if s := marks[i].scope; outcome == Throttled && s.seen.lastAccepted != 0 {
			return s
		}
	}
	return marks[len(marks)-1].scope
}

// learn is for a refusal that has been put down to the last of marks. What it learns replaces narrower limits.
func (p *pushback) learn(now Time, call *Call, marks []mark, result Result, evidence sign) {
	blamed := &marks[len(marks)-1]
	s := blamed.scope
	isEnough := evidence > scattered || evidence == scattered && !slices.ContainsFunc(marks, func(m mark) bool { return m.scope.suspects.areMany() })
	if result.TimedOut { // they come long after the answers to the calls around them, and so stand out too easily
		isEnough = evidence == overrun && (s.seen.isLongRun() || s.seen.showsQueue(now.Sub(call.Start)))
	}
	if s.learner == nil && isEnough {
		for i := range marks[:len(marks)-1] {
			marks[i].scope.forgetLimits()
		}
		if s == &p.whole {
			for narrower := range p.scopes.Values {
				narrower.forgetLimits()
			}
		}
		s.beginLearning(now, call, result.Outcome, evidence)
		p.latest = s
	}
	s.learn(now, call, blamed, result)
}

func (p *pushback) keepWait(now Time, s *scope, result Result) {
	switch {
	case result.Wait == 0:
		return
	case result.Wait <= result.MaxWait:
		s.keepWait(now, result)
	case s.seen.isLongRun():
		s.pause.close(now, result.Wait)
	}
	p.latest = s
}

// released is told when the response of a call that started has been read.
func (p *pushback) released(now Time, call *Call) {
	for i := range call.marks {
		if s := call.marks[i].scope; s != nil {
			s.released(now, call)
		}
	}
}

func (p *pushback) Expiry() Time { return p.until }

func (p *pushback) Reset() { *p = pushback{learns: p.learns, isAdaptive: p.isAdaptive} }

// learned describes the whole key or, if that is not limited, the scope that was last blamed.
func (p *pushback) learned(now Time) (learned Learned) {
	s := &p.whole
	if now >= s.expiry() && p.latest != nil {
		s = p.latest
	}
	if s.hasLearner(now) {
		learned = s.learner.learned()
	}
	learned.ResumesIn = s.pause.left(now)
	return learned
}

func (p *pushback) isProven() bool { return p.whole.isProven() || p.latest.isProven() }
