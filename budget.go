package ration

import (
	"math"
	"time"
)

const (
	budgetPeriod = 10 * time.Second
	budgetFloor  = 10
)

// RetryBudget lets each key's retries be at most ratio times its first attempts over the last 10 to 20 seconds,
// plus 10, so that retries cannot multiply the load on a failing service. A call that finds the budget spent gives
// up with its last failure. The default is no budget.
func RetryBudget(ratio float64) LimiterOption {
	if ratio < 0 || math.IsNaN(ratio) {
		panic(invalid("RetryBudget ratio is %v, want at least 0", ratio))
	}
	return func(s *scheduler) { s.budgeted, s.retryRatio = true, ratio }
}

// A budget counts one key's attempts in the current period and the one before.
type budget struct {
	periodEnd     instant
	current, past struct{ firsts, retries int }
	owed          int // retries that were allowed and have not started, and so are not to count as first attempts
}

func (b *budget) countStart() {
	if b.owed > 0 {
		b.owed--
	} else {
		b.current.firsts++
	}
}

func (k *keyState) budgetAt(now instant) *budget {
	if k.budget == nil || now >= k.budget.expiry() {
		k.budget = &budget{periodEnd: now.add(budgetPeriod)}
	}
	b := k.budget
	if now >= b.periodEnd {
		*b = budget{periodEnd: b.expiry(), past: b.current, owed: b.owed}
	}
	return b
}

func (b *budget) expiry() instant {
	if b == nil {
		return 0
	}
	return b.periodEnd.add(budgetPeriod)
}

func (b *budget) spend(ratio float64) bool {
	retries := b.current.retries + b.past.retries
	firsts := b.current.firsts + b.past.firsts
	if float64(retries+1) > budgetFloor+ratio*float64(firsts) {
		return false
	}
	b.current.retries++
	b.owed++
	return true
}

func (l *Limiter) spendRetry() (allowed bool) {
	if !l.scheduler().budgeted {
		return true
	}
	l.visit(func(s *scheduler, k *keyState, _ *bounds) { allowed = k.budgetAt(s.now()).spend(s.retryRatio) })
	return allowed
}
