package control

// A sign is how a scope's refusals stand out. Until they do, a refusal holds back only its own call, which is what
// keeps random failures from doing harm.
type sign int

const (
	noSign    sign = iota
	shortRun       // several new calls in a row; enough to share a wait that the service names, but not to learn from
	scattered      // a clear share of calls, which may yet be chance
	abovePeak      // the calls above some concurrency, and no others
	overrun        // more than chance could ever explain
)

const (
	// toleratedShare is the share of refusals, above the background, that is left to retries.
	toleratedShare = 0.1
	// excessToLearn is how many above that share are scattered refusals.
	excessToLearn = 10
	// runsToLearn is how many short runs are an overrun. A named wait cuts each one off before it can grow long.
	runsToLearn = 3
)

// sign follows noteRefusal. It is noSign if the refusals belong to a narrower scope, or to a wider one.
func (s *scope) sign(now Time, call *Call) sign {
	const timesWorse = 4 // than the rest of the key
	t, inFlight := &s.seen, s.loadAround(call).InFlight
	share := t.excess.share(inFlight)
	if s.learner == nil && share < timesWorse*t.elsewhere {
		return noSign
	}
	isRun := t.isLongRun() && s.isSpreadAcross(t.run.spread, call)
	hasExcess := s.learner == nil && s.isSpreadAcross(t.excess.spread, call)
	hasPeak := func(p *peak) bool { return p.isClear(t.luck()) && s.isSpreadAcross(p.spread, call) }
	_, shareOfStarts := t.sinceExcess(now)
	switch allowed := s.allowedShare(); {
	case isRun && (t.run.isLong(mostBackground) || t.recentLongRuns(now)+1 >= runsToLearn),
		hasExcess && isBeyondChance(t.excess.refused, share, mostBackground):
		return overrun
	case hasPeak(&t.peak) || hasPeak(&t.openPeak):
		return abovePeak
	case hasExcess && shareOfStarts > allowed && t.excess.isClear(now, allowed, excessToLearn, t.latency):
		return scattered
	case isRun:
		return shortRun
	}
	return noSign
}

func (s *scope) isSpreadAcross(spread spread, call *Call) bool {
	return !call.Scoped || (s.id.byRoute || spread.routes) && (s.id.byCredential || spread.credentials)
}

// blame returns the index of the scope that a refusal is put down to, or -1. That is the widest in which refusals
// stand out, or else the narrowest that is known to be limited.
func blame(now Time, call *Call, marks []mark) (blamed int, evidence sign) {
	blamed = -1
	whole := marks[len(marks)-1].scope
	for i := range marks {
		s := marks[i].scope
		sign := s.sign(now, call)
		if s != whole && sign != overrun && (whole.learner != nil || whole.seen.background.share > 0) {
			sign = min(sign, shortRun) // the key has refusals all over, and some scope is bound to be unlucky
		}
		if sign != noSign {
			blamed, evidence = i, sign
		} else if blamed < 0 && (s.learner != nil || !call.Scoped) {
			blamed = i
		}
	}
	return blamed, evidence
}

// covers reports whether s's limits and pauses apply to a call with the given pair scope, which is nil for a new pair.
// A few routes or credentials that are refused must not hold back those that are not.
func (s *scope) covers(now Time, pair *scope) bool {
	const manyPairs = 8
	if pair != nil && pair.wasLatelyRefused(now) || s == pair {
		return true
	}
	return s.refusedPairs >= manyPairs && (pair == nil || pair.seen.total.accepted == 0)
}
