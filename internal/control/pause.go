package control

import "time"

// A pause keeps the waits that the service asks for.
type pause struct {
	since Time
	wait  time.Duration
}

func (p *pause) left(now Time) time.Duration { return max(p.wait-now.Sub(p.since), 0) }

func (p *pause) Admit(Time, *Call) Verdict { return Verdict{At: p.Expiry(), Earliest: p.Expiry()} }

func (p *pause) Started(Time, *Call) {}

func (p *pause) Finished(now Time, _ *Call, result Result, advice *Advice) {
	if result.Wait > p.left(now) && result.Wait <= result.MaxWait {
		p.since, p.wait = now, result.Wait
	}
	advice.ResumeAt = max(advice.ResumeAt, p.Expiry())
}

func (p *pause) Expiry() Time { return p.since.Add(p.wait) }

func (p *pause) Reset() { *p = pause{} }
