package control

import (
	"errors"
	"slices"
	"time"

	"github.com/ration/ration/internal/container"
)

var errNoHedge = errors.New("ration: no hedge may be sent now")

// hedging is the controller that says when an attempt is slow enough to hedge, and keeps hedges to their share.
type hedging struct {
	times    container.Ring[time.Duration] // of recent attempts
	sorted   []time.Duration               // the same, as of a few attempts ago
	unsorted int
	budget   float64 // hedges that have been earned
	lastUsed Time
}

const (
	mostHedgeTimes = 512
	hedgeCalm      = 5 * time.Second // after a refusal, in which no hedge is sent
	mostBudget     = 10
	// A delay is set for fewer calls than the share, or chance would often find the budget spent. It has a margin, so that
	// calls that all take the same time are not hedged.
	aimedShare  = 0.8
	delayMargin = 1.1
)

func (h *hedging) Admit(_ Time, call *Call) Verdict {
	if call.IsHedge && h.budget < 1 {
		return Verdict{Err: errNoHedge}
	}
	return Verdict{}
}

func (h *hedging) Started(now Time, call *Call) {
	if call.Hedge == 0 {
		return
	}
	h.lastUsed = now
	if call.IsHedge {
		h.budget--
		return
	}
	if call.Attempt == 1 {
		h.budget = min(h.budget+call.Hedge, mostBudget)
	}
	if n := len(h.sorted); n > 0 {
		call.HedgeAfter = scale(h.sorted[min(int(float64(n)*(1-aimedShare*call.Hedge)), n-1)], delayMargin)
	}
}

// Finished also counts an attempt that was cut short, if it had already proved slow.
func (h *hedging) Finished(now Time, call *Call, result Result, _ *Advice) {
	took := now.Sub(call.Start)
	if call.Hedge == 0 || call.IsHedge || result.Outcome != Success && (call.HedgeAfter == 0 || took < call.HedgeAfter) {
		return
	}
	if h.times.Len() == mostHedgeTimes {
		h.times.Pop()
	}
	h.times.Push(took)
	h.unsorted++
	if h.unsorted >= max(fairSample, h.times.Len()/8) {
		h.sort()
	}
}

func (h *hedging) sort() {
	h.sorted, h.unsorted = h.sorted[:0], 0
	for i := range h.times.Len() {
		h.sorted = append(h.sorted, *h.times.At(i))
	}
	slices.Sort(h.sorted)
}

func (h *hedging) Expiry() Time {
	if h.lastUsed == 0 {
		return 0
	}
	return h.lastUsed.Add(memory)
}

func (h *hedging) Reset() { *h = hedging{} }
