package ration

import (
	"context"
	"math/rand/v2"
	"time"
)

// A Delay says how long to wait after an attempt, counted from 1, that returned err. The functions that make one
// panic on a bad argument.
type Delay func(attempt int, err error) time.Duration

// Fixed always waits d.
func Fixed(d time.Duration) Delay {
	must(checkDuration("d", d))
	return func(int, error) time.Duration { return d }
}

// Random waits between min and max, both included.
func Random(min, max time.Duration) Delay {
	must(checkDuration("min", min))
	if max < min {
		panic(invalid("max is %v, below min of %v", max, min))
	}
	return func(int, error) time.Duration { return between(min, max) }
}

// Exponential waits up to base after the first attempt and doubles that each time, up to max. Each wait is drawn
// from the upper half of that span, so that callers who failed together do not retry together.
func Exponential(base, max time.Duration) Delay {
	if base <= 0 || max <= 0 {
		panic(invalid("base is %v and max is %v, want both above 0", base, max))
	}
	return func(attempt int, _ error) time.Duration {
		span := min(base, max)
		for ; attempt > 1 && span < max; attempt-- {
			span += min(span, max-span)
		}
		return between(span-span/2, span)
	}
}

func between(low, high time.Duration) time.Duration {
	return low + time.Duration(rand.Uint64N(uint64(high-low)+1))
}

func checkDuration(name string, d time.Duration) error {
	if d < 0 {
		return invalid("%s is %v, want at least 0", name, d)
	}
	return nil
}

// sleep returns the context's error if that has ended, before or meanwhile.
func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return contextError(ctx)
}
