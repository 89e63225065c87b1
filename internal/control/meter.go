package control

import "time"

// A meter measures the rate of calls that are not refused, over the current period and if need be the one before.
// It counts a call when it starts, so that it does not lag behind a slow service.
type meter struct{ current, previous period }

type period struct {
	from  Time
	calls int
}

const (
	fairSample    = 16 // calls
	longestPeriod = 2 * time.Minute
)

func (m *meter) add(now Time) {
	if m.current.from == 0 {
		m.current.from, m.previous.from = now, now
	}
	if now.Sub(m.current.from) > longestPeriod {
		m.roll(now, 0)
	}
	m.current.calls++
}

// remove takes back a call that was added at the given time.
func (m *meter) remove(added Time) {
	if added >= m.current.from && m.current.calls > 0 {
		m.current.calls--
	} else if added >= m.previous.from && m.previous.calls > 0 {
		m.previous.calls--
	}
}

// roll starts a new period, if the current one has a fair sample and has lasted the given time.
func (m *meter) roll(now Time, atLeast time.Duration) {
	if m.current.calls >= fairSample && now.Sub(m.current.from) >= atLeast {
		m.previous, m.current = m.current, period{from: now}
	}
}

// since is when the older period began.
func (m *meter) since() Time { return m.previous.from }

// perSecond is taken over at least the given time.
func (m *meter) perSecond(now Time, atLeast time.Duration) float64 {
	p := m.current
	if p.calls < fairSample || now.Sub(p.from) < atLeast {
		p = period{m.previous.from, m.previous.calls + p.calls}
	}
	return float64(p.calls) / max(now.Sub(p.from), atLeast, time.Microsecond).Seconds()
}

// blend moves an average towards a sample. The first few count in full.
func blend(average, sample time.Duration, samples int) time.Duration {
	return average + (sample-average)/time.Duration(min(samples, 2*fairSample))
}

// interval is the time between starts at a rate.
func interval(perSecond float64) time.Duration { return scale(time.Second, 1/perSecond) }
