package control

import "time"

// A turn is the first start after a call has been answered, when the service is likeliest to have room. That call's worker would
// take it with a new call every time, so a retry that has been overtaken waits for it and goes first.
type turn struct {
	lastAnswer Time
	isTaken    bool
}

func (t *turn) offer(now Time) { t.lastAnswer, t.isTaken = now, false }
func (t *turn) take()          { t.isTaken = true }

// admit waits only while an answer is due.
func (t *turn) admit(now Time, call *Call, latency time.Duration) Verdict {
	const dueWithin = 3 // times the usual latency
	if call.Load.InFlight == 0 || !t.isTaken {
		return Verdict{}
	}
	return Verdict{At: t.lastAnswer.Add(dueWithin * latency)}.sparing(call, latency, turnBit).laned(now)
}
