package control

import (
	"math/rand/v2"
	"time"
)

// An outage is a spell in which the service refuses everything: a spent quota, or a service that is down. One
// call at a time goes to scout, at growing gaps, so that the rest keep their attempts.
type outage struct {
	dark     bool
	scouting bool // a scout is out, and has not been refused
	hopeless bool // it has lasted so long that calls are let through, to fail within their attempts, until one succeeds
	nextTry  Time
	usual    time.Duration // about how long recent outages and pauses lasted
}

const (
	longestScoutGap = 5 * time.Second
	patience        = 75 * time.Second // outlasts a quota that is reset each minute
	shortPatience   = 30 * time.Second // for a service that has never accepted a call
)

func (o *outage) refused(now, began Time, everServed bool) {
	lasted := now.Sub(began)
	o.dark, o.scouting, o.usual = true, false, max(o.usual, lasted)
	o.hopeless = o.hopeless || lasted > patience || lasted > shortPatience && !everServed
	// The jitter keeps replicas from scouting in step. The time is random enough to seed it.
	gap := min(max(lasted/2, o.usual/16), longestScoutGap)
	o.nextTry = now.Add(gap - time.Duration(rand.NewPCG(uint64(lasted), 0).Uint64()%uint64(gap/2+1)))
}

// started sends a scout, or ends the outage if the last one has had time to be refused and was not.
func (o *outage) started(now Time, verdictTime time.Duration) {
	if o.dark = o.dark && !o.scouting; o.dark {
		o.nextTry = now.Add(verdictTime)
	}
	o.scouting = o.dark
}

func (o *outage) newWave(pause time.Duration) {
	o.dark, o.scouting, o.usual = false, false, max(scale(o.usual, 0.9), pause/2)
}
