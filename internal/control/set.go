package control

import (
	"slices"
	"time"
)

// Config is the controllers that a key, or the total, has from the start.
type Config struct {
	Rates       []Rate
	RetryBudget *float64
}

// A Set is the controllers of one key, or of the total. Those that pushback calls for are added when it comes,
// so a key that has had none and has no configuration costs nothing.
type Set struct {
	all []Controller
}

// NewSet returns the controllers that config asks for.
func NewSet(config Config) Set {
	var s Set
	for _, rate := range config.Rates {
		if w := s.window(rate.Per); w == nil || rate.N < w.N {
			s.SetRate(rate)
		}
	}
	if config.RetryBudget != nil {
		s.all = append(s.all, &retryBudget{ratio: *config.RetryBudget})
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

// Admit says when all the controllers let call start.
func (s *Set) Admit(now Time, call *Call) (v Verdict) {
	for _, c := range s.all {
		v = v.And(c.Admit(now, call))
	}
	return v
}

// Started tells every controller.
func (s *Set) Started(now Time, call *Call) {
	for _, c := range s.all {
		c.Started(now, call)
	}
}

// Finished tells every controller.
func (s *Set) Finished(now Time, call *Call, result Result, advice *Advice) {
	for _, c := range s.all {
		c.Finished(now, call, result, advice)
	}
}

// IsPushback reports whether a key that has no controllers needs to hear of r.
func (r Result) IsPushback() bool { return r.Outcome == Throttled || r.Wait > 0 }

// Prepare adds the controllers that result calls for.
func (s *Set) Prepare(now Time, result Result) {
	if result.Wait > 0 && find[*pause](s) == nil {
		s.all = append(s.all, new(pause))
	}
	if result.Outcome == Throttled && find[*learner](s) == nil {
		s.all = append(s.all, new(learner))
	}
}

// Expiry is when a new Set would do as well, if nothing else happens.
func (s *Set) Expiry() (at Time) {
	for _, c := range s.all {
		at = max(at, c.Expiry())
	}
	return at
}

// DropExpired removes the controllers that pushback added and that no longer matter.
func (s *Set) DropExpired(now Time) {
	s.all = slices.DeleteFunc(s.all, func(c Controller) bool {
		switch c.(type) {
		case *pause, *learner:
			return c.Expiry() <= now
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
	if p := find[*pause](s); p != nil {
		learned.ResumesIn = p.left(now)
	}
	if l := find[*learner](s); l != nil && now < l.Expiry() {
		learned.Limit, learned.Rate = l.window, l.rate
	}
	return learned
}
