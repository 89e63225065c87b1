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
	if p.latest == nil && call.Attempt == 1 { // no new call has ever been held back
		return v
	}
	scopes, standing := p.scopesOf(call), p.standingOf(call)
	mayHelp := !slices.ContainsFunc(scopes[:], func(s *scope) bool {
		return s != nil && (s.patience.isSpent || s.isSingledOut(now, p.whole.seen.lastAccepted))
	})
	if mayHelp && p.learns {
		v = p.admitRetry(now, call, standing)
	}
	paced := mayHelp && standing != writtenOff
	for _, s := range scopes {
		if s != nil && (!call.Scoped || s.covers(now, scopes[pairScope])) {
			v = v.And(s.admit(now, call, paced))
		}
	}
	return v
}

// scopesOf has nil for those that are not kept.
func (p *pushback) scopesOf(call *Call) [scopesPerCall]*scope {
	scopes := [scopesPerCall]*scope{wholeScope: &p.whole}
	if call.Scoped {
		for i, id := range scopeIDs(call) {
			scopes[i] = p.scopes.Get(id)
		}
	}
	return scopes
}

func (p *pushback) Started(now Time, call *Call) {
	p.turn.take()
	call.standing = p.standingOf(call)
	if call.standing == writtenOff {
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
	if call.standing == writtenOff {
		p.keepWaitIfUnscoped(now, call, result)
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
