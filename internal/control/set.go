package control

import (
	"cmp"
	"slices"
	"time"
)

// Config is the controllers that a key, or the total, has from the start.
type Config struct {
	Rates, Quotas []Rate
	RetryBudget   *float64
	NoLearning    bool
	Observed      bool // so that Advice has News
	Adaptive      bool
	Breaker       bool
}

// AddQuota does nothing if n is Unlimited.
func (c *Config) AddQuota(n int, per time.Duration) {
	if n != Unlimited {
		c.Quotas = append(c.Quotas, Rate{n, per})
	}
}

// A Set is the controllers of one key, or of the total. Those that pushback calls for are added when it comes,
// so a key that has had none and has no configuration costs nothing.
type Set struct {
	all        []Controller
	noLearning bool
	reporter   *reporter // nil unless it is observed
	mostCost   int       // 0 without quotas
}

// NewSet returns the controllers that config asks for.
func NewSet(config Config) Set {
	s := Set{noLearning: config.NoLearning}
	for _, rate := range config.Rates {
		if w := s.window(rate.Per); w == nil || rate.N < w.N {
			s.SetRate(rate)
		}
	}
	for _, rate := range config.Quotas {
		s.all = append(s.all, &quota{Rate: rate})
		s.mostCost = min(cmp.Or(s.mostCost, rate.N), rate.N)
	}
	if config.RetryBudget != nil {
		s.all = append(s.all, &retryBudget{ratio: *config.RetryBudget})
	}
	if config.Observed {
		s.reporter = new(reporter)
	}
	if config.Adaptive {
		s.all = append(s.all, newAdaptive())
	}
	if config.Breaker {
		s.all = append(s.all, &health{breaker: true})
	}
	return s
}

// find returns s's first controller of type C, or nil.
func find[C Controller](s *Set) (found C) {
	for _, c := range s.all {
		if match, ok := c.(C); ok {
			return match
		}
	}
	return found
}

// Empty reports whether s has no controllers, and so need not be told anything but pushback.
func (s *Set) Empty() bool { return len(s.all) == 0 }

// MostCost is the smallest quota, or 0 if there is none.
func (s *Set) MostCost() int { return s.mostCost }

// Admit says when all the controllers let call start.
func (s *Set) Admit(now Time, call *Call) (v Verdict) {
	for _, c := range s.all {
		v = v.And(c.Admit(now, call))
	}
	return v
}

// Rations reports whether one call's start is known to come at another's cost.
func (s *Set) Rations() bool {
	p, a := find[*pushback](s), find[*adaptive](s)
	return a != nil && a.isEnforced() || s.mostCost > 0 || find[*rateWindow](s) != nil || p != nil && p.isProven()
}

// SlowRun is how long a call should have left when it starts, if the slower ones take so long. Where a service is known to
// queue, one that starts with little to spare would often add to the load and then time out.
func (s *Set) SlowRun(seen time.Duration) time.Duration {
	const margin = 8
	if a := find[*adaptive](s); a != nil && a.isProven {
		return scale(seen, margin)
	}
	return seen
}

// Started tells every controller.
func (s *Set) Started(now Time, call *Call) {
	for _, c := range s.all {
		c.Started(now, call)
	}
}

// Finished tells every controller.
func (s *Set) Finished(now Time, call *Call, result Result, advice *Advice) {
	advice.History = call.History
	advice.History.lastStart = call.Start
	if advice.History.firstFailure == 0 {
		advice.History.firstFailure = now
	}
	for _, c := range s.all {
		c.Finished(now, call, result, advice)
	}
	if s.reporter != nil {
		h := find[*health](s)
		if news := s.reporter.news(now, s.Learned(now), h != nil && h.down, result); news != (News{}) {
			advice.News = new(news)
		}
	}
}

// Released is told when a call that started has given back its slots.
func (s *Set) Released(now Time, call *Call) {
	if p := find[*pushback](s); p != nil {
		p.released(now, call)
	}
}

