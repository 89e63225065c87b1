package rationotel

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
)

// A backoff is one that has begun. Its true length is known only when its call comes back: a timer may be late, and a
// context or a queue may cut it short.
type backoff struct {
	start    time.Time
	planned  time.Duration
	cause    outcome
	priority int
}

// misfit is how far arrival is from the planned end.
func (b backoff) misfit(arrival time.Time) time.Duration {
	return (arrival.Sub(b.start) - b.planned).Abs()
}

// A retryID is all that events say about which call a retry belongs to. The calls of a fan-out may share one.
type retryID struct {
	trace   trace.TraceID
	parent  trace.SpanID
	key     string
	attempt int
}

// backoffs holds each back-off of a limiter's traced calls until the next attempt is started or refused, as it always is.
type backoffs struct {
	mu    sync.Mutex
	begun map[retryID][]backoff
}

func (s *backoffs) add(id retryID, b backoff) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.begun == nil {
		s.begun = map[retryID][]backoff{}
	}
	s.begun[id] = append(s.begun[id], b)
}

// take removes the back-off that best fits a call that came back at arrival. If it picks a sibling's, the two swap their
// ends, and their sum is still right.
func (s *backoffs) take(id retryID, arrival time.Time) (_ backoff, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	siblings := s.begun[id]
	if len(siblings) == 0 {
		return backoff{}, false
	}
	best := slices.MinFunc(siblings, func(a, b backoff) int { return cmp.Compare(a.misfit(arrival), b.misfit(arrival)) })
	if len(siblings) == 1 {
		delete(s.begun, id)
	} else {
		i := slices.Index(siblings, best)
		s.begun[id] = slices.Delete(siblings, i, i+1)
	}
	return best, true
}
