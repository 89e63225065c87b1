package control

import (
	"fmt"
	"time"
)

// A pause keeps the waits that the service asks for.
type pause struct {
	since        Time
	wait, spread time.Duration

	// A wait above MaxWait is too long to sit out. Once a run of calls is told one, later calls fail unsent.
	closedUntil Time
	nextProbe   Time // one call is let through then, in case the wait was a mistake
}

const closedProbe = time.Minute

func (p *pause) end() Time { return p.since.Add(p.wait).Add(p.spread) }

func (p *pause) left(now Time) time.Duration {
	if p.isClosed(now) {
		return p.closedUntil.Sub(now)
	}
	return max(p.wait-now.Sub(p.since), 0)
}

func (p *pause) isClosed(now Time) bool { return now < p.closedUntil }

func (p *pause) admit(now Time) Verdict {
	if p.isClosed(now) && now < p.nextProbe {
		return Verdict{Err: &ClosedError{p.closedUntil.Sub(now)}}
	}
	return Verdict{At: p.end(), Earliest: p.end()}
}

func (p *pause) started(now Time) { p.nextProbe = now.Add(closedProbe) }

func (p *pause) reopen() { p.closedUntil = 0 }

// keep is for a wait of at most MaxWait.
func (p *pause) keep(now Time, result Result) {
	if result.Wait > max(p.wait-now.Sub(p.since), 0) {
		p.since, p.wait, p.spread = now, result.Wait, result.Spread
	}
}

// close is for a wait above MaxWait.
func (p *pause) close(now Time, wait time.Duration) {
	p.closedUntil, p.nextProbe = now.Add(wait), now.Add(closedProbe)
}

func (p *pause) expiry() Time { return max(p.end(), p.closedUntil) }

// A ClosedError refuses a call because the service has asked for a wait above MaxWait.
type ClosedError struct{ Left time.Duration }

func (e *ClosedError) Error() string {
	return fmt.Sprintf("%v: it asked for no calls for another %v, which is above MaxWait", ErrUnavailable, e.Left.Round(time.Second))
}

func (e *ClosedError) Unwrap() error { return ErrUnavailable }
