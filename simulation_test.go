package ration_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ration/ration"
)

var (
	scenarios = flag.Int("scenarios", 0, "how many scenarios each generator draws; 0: a few, for a quick run")
	firstSeed = flag.Uint64("seed", 1, "the seed of each generator's first scenario")
)

// A dice draws a scenario.
type dice struct{ *rand.Rand }

// between draws evenly on a logarithmic scale.
func (d dice) between(low, high float64) float64 { return low * math.Pow(high/low, d.Float64()) }

func (d dice) duration(low, high time.Duration) time.Duration {
	return time.Duration(d.between(float64(low), float64(high))).Round(ms)
}

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// eachDrawn runs scenarios in virtual time, one for each seed.
func eachDrawn(t *testing.T, quick int, test func(*testing.T, dice)) {
	if *scenarios > 0 {
		quick = *scenarios
	}
	t.Run("seed", func(t *testing.T) {
		for seed := *firstSeed; seed < *firstSeed+uint64(quick); seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) { test(t, dice{rand.New(rand.NewPCG(seed, 0))}) })
			})
		}
	})
}

// quantile is by the nearest rank.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(values))[int(math.Ceil(q*float64(len(values))))-1]
}

// A latency is how long a service takes to answer.
type latency struct {
	mean      time.Duration
	heavyTail bool
}

func (l latency) draw(r *rand.Rand) time.Duration {
	if l.heavyTail { // log-normal: one call in a hundred takes over six times the mean
		return time.Duration(float64(l.mean) * math.Exp(r.NormFloat64()-0.5))
	}
	return time.Duration(float64(l.mean) * (0.95 + 0.1*r.Float64()))
}

func item(ctx context.Context, i int) *http.Request {
	req := request(ctx, http.MethodGet, nil)
	req.URL.Path += "/" + strconv.Itoa(i)
	return req
}

// fetch reports whether the answer is a 200.
func fetch(via http.RoundTripper, req *http.Request) bool {
	resp, err := via.RoundTrip(req)
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func getStatus(ctx context.Context, tr *ration.Transport) (status int, err error) {
	resp, err := tr.RoundTrip(request(ctx, http.MethodGet, nil))
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

// runJob makes calls from so many workers, and returns how many were lost.
func runJob(calls, workers int, call func(i int) (ok bool)) (lost int) {
	var failures gauge
	_, _ = ration.Map(context.Background(), upTo(calls), workers, valued(func(_ context.Context, i int) error {
		if !call(i) {
			failures.add(1)
		}
		return nil
	}))
	return failures.started()
}

type limitKind string

const (
	slots         limitKind = "slots"
	bucket        limitKind = "bucket"
	fixedWindow   limitKind = "fixed window"
	slidingWindow limitKind = "sliding window"
	slotsAndRate  limitKind = "slots and a rate"
)

type refusalStyle string

const (
	bare429    refusalStyle = "429"
	retryAfter refusalStyle = "Retry-After"
	bare503    refusalStyle = "503"
)

// A limitedAPI is a service that enforces a limit.
type limitedAPI struct {
	kind      limitKind
	slots     float64       // for the kinds that have them
	rate      float64       // per second, for the others
	burst     float64       // of a bucket
	period    time.Duration // of a window
	latency   latency
	style     refusalStyle
	roundTrip time.Duration // of the network, which is all that a refusal takes
	noise     float64       // the share of calls that get a 503 at random
	badEvery  int           // one URL in so many is always refused, if it is not 0
	changeAt  int           // after so many accepted calls, the limit is multiplied by change
	change    float64
	random    *rand.Rand

	mu                sync.Mutex
	running           float64
	tokens            float64
	refilled          time.Time
	accepts           []time.Time // in the current window
	accepted, refused int
}

func (a *limitedAPI) quota() int { return max(int(a.rate*a.period.Seconds()), 1) }

// admit returns how long until there is room, or 0 if it has taken the call.
func (a *limitedAPI) admit(now time.Time) time.Duration {
	if a.slots > 0 && a.running+1 > a.slots {
		return time.Second
	}
	switch a.kind {
	case bucket, slotsAndRate:
		a.tokens, a.refilled = min(a.tokens+a.rate*now.Sub(a.refilled).Seconds(), a.burst), now
		if a.tokens < 1 {
			return time.Second
		}
		a.tokens--
	case fixedWindow, slidingWindow:
		frees := func(accept time.Time) time.Time {
			if a.kind == fixedWindow {
				accept = accept.Truncate(a.period)
			}
			return accept.Add(a.period)
		}
		for len(a.accepts) > 0 && !frees(a.accepts[0]).After(now) {
			a.accepts = a.accepts[1:]
		}
		if len(a.accepts) >= a.quota() {
			return frees(a.accepts[len(a.accepts)-a.quota()]).Sub(now)
		}
		a.accepts = append(a.accepts, now)
	}
	return 0
}

func (a *limitedAPI) isBad(item int) bool { return a.badEvery > 0 && item%a.badEvery == a.badEvery/2 }

func (a *limitedAPI) refusesAlways(req *http.Request) bool {
	return a.badEvery > 0 && a.isBad(itemOf(req))
}

func itemOf(req *http.Request) int {
	i, _ := strconv.Atoi(path.Base(req.URL.Path))
	return i
}

func (a *limitedAPI) RoundTrip(req *http.Request) (*http.Response, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	spend := func(d time.Duration) {
		a.mu.Unlock()
		defer a.mu.Lock()
		time.Sleep(d)
	}
	spend(time.Duration(a.random.Int64N(int64(a.latency.mean / 200)))) // the way there
	takes := a.latency.draw(a.random)
	refuse := func(status int, headers ...string) (*http.Response, error) {
		spend(a.roundTrip)
		return reply(status, http.NoBody, headers...), nil
	}
	if a.random.Float64() < a.noise {
		return refuse(http.StatusServiceUnavailable)
	}
	wait := time.Second
	if !a.refusesAlways(req) {
		if wait = a.admit(time.Now()); wait > 0 {
			a.refused++
		}
	}
	if wait > 0 {
		switch a.style {
		case retryAfter:
			return refuse(http.StatusTooManyRequests, fmt.Sprint("Retry-After: ", math.Ceil(wait.Seconds())))
		case bare503:
			return refuse(http.StatusServiceUnavailable)
		}
		return refuse(http.StatusTooManyRequests)
	}
	a.accepted++
	if a.accepted == a.changeAt {
		a.slots, a.rate, a.burst = math.Ceil(a.slots*a.change), a.rate*a.change, max(a.burst*a.change, 2)
	}
	a.running++
	spend(takes)
	a.running--
	return reply(http.StatusOK, http.NoBody), nil
}

// perSecond is the most that the service accepts in the long run.
func (a *limitedAPI) perSecond() float64 {
	switch a.kind {
	case slots:
		return a.slots / a.latency.mean.Seconds()
	case slotsAndRate:
		return min(a.rate, a.slots/a.latency.mean.Seconds())
	case bucket:
		return a.rate
	}
	return float64(a.quota()) / a.period.Seconds()
}

func (a *limitedAPI) String() string {
	return fmt.Sprintf("%s, %.3g/s, slots %g, burst %.3g, per %v, %+v, %s, round trip %v, noise %.2f, times %g",
		a.kind, a.perSecond(), a.slots, a.burst, a.period, a.latency, a.style, a.roundTrip, a.noise, a.change)
}
