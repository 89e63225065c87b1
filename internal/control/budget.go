package control

import "time"

const (
	budgetPeriod = 10 * time.Second
	budgetFloor  = 10 // retries that are allowed however few calls there are
)

// A retryBudget keeps a key's retries to a share of its first attempts, counted over the current period and the
// one before.
type retryBudget struct {
	ratio             float64
	periodEnd         Time
	current, previous struct{ firsts, retries int }
}

func (b *retryBudget) advance(now Time) {
	switch {
	case now >= b.Expiry():
		*b = retryBudget{ratio: b.ratio, periodEnd: now.Add(budgetPeriod)}
	case now >= b.periodEnd:
		*b = retryBudget{ratio: b.ratio, periodEnd: b.Expiry(), previous: b.current}
	}
}

func (b *retryBudget) spend(now Time) bool {
	b.advance(now)
	retries := b.current.retries + b.previous.retries
	firsts := b.current.firsts + b.previous.firsts
	if float64(retries+1) > budgetFloor+b.ratio*float64(firsts) {
		return false
	}
	b.current.retries++
	return true
}

func (b *retryBudget) Admit(Time, *Call) Verdict { return Verdict{} }

func (b *retryBudget) Started(now Time, call *Call) {
	if call.Attempt <= 1 {
		b.advance(now)
		b.current.firsts++
	}
}

func (b *retryBudget) Finished(Time, *Call, Result, *Advice) {}

func (b *retryBudget) Expiry() Time {
	if b.periodEnd == 0 {
		return 0
	}
	return b.periodEnd.Add(budgetPeriod)
}

func (b *retryBudget) Reset() { *b = retryBudget{ratio: b.ratio} }
