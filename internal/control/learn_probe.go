package control

import "time"

// A prober decides when to try for more than the estimate. Probing ends in refusals, so it is paid for: each
// refusal by a number of calls, and each pause by a longer calm.
type prober struct {
	debt      float64 // calls to make before the next probe
	latest    Time    // when to probe even in debt, which a crawling pace would take too long to pay
	notBefore Time    // the end of the calm
	growth    float64 // per round; it rises while probing succeeds
}

const (
	refusalPrice = 50  // so about 2% of calls are refused
	mostCredit   = 160 // one wave
	pausePrice   = 15

	shortestRound = 8 // starts
	firstGrowth   = 0.03
	fastestGrowth = 0.7 // doubles in a round
)

// countStart reports whether it is time to probe.
func (p *prober) countStart(now Time) bool {
	p.debt = max(p.debt-1, -mostCredit)
	return (p.debt <= 0 || now >= p.latest) && now >= p.notBefore
}

// charge keeps debts from piling up, above all for waves that a probe of its own did not cause.
func (p *prober) charge(now Time, refusals float64, pause time.Duration, probing bool) {
	if p.debt = min(p.debt, 3*refusalPrice) + refusals*refusalPrice; !probing {
		p.debt = min(p.debt, 5*refusalPrice)
	}
	p.notBefore = now.Add(pausePrice * min(pause, 20*time.Second))
}

// restart begins the wait for the next probe. Going over a rate may cost an outage, so after such a probe the wait
// is longer. Otherwise room that another client took may soon be free again.
func (p *prober) restart(now Time, age time.Duration, rateProbeFailed bool) {
	shortest := 1500 * time.Millisecond
	if rateProbeFailed {
		shortest = 5 * time.Second
	}
	p.growth, p.latest = 0, now.Add(max(shortest, age/5))
}

// step is the factor by which one start raises the limit, in a round of so many starts.
func (p *prober) step(round, most float64) float64 {
	p.growth = min(max(p.growth*(1+0.8/round), firstGrowth), most)
	return 1 + p.growth/round
}
