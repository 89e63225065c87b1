package control

// A stretch is the calls between two waits that the service named. Each refusal then costs a whole wait, so small cuts
// would find the pace too slowly. But the service allows a burst after a wait, and what it accepts beyond that shows
// its rate.
type stretch struct {
	from, to         Time // its first and last starts
	starts, refusals int  // the scope's, before it
	isOver           bool
	burst            int // the fewest calls that a stretch has had accepted, or 0
}

// started returns the rate that the last stretch has shown, if this call begins a new one, and otherwise 0.
func (s *stretch) started(now Time, seen *traffic) (rate float64) {
	if s.isOver {
		accepted := seen.starts - 1 - s.starts - (seen.total.refused - s.refusals)
		if s.burst > 0 && accepted > s.burst && s.to > s.from {
			rate = float64(accepted-s.burst) / s.to.Sub(s.from).Seconds()
		}
		if s.burst == 0 || 0 < accepted && accepted < s.burst {
			s.burst = max(accepted, 0)
		}
		*s = stretch{from: now, starts: seen.starts - 1, refusals: seen.total.refused, burst: s.burst}
	}
	s.to = now
	return rate
}

func (s *stretch) end() { s.isOver = true }
