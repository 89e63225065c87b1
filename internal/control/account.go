package control

import (
	"cmp"
	"slices"
	"time"
)

// An account is the stated quotas of one credential and resource. docs/quotas.md describes the model.
type account struct {
	lane     Lane
	balances []*balance
	started  int
	pending  usage // of the calls that have no answer yet

	statements int
	maxWait    time.Duration // of the last call to be answered
	nextProbe  Time          // while it is spent for longer than calls will wait
	nextScout  Time          // for calls that are only presumed to be its own
}

// A usage is some calls, with a first guess at their tokens.
type usage struct{ calls, tokens float64 }

func usageOf(call *Call) usage {
	const bytesPerToken = 4
	if call.HasCost {
		return usage{1, float64(call.Cost)}
	}
	return usage{1, float64(max(call.Size/bytesPerToken, 1))}
}

func (u *usage) add(other usage, sign float64) {
	u.calls += sign * other.calls
	u.tokens += sign * other.tokens
}

const (
	statementsToClose = 3                // fewer may be a mistake
	accountMemory     = 15 * time.Minute // so that a job that runs now and then does not start blind
	scoutGap          = time.Second
)

func (a *account) admit(now Time, call *Call) Verdict {
	v := Verdict{Lane: a.lane}
	for _, b := range a.balances {
		v = v.And(b.admit(now, call, a.pending))
	}
	switch wait := v.Earliest.Sub(now); {
	case wait <= call.MaxWait:
		return v
	case a.statements < statementsToClose || now >= a.nextProbe:
		return Verdict{}
	default:
		return Verdict{Err: &ClosedError{wait}}
	}
}

func (a *account) add(now Time, call *Call, isPresumed bool) {
	a.started++
	call.stated.account, call.stated.number = a, a.started
	for _, b := range a.balances {
		b.spend(now, usageOf(call), a.pending)
	}
	a.pending.add(usageOf(call), +1)
	a.nextProbe = now.Add(closedProbe)
	if isPresumed {
		a.nextScout = now.Add(scoutGap)
	}
}

func (a *account) adopt(now Time, calls []*Call) {
	slices.SortStableFunc(calls, func(c, d *Call) int { return cmp.Compare(c.Start, d.Start) })
	for _, call := range calls {
		a.add(now, call, false)
	}
}

// cancel is for a call that turns out not to count against a.
func (a *account) cancel(call *Call) {
	a.pending.add(usageOf(call), -1)
	for _, b := range a.balances {
		b.refund(usageOf(call))
	}
}

// observe takes back the guess at a call, since any statement that is kept from now on has counted it.
func (a *account) observe(now Time, call *Call, result Result, advice *Advice) {
	a.statements++
	a.maxWait = result.MaxWait
	throttled := result.Outcome == Throttled
	a.cancel(call)
	for _, count := range result.Quotas.Counts {
		b := a.balance(count.Name)
		b.countAnswer(call, count, throttled)
		if b.isSupersededBy(now, call, count) {
			b.observe(now, call, count, a.pending)
		}
		if throttled && count.Reset > 0 && b.wasTooLow(call, count) {
			call.stated.explainsRefusal, advice.Refund, advice.Backoff = true, refundUnderLimit, ShortBackoff
			advice.History.refusedBy = a
			if count.IsTokens {
				advice.History.lacked = max(advice.History.lacked, count.Remaining/count.Limit)
			}
		}
	}
}

func (a *account) balance(name uint64) *balance {
	const most = 8 // a service may make up new names for ever
	if i := slices.IndexFunc(a.balances, func(b *balance) bool { return b.Name == name }); i >= 0 {
		return a.balances[i]
	}
	b := new(balance)
	a.balances = append(a.balances[max(len(a.balances)-most+1, 0):], b)
	return b
}

// spentFor is how long until a window that has nothing left is over, if calls will wait that long.
func (a *account) spentFor(now Time) (wait time.Duration) {
	for _, b := range a.balances {
		if left := b.resetAt.Sub(now); !b.Refills && b.Remaining < 1 && (left <= a.maxWait || a.statements >= statementsToClose) {
			wait = max(wait, left)
		}
	}
	return wait
}

func (a *account) expiry() (at Time) {
	for _, b := range a.balances {
		at = max(at, b.resetAt.Add(accountMemory))
	}
	return at
}
