package control

import (
	"fmt"
	"math"
	"time"
)

// News is what an attempt has changed about its key. A field is empty if there is nothing to tell.
type News struct{ Learned, Down, Recovered string }

// A reporter remembers what observers have been told of a key, so that they hear only of changes that matter.
type reporter struct {
	told        Learned
	pausedUntil Time
	down        bool
}

func (r *reporter) news(now Time, learned Learned, down bool, result Result) (news News) {
	switch {
	case down && !r.down:
		news.Down = fmt.Sprintf("at least %d calls in a row have failed, and none has been answered for %v", callsToBeDown, timeToBeDown)
	case r.down && !down:
		news.Recovered = "a call has been answered"
	}
	r.down = down

	switch {
	case learned.ResumesIn > 0 && now >= r.pausedUntil:
		r.pausedUntil = now.Add(learned.ResumesIn)
		news.Learned = fmt.Sprintf("calls wait for %v, as the service has asked", learned.ResumesIn.Round(time.Millisecond))
	case differs(float64(learned.Limit), float64(r.told.Limit)) || differs(learned.Rate, r.told.Rate):
		r.told = learned
		news.Learned = describe(learned) + ", " + cause(result)
	}
	return news
}

// differs ignores the steps by which a limit is probed.
func differs(value, told float64) bool { return math.Abs(value-told) > min(value, told)/2 }

func describe(learned Learned) string {
	switch {
	case learned.Rate > 0:
		return fmt.Sprintf("calls are held to %.3g a second", learned.Rate)
	case learned.Limit > 0:
		return fmt.Sprintf("calls are held to %d at once", learned.Limit)
	}
	return "no learned limit holds calls back any more"
}

func cause(result Result) string {
	switch {
	case result.TimedOut:
		return "as attempts are timing out"
	case result.Outcome == Throttled:
		return "as the service is throttling"
	case result.Outcome == Overloaded:
		return "as the service is answering 503"
	}
	return "going by recent answers"
}

// Obstacle names what s may be holding calls back for, or is empty. So many slots are in flight.
func (s *Set) Obstacle(now Time, inFlight int) string {
	switch learned, h := s.Learned(now), find[*health](s); {
	case h != nil && h.down:
		return "an outage"
	case learned.ResumesIn > 0:
		return "a wait that the service asked for"
	case learned.Limit > 0 && inFlight >= learned.Limit:
		return "a learned limit"
	case learned.Rate > 0:
		return "a learned rate"
	case s.mostCost > 0 || find[*rateWindow](s) != nil:
		return "a rate or a quota"
	}
	return ""
}
