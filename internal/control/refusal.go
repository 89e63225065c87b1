package control

import "slices"

// This file is what pushback does with a refusal.

func (p *pushback) refused(now Time, call *Call, marks []mark, result Result, advice *Advice) {
	p.until = max(p.until, now.Add(min(result.Wait, result.MaxWait)).Add(evidenceMemory))
	if result.TimedOut && p.mayBeSlowItself(now, call, marks) || call.stated.explainsRefusal { // neither needs learning
		p.disregard(now, call, marks, result)
		return
	}
	isDoubted, keyAccepted := call.standing == doubted && !result.TimedOut, p.whole.seen.lastAccepted
	if isDoubted {
		p.disregard(now, call, marks, result)
	} else {
		p.note(now, call, marks, result)
	}
	advice.History.timedOutAlone = result.TimedOut && keyAccepted > call.Start

	r := refusal{singledOut: slices.ContainsFunc(marks, func(m mark) bool { return m.scope.isSingledOut(now, keyAccepted) })}
	r.abovePeak = p.learns && p.whole.seen.peak.isBelow(call.marks[wholeScope].inFlight)
	if isDoubted {
		r.paced = returnPace(marks) && !r.singledOut
	} else if s := p.blameAndLearn(now, call, marks, result, r.singledOut); s != nil {
		r.paced = s.learner != nil && !r.singledOut
		r.swamped = s.seen.total.accepted > 0 && s.isSwamped(&s.seen.run)
	}
	if result.Outcome == Throttled || p.learns && (!result.TimedOut || r.paced) {
		s := judgedBy(marks, result.Outcome)
		r.lastAccepted = s.seen.lastAccepted
		s.patience.refused(now, call, result, r, advice)
	}
}

// disregard is for a refusal that is no evidence.
func (p *pushback) disregard(now Time, call *Call, marks []mark, result Result) {
	p.keepWaitIfUnscoped(now, call, result)
	for i := range marks {
		marks[i].scope.seen.addNotAccepted(call)
	}
}

// returnPace gives back what an attempt took of its learners' pace, and reports whether it had any.
func returnPace(marks []mark) (paced bool) {
	for i := range marks {
		if l := marks[i].scope.learner; l != nil {
			l.undoStart()
			paced = true
		}
	}
	return paced
}

// blameAndLearn finds the scope to blame, which then learns and pauses. It returns nil if there is none.
func (p *pushback) blameAndLearn(now Time, call *Call, marks []mark, result Result, singledOut bool) *scope {
	blamed, evidence := blame(now, call, marks)
	if blamed < 0 {
		return nil
	}
	s, route := marks[blamed].scope, marks[min(routeScope, len(marks)-1)].scope // or the key, if it has no routes
	mayLearn := p.learns && result.Wait <= result.MaxWait && !singledOut && !(result.TimedOut && p.isAdaptive)
	isFromLimit := s.learner != nil && s.learner.explains(&marks[blamed]) && !route.suspects.areDoubted()
	if call.Scoped && !s.seen.isLongRun() && !isFromLimit {
		result.Wait = 0 // it is for this call alone
	}
	if mayLearn {
		p.learn(now, call, marks[:blamed+1], result, evidence)
	}
	p.keepWait(now, s, result)
	return s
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
	isEnough := evidence > scattered || evidence == scattered && !slices.ContainsFunc(marks, func(m mark) bool { return m.scope.suspects.areWrittenOff() })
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
		if route := p.route(call); route != nil && evidence == overrun && s.seen.isLongRun() {
			route.suspects.pardon()
		}
		s.beginLearning(now, call, result.Outcome, evidence)
		p.latest = s
	}
	s.learn(now, call, blamed, result)
}

// keepWaitIfUnscoped takes a key that the caller chose at its word, whatever the refusal shows.
func (p *pushback) keepWaitIfUnscoped(now Time, call *Call, result Result) {
	if !call.Scoped {
		p.keepWait(now, &p.whole, result)
	}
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
