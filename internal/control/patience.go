package control

import "errors"

// patience decides how much a refused attempt counts against its call. Failures spend attempts, but throttling
// spends time.
type patience struct {
	refusedSince Time    // the start of the first refusal since anything was accepted, or 0
	refusedCalls int     // how many different calls have been refused since, leaving out those that were overtaken
	isSpent      bool    // nothing has been accepted for as long as calls will wait, so they fail as plain retries would
	newRefusals  [2]Time // when the last two first attempts were refused, the later first
	retryHelped  Time    // when a call was last accepted after a refusal
}

// A refusal is what the scopes know of one.
type refusal struct {
	paced        bool // a learned limit applies to the call
	abovePeak    bool // the service has lately accepted no call with as many in flight
	singledOut   bool // it refuses every call like this one, and accepts others
	swamped      bool // it is still working through a burst of calls that timed out
	lastAccepted Time // in the scope that it is judged by
}

const (
	// refundUnderLimit makes six attempts last for 48 refusals. Under a real limit, six in a row is only bad luck.
	refundUnderLimit = 0.875
	// patienceIfServed is how many times MaxWait a key waits once waiting has been seen to help. Among many clients of
	// a small quota, one may get nothing for minutes.
	patienceIfServed = 5
)

var errNothingAccepted = errors.New("the service has accepted nothing for MaxWait")

func (p *patience) accepted(now Time, call *Call) {
	if call.Start >= p.refusedSince {
		p.refusedSince, p.refusedCalls, p.isSpent = 0, 0, false
	}
	if call.Attempt > 1 {
		p.retryHelped = now
	}
}

func (p *patience) refused(now Time, call *Call, result Result, r refusal, advice *Advice) {
	overtaken := r.singledOut || call.Attempt > 1 && r.lastAccepted > call.History.lastStart
	advice.History.overtaken = call.History.overtaken || overtaken
	p.count(now, call, !advice.History.overtaken && call.Start >= r.lastAccepted)
	// At the front of the line, a call that is always refused would keep all the others from being tried.
	advice.LosePlace = call.Attempt > 1 && (r.paced || result.Wait == 0 && p.refusedCalls > 1)

	throttled, longest := result.Outcome == Throttled, result.MaxWait
	if r.paced && (throttled && p.retryHelped != 0 || r.swamped) {
		longest = scale(longest, patienceIfServed)
	}
	// A bare 503 or a timeout is a failure, unless other calls fare no better.
	mayWait := !overtaken && (p.refusedCalls > 1 || p.refusedCalls == 1 && call.standing == trusted && (throttled || r.paced))
	// One call that is always refused is no sign of a limit. Nor is a retry that helps, after a timeout.
	isLimit := (r.paced || r.abovePeak) && now < p.newRefusals[1].Add(memory) || !result.TimedOut && p.hasRetryHelped(now)
	switch {
	case mayWait && now.Sub(p.refusedSince) >= longest:
		p.isSpent = true
		if now.Sub(advice.History.firstFailure) >= longest {
			advice.Stop = errNothingAccepted
		}
		return
	case mayWait:
		advice.Refund = 1
	case isLimit && !r.singledOut && !p.isSpent:
		advice.Refund = refundUnderLimit
	default:
		return
	}
	if r.paced {
		advice.Backoff = ShortBackoff
	} else if !mayWait || !throttled {
		advice.Backoff = CappedBackoff
	}
}

func (p *patience) hasRetryHelped(now Time) bool { return now < p.retryHelped.Add(memory) }

func (p *patience) count(now Time, call *Call, nothingAccepted bool) {
	if call.Attempt == 1 {
		p.newRefusals = [2]Time{now, p.newRefusals[0]}
	}
	if !nothingAccepted {
		return
	}
	if p.refusedSince == 0 {
		p.refusedSince = call.Start
	}
	if call.History.lastStart < p.refusedSince {
		p.refusedCalls++
	}
}