// PrepareFor adds the controllers that a call asks for, before it starts.
func (s *Set) PrepareFor(traits *Traits) {
	if traits.Hedge > 0 && find[*hedging](s) == nil {
		s.all = append(s.all, new(hedging))
	}
	if traits.HasTimeout && !s.noLearning {
		s.PrepareForPushback()
	}
	if !traits.IsRequest {
		return
	}
	if find[*stated](s) == nil { // first, as it tells pushback which refusals it explains
		s.all = slices.Insert(s.all, 0, Controller(new(stated)))
	}
	s.PrepareForPushback()
	if traits.RidesOutages && !s.noLearning && find[*health](s) == nil {
		s.all = append(s.all, new(health))
	}
}

// PrepareForPushback adds the controller for it. That comes early, so that health has the last word on a retry.
func (s *Set) PrepareForPushback() {
	if find[*pushback](s) == nil {
		at := slices.IndexFunc(s.all, func(c Controller) bool { return c == find[*stated](s) }) + 1
		s.all = slices.Insert(s.all, at, Controller(&pushback{learns: !s.noLearning, isAdaptive: find[*adaptive](s) != nil}))
	}
}

// Expiry is when a new Set would do as well, if nothing else happens.
func (s *Set) Expiry() (at Time) {
	for _, c := range s.all {
		at = max(at, c.Expiry())
	}
	return at
}

// DropExpired removes the controllers that were added on the way and no longer matter.
func (s *Set) DropExpired(now Time) {
	s.all = slices.DeleteFunc(s.all, func(c Controller) bool {
		switch c := c.(type) {
		case *pushback, *stated, *hedging:
			return c.Expiry() <= now
		case *health:
			return c.Expiry() <= now && !c.breaker
		}
		return false
	})
}

// Reset forgets everything but the configuration.
func (s *Set) Reset() {
	for _, c := range s.all {
		c.Reset()
	}
	s.DropExpired(0)
	if s.reporter != nil {
		*s.reporter = reporter{}
	}
}

func (s *Set) window(per time.Duration) *rateWindow {
	for _, c := range s.all {
		if w, ok := c.(*rateWindow); ok && w.Per == per {
			return w
		}
	}
	return nil
}

// SetRate replaces the rate for one period. The starts that it has counted still count, so that a change cannot
// let a burst through.
func (s *Set) SetRate(rate Rate) {
	switch w := s.window(rate.Per); {
	case w != nil && rate.N == Unlimited:
		s.all = slices.DeleteFunc(s.all, func(c Controller) bool { return c == w })
	case w != nil:
		w.setLimit(rate.N)
	case rate.N != Unlimited:
		s.all = append(s.all, &rateWindow{Rate: rate})
	}
}

// SameRates reports whether s and other have the same rates.
func (s *Set) SameRates(other *Set) bool { return s.hasRatesOf(other) && other.hasRatesOf(s) }

func (s *Set) hasRatesOf(other *Set) bool {
	for _, c := range other.all {
		if theirs, ok := c.(*rateWindow); ok {
			if ours := s.window(theirs.Per); ours == nil || ours.N != theirs.N {
				return false
			}
		}
	}
	return true
}

// PerSecond is the most that the strictest rate allows in the long run.
func (s *Set) PerSecond() float64 {
	least := float64(Unlimited)
	for _, c := range s.all {
		if w, ok := c.(*rateWindow); ok {
			least = min(least, float64(w.N)/w.Per.Seconds())
		}
	}
	return least
}

// SpendRetry reports whether the retry budget, if there is one, allows another retry.
func (s *Set) SpendRetry(now Time) bool {
	budget := find[*retryBudget](s)
	return budget == nil || budget.spend(now)
}

// Learned is what pushback has taught a key. A field is zero if it does not apply.
type Learned struct {
	Limit     int
	Rate      float64 // starts per second
	ResumesIn time.Duration
}

// Learned describes the key now.
func (s *Set) Learned(now Time) (learned Learned) {
	if p := find[*pushback](s); p != nil {
		learned = p.learned(now)
	}
	if a := find[*adaptive](s); a != nil && a.lastMove != 0 {
		learned.Limit = min(cmp.Or(learned.Limit, Unlimited), int(a.limit))
	}
	if st := find[*stated](s); st != nil && learned.ResumesIn == 0 {
		learned.ResumesIn = st.resumesIn(now)
	}
	return learned
}
