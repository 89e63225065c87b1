package ration

import (
	"time"
)

// A LimiterOption configures [NewLimiter]. The functions that make one panic on a bad argument.
type LimiterOption func(*scheduler)

// settings do not change after NewLimiter, so they need no lock.
type settings struct {
	keyLimit  int
	keyRates  rates
	maxQueue  int
	aging     time.Duration
	observers []func(Event)

	budgeted   bool
	retryRatio float64

	deaf bool // it stands in for a nil Limiter, so pushback is for one further out
}

func (s *settings) observed() bool { return len(s.observers) > 0 }

// tracksWaiters reports whether waiters carry their priority and times.
func (s *settings) tracksWaiters() bool { return s.aging > 0 || s.observed() }

// Rate lets at most n calls start in any span of per. Every attempt counts once, whatever its weight, and so does
// a nested call. Give it several times to stack rates, such as 10 a second and 5,000 an hour. The default is none.
func Rate(n int, per time.Duration) LimiterOption {
	must(checkRate(n, per))
	return func(s *scheduler) { s.rates.add(n, per) }
}

// KeyLimit lets each key hold at most n slots. Calls without a key are exempt. The default is [Unlimited].
func KeyLimit(n int) LimiterOption {
	must(checkLimit("KeyLimit", n))
	return func(s *scheduler) { s.keyLimit = ceiling(n) }
}

// KeyRate is [Rate] for each key by itself. Calls without a key are exempt.
func KeyRate(n int, per time.Duration) LimiterOption {
	must(checkRate(n, per))
	return func(s *scheduler) { s.keyRates.add(n, per) }
}

// MaxQueue refuses a call with [ErrQueueFull] if it would have to wait when n calls already do; with 0, nothing
// waits. Retries are never refused, nor is a nested call whose task's slot is free. The default is [Unlimited].
func MaxQueue(n int) LimiterOption {
	if n < 0 && n != Unlimited {
		panic(invalid("MaxQueue is %d, want at least 0 or Unlimited", n))
	}
	return func(s *scheduler) { s.maxQueue = ceiling(n) }
}

// Aging raises every waiter by one priority level per step, so that low priorities are not starved. The steps
// count from when the line formed, so a later waiter's first one may be short. The default is no aging.
func Aging(step time.Duration) LimiterOption {
	if step <= 0 {
		panic(invalid("Aging step is %v, want more than 0", step))
	}
	return func(s *scheduler) { s.aging = step }
}
