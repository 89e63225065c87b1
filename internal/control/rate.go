package control

import (
	"math"
	"time"

	"github.com/ration/ration/internal/container"
)

// Unlimited is the count that no limit reaches.
const Unlimited = math.MaxInt

// A Rate is at most N starts in any span of Per.
type Rate struct {
	N   int
	Per time.Duration
}

// A rateWindow keeps a Rate. It remembers each start, because a token bucket lets nearly 2N through after an idle
// spell.
type rateWindow struct {
	Rate
	starts container.Ring[Time]
}

func (w *rateWindow) setLimit(n int) { w.N = n }

func (w *rateWindow) Admit(Time, *Call) Verdict {
	if w.starts.Len() < w.N {
		return Verdict{}
	}
	at := w.starts.At(w.starts.Len() - w.N).Add(w.Per)
	return Verdict{At: at, Earliest: at}
}

func (w *rateWindow) Started(now Time, _ *Call) {
	for w.starts.Len() > 0 && w.starts.At(0).Add(w.Per) <= now {
		w.starts.Pop()
	}
	w.starts.Push(now)
}

func (w *rateWindow) Finished(Time, *Call, Result, *Advice) {}

func (w *rateWindow) Expiry() Time {
	if w.starts.Len() == 0 {
		return 0
	}
	return w.starts.At(w.starts.Len() - 1).Add(w.Per)
}

func (w *rateWindow) Reset() { w.starts = container.Ring[Time]{} }
