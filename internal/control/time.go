package control

import (
	"math"
	"time"
)

// A Time is a reading of a monotonic clock. Zero is always in the past.
type Time int64

// Never is later than any reading.
const Never = Time(math.MaxInt64)

// Add stops at Never.
func (t Time) Add(d time.Duration) Time { return t + min(Time(d), Never-max(t, 0)) }

// Sub is the time from earlier to t.
func (t Time) Sub(earlier Time) time.Duration { return time.Duration(t - earlier) }

// scale stops at the longest Duration.
func scale(d time.Duration, by float64) time.Duration {
	if scaled := float64(d) * by; scaled < math.MaxInt64 {
		return time.Duration(scaled)
	}
	return math.MaxInt64
}
