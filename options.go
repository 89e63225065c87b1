package ration

import (
	"math"
	"time"

	"github.com/ration/ration/internal/control"
	"github.com/ration/ration/internal/sched"
)

// A LimiterOption configures [NewLimiter]. The functions that make one panic on a bad argument.
type LimiterOption interface{ apply(*settings) }

type settings struct {
	sched.Config
	observers []func(Event)
}

type option func(*settings)

func (o option) apply(s *settings) { o(s) }

// forEveryKey is an option for each key and also for the calls without one, which count as a key to themselves.
func forEveryKey(change func(*control.Config)) LimiterOption {
	return option(func(s *settings) {
		change(&s.EachKey)
		change(&s.Keyless)
	})
}

func newCore(limit int, opts []LimiterOption) *core {
	s := settings{Config: sched.Config{Limit: ceiling(limit), KeyLimit: sched.Unlimited, MaxQueue: sched.Unlimited, OnRefused: settleInBackground}}
	for _, opt := range opts {
		must(checkNotNil("an option", opt == nil))
		opt.apply(&s)
	}
	s.EachKey.Observed, s.Keyless.Observed = s.observers != nil, s.observers != nil
	c := &core{scheduler: sched.New(s.Config), observers: s.observers}
	c.whole = &Limiter{shared: c}
	return c
}

// Rate lets at most n calls start in any span of per. Every attempt counts once, whatever its weight, and so does
// a nested call. Give it several times to stack rates, such as 10 a second and 5,000 an hour. The default is none.
func Rate(n int, per time.Duration) LimiterOption {
	must(checkRate(n, per))
	return option(func(s *settings) { s.Total.Rates = append(s.Total.Rates, control.Rate{N: ceiling(n), Per: per}) })
}

// KeyLimit lets each key hold at most n slots. Calls without a key are exempt. The default is [Unlimited].
func KeyLimit(n int) LimiterOption {
	must(checkLimit("KeyLimit", n))
	return option(func(s *settings) { s.KeyLimit = ceiling(n) })
}

// KeyRate is [Rate] for each key by itself. Calls without a key are exempt.
func KeyRate(n int, per time.Duration) LimiterOption {
	must(checkRate(n, per))
	return option(func(s *settings) { s.EachKey.Rates = append(s.EachKey.Rates, control.Rate{N: ceiling(n), Per: per}) })
}

// Quota is a [Rate] counted in the caller's units, such as tokens: the calls that start in any span of per cost at most
// n. A call costs what [WithCost] says, or else 1. A throttled attempt is refunded. A call that costs more than n fails
// with [ErrInvalid]. Quotas stack. The default is none.
func Quota(n int, per time.Duration) LimiterOption {
	must(checkRate(n, per))
	return option(func(s *settings) { s.Total.AddQuota(ceiling(n), per) })
}

// KeyQuota is [Quota] for each key by itself. Calls without a key are exempt.
func KeyQuota(n int, per time.Duration) LimiterOption {
	must(checkRate(n, per))
	return option(func(s *settings) { s.EachKey.AddQuota(ceiling(n), per) })
}

// MaxQueue lets at most n calls wait; with 0, none does. When one more would, the least important gets
// [ErrQueueFull]: the lowest in priority, and then the newest on the key with the most waiters. That may be the
// newcomer. The default is [Unlimited].
//
// A retry, a task that Submit has accepted, and a nested call whose task's slot is free are never displaced. A
// newcomer that is more important than one of those may wait above the bound, up to twice n.
func MaxQueue(n int) LimiterOption {
	if n < 0 && n != Unlimited {
		panic(invalid("MaxQueue is %d, want at least 0 or Unlimited", n))
	}
	return option(func(s *settings) { s.MaxQueue = ceiling(n) })
}

// MaxQueueWait refuses an attempt with [ErrQueueFull] once it has waited in line for d. That includes queued tasks
// and retries. A retry's time counts from the end of its back-off, and of any wait that the service named.
// The default is no bound.
func MaxQueueWait(d time.Duration) LimiterOption {
	must(checkPositive("MaxQueueWait", d))
	return option(func(s *settings) { s.MaxQueueWait = d })
}

// Aging raises every waiter by one priority level per step, so that low priorities are not starved. The steps
// count from when the line formed, so a later waiter's first one may be short. The default is no aging.
func Aging(step time.Duration) LimiterOption {
	must(checkPositive("Aging step", step))
	return option(func(s *settings) { s.Aging = step })
}

// NoLearning leaves only the configured limits and the waits that a service names. By default a limiter also learns
// a service's limit from its refusals, and a [Transport] on it holds retries through an outage.
func NoLearning() LimiterOption {
	return forEveryKey(func(c *control.Config) { c.NoLearning = true })
}

// Breaker fails a key's calls with [ErrUnavailable], unsent, while that key is down. It is down once ten different
// calls in a row have failed, over at least a second. One call is then let through every 600 ms, and the first to
// succeed ends the outage. Cancellations and [Permanent] errors are not failures. The default is no breaker.
func Breaker() LimiterOption {
	return forEveryKey(func(c *control.Config) { c.Breaker = true })
}

// Adaptive finds each key's concurrency from its latency, under any configured limit. It is for services that queue
// and slow down instead of refusing, such as databases. Waiters keep their priorities, and those that cannot make their
// deadline are refused. See docs/overload.md. The default is off.
func Adaptive() LimiterOption {
	return forEveryKey(func(c *control.Config) { c.Adaptive = true })
}

// RetryBudget lets each key's retries be at most ratio times its first attempts over the last 10 to 20 seconds,
// plus 10, so that retries cannot multiply the load on a failing service. A call that finds the budget spent gives
// up with its last failure. Retries after throttling are not counted. The default is no budget.
func RetryBudget(ratio float64) LimiterOption {
	if ratio < 0 || math.IsNaN(ratio) {
		panic(invalid("RetryBudget ratio is %v, want at least 0", ratio))
	}
	return forEveryKey(func(c *control.Config) { c.RetryBudget = &ratio })
}
