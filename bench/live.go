package main

import (
	"slices"
	"sync"
	"time"
)

// A liveCall is one of a steady stream. Its time counts from when it was due.
type liveCall struct {
	due, took time.Duration
	ok        bool
}

type liveCalls []liveCall

// arrive makes calls at a steady rate, whether or not earlier ones have ended, and waits for them.
func arrive(perSecond float64, lasting time.Duration, call func() (ok bool)) liveCalls {
	calls := make(liveCalls, int(perSecond*lasting.Seconds()))
	var wg sync.WaitGroup
	start := time.Now()
	for i := range calls {
		due := time.Duration(float64(i) / perSecond * float64(time.Second))
		time.Sleep(time.Until(start.Add(due)))
		wg.Go(func() {
			ok := call()
			calls[i] = liveCall{due, time.Since(start) - due, ok}
		})
	}
	wg.Wait()
	return calls
}

func (calls liveCalls) where(keep func(liveCall) bool) liveCalls {
	return slices.DeleteFunc(slices.Clone(calls), func(c liveCall) bool { return !keep(c) })
}

func (calls liveCalls) failures() liveCalls {
	return calls.where(func(c liveCall) bool { return !c.ok })
}

// failed is the share of calls that did.
func (calls liveCalls) failed() float64 { return float64(len(calls.failures())) / float64(len(calls)) }

// quantile is of the calls' times.
func (calls liveCalls) quantile(q float64) time.Duration {
	if len(calls) == 0 {
		return 0
	}
	times := make([]time.Duration, len(calls))
	for i, c := range calls {
		times[i] = c.took
	}
	slices.Sort(times)
	return times[int(q*float64(len(times)-1))].Round(time.Millisecond)
}
