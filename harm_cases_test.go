package ration_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

var quick = latency{mean: 50 * ms}

func live(lasting time.Duration) workload {
	return workload{perSecond: 200, lasting: lasting, deadline: 2 * time.Second}
}

// busiestSecond is the most requests that were sent in one.
func (r harmResult) busiestSecond() (most int) {
	counts := map[time.Duration]int{}
	for _, at := range r.api.sent {
		counts[at/time.Second]++
		most = max(most, counts[at/time.Second])
	}
	return most
}

func TestRandomRefusalsAreLeftToRetries(t *testing.T) {
	bubble(t, "live", func(t *testing.T) {
		r := live(30 * time.Second).withRation(&faultyAPI{fault: atRandom, status: 503, share: 0.2, latency: quick})
		assert.Less(t, r.failed(), 0.01)
	})
	bubble(t, "a job", func(t *testing.T) {
		job := workload{calls: 5000, workers: 64}
		with := func(status int) time.Duration {
			return job.withRation(&faultyAPI{fault: atRandom, status: status, share: 0.3, latency: quick}).took
		}
		assert.Less(t, with(503), with(502)*3/2)
	})
	bubble(t, "a few with a wait", func(t *testing.T) {
		api := &faultyAPI{fault: atRandom, status: 429, retryAfter: true, share: 0.01, latency: quick}
		ours, plain := live(30*time.Second).withRation(api), live(30*time.Second).withPlain(api)
		assert.Equal(t, plain.disturbed(0), ours.disturbed(0))
	})
}

func TestOneBadRouteOrCredentialSparesTheRest(t *testing.T) {
	for _, fault := range []faultKind{badRoute, badCredential} {
		for _, status := range []int{429, 503} {
			bubble(t, string(fault)+" "+strconv.Itoa(status), func(t *testing.T) {
				api := &faultyAPI{fault: fault, status: status, retryAfter: status == 429, share: 0.1, latency: quick}
				assert.Zero(t, live(30*time.Second).withRation(api).disturbed(0))
			})
		}
	}
}

func TestOutages(t *testing.T) {
	downFor := func(d time.Duration, status int) *faultyAPI {
		return &faultyAPI{fault: outage, status: status, from: 5 * time.Second, until: 5*time.Second + d, latency: quick}
	}
	bubble(t, "a short one is over when it ends", func(t *testing.T) {
		api, load := downFor(3*time.Second, 503), workload{perSecond: 50, lasting: 20 * time.Second, deadline: 2 * time.Second}
		assert.Zero(t, load.withRation(api).disturbed(api.until+time.Second))
	})
	bubble(t, "live calls do not pile up", func(t *testing.T) {
		r := workload{perSecond: 200, lasting: 75 * time.Second}.withRation(downFor(time.Minute, 503))
		assert.Less(t, r.mostOpen, 1000)
		assert.LessOrEqual(t, r.busiestSecond(), 6*200)
	})
	for _, status := range []int{500, 503, connectionRefused} {
		bubble(t, "live calls do not multiply "+strconv.Itoa(status), func(t *testing.T) {
			r := live(70 * time.Second).withRation(downFor(time.Minute, status))
			assert.LessOrEqual(t, len(r.api.sent), len(r.calls)*13/10)
		})
		bubble(t, "a job loses nothing "+strconv.Itoa(status), func(t *testing.T) {
			assert.Zero(t, workload{calls: 10_000, workers: 64}.withRation(downFor(45*time.Second, status)).failed())
		})
	}
	bubble(t, "a job gives up after MaxWait", func(t *testing.T) {
		r := workload{calls: 7000, workers: 64}.withRation(downFor(time.Hour, 502))
		assert.Less(t, r.took, 3*time.Minute)
	})
	for _, others := range []int{60, 100, 1000} {
		bubble(t, "whatever other keys have been used: "+strconv.Itoa(others), func(t *testing.T) {
			r := workload{calls: 600, workers: 16}.run(&faultyAPI{fault: outage, status: 503, from: time.Second, until: 61 * time.Second, latency: quick},
				func(api http.RoundTripper) http.RoundTripper {
					l := ration.NewLimiter(ration.Unlimited)
					for i := range others {
						require.NoError(t, do(t.Context(), l.Key(strconv.Itoa(i)), succeed))
					}
					return &ration.Transport{Base: api, Limiter: l}
				})
			assert.Zero(t, r.failed())
		})
	}
}

func steadyAPI(a *limitedAPI) *limitedAPI {
	a.latency, a.roundTrip, a.random = quick, 2*ms, rand.New(rand.NewPCG(1, 1))
	return a
}

// lostBy runs a job on each of some replicas, and adds up the calls that they lose.
func lostBy(t *testing.T, replicas, calls, workers int, newTransport func() *ration.Transport) int {
	var lost gauge
	var wg sync.WaitGroup
	for range replicas {
		wg.Go(func() {
			tr := newTransport()
			lost.add(runJob(calls, workers, func(i int) bool { return fetch(tr, item(t.Context(), i)) }))
		})
	}
	wg.Wait()
	return lost.started()
}

func TestThrottlingLosesNothing(t *testing.T) {
	aMinute := func(n float64) *limitedAPI { return &limitedAPI{kind: fixedWindow, rate: n / 60, period: time.Minute} }
	for name, c := range map[string]struct {
		api                      *limitedAPI
		replicas, calls, workers int
		option                   ration.LimiterOption
	}{
		"one worker on a quota":   {aMinute(60), 1, 300, 1, nil},
		"four workers on a quota": {aMinute(60), 1, 300, 4, nil},
		"many on a small quota":   {&limitedAPI{kind: fixedWindow, rate: 3, period: 10 * time.Second}, 1, 3000, 50, nil},
		"replicas on two slots":   {&limitedAPI{kind: slots, slots: 2}, 3, 600, 16, nil},
		"replicas on a quota":     {aMinute(540), 6, 400, 16, nil},
		"with a retry budget":     {&limitedAPI{kind: fixedWindow, rate: 20, period: time.Second, style: retryAfter}, 1, 300, 64, ration.RetryBudget(0.1)},
		"without learning":        {aMinute(60), 1, 300, 4, ration.NoLearning()},
	} {
		bubble(t, name, func(t *testing.T) {
			api := steadyAPI(c.api)
			assert.Zero(t, lostBy(t, c.replicas, c.calls, c.workers, func() *ration.Transport {
				if c.option == nil {
					return &ration.Transport{Base: api}
				}
				return &ration.Transport{Base: api, Limiter: ration.NewLimiter(ration.Unlimited, c.option)}
			}))
		})
	}
}

func TestAHostsLimitIsLearnedWhenEveryRequestIsDifferent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, before := steadyAPI(&limitedAPI{kind: slots, slots: 8}), liveHeap()
		tr := &ration.Transport{Base: api}
		assert.Zero(t, runJob(20_000, 64, func(i int) bool {
			word := strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, strconv.Itoa(i))
			req := request(t.Context(), http.MethodGet, nil)
			req.URL.Path = "/" + word
			req.Header.Set("Authorization", "Signature "+word)
			return fetch(tr, req)
		}))
		assert.Less(t, api.refused, 2000)
		assert.Less(t, liveHeap()-before, int64(1<<20))
		tr.CloseIdleConnections()
	})
}

func TestOneWaitTeachesNothing(t *testing.T) {
	bubble(t, "streams that stay open", func(t *testing.T) {
		var requests atomic.Int64
		tr, start := &ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
			time.Sleep(20 * ms)
			if requests.Add(1) == 1 {
				return reply(429, nil, "Retry-After: 1"), nil
			}
			return reply(200, text("a stream")), nil
		})}, time.Now()
		for i := range 500 {
			resp, err := tr.RoundTrip(item(t.Context(), i))
			require.NoError(t, err)
			defer resp.Body.Close()
		}
		assert.Less(t, time.Since(start), 12*time.Second)
	})
	bubble(t, "a later job", func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited)
		require.Error(t, do(t.Context(), l, func(context.Context) error { return ration.Throttled(errBoom, time.Second) }))
		time.Sleep(50 * time.Second)
		start := time.Now()
		assert.Zero(t, runJob(640, 64, func(int) bool { return do(t.Context(), l, lasting(20*ms)) == nil }))
		assert.Equal(t, 200*ms, time.Since(start))
	})
}

// closing calls a function when it is closed.
type closing struct {
	io.Reader
	onClose func()
}

func (c closing) Close() error { c.onClose(); return nil }

func TestOpenBodiesCountOnlyIfTheServiceCountsThem(t *testing.T) {
	for name, counts := range map[string]bool{"it does": true, "it does not": false} {
		bubble(t, name, func(t *testing.T) {
			var busy, refused atomic.Int64
			tr, start := &ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
				if busy.Add(1) > 8 {
					busy.Add(-1)
					refused.Add(1)
					time.Sleep(ms)
					return reply(429, nil), nil
				}
				time.Sleep(20*ms + rand.N(ms))
				free := sync.OnceFunc(func() { busy.Add(-1) })
				if !counts {
					free()
				}
				return reply(200, closing{strings.NewReader("a stream"), free}), nil
			})}, time.Now()
			assert.Zero(t, runJob(4000, 200, func(i int) bool {
				resp, err := tr.RoundTrip(item(t.Context(), i))
				time.Sleep(100*ms + rand.N(200*ms))
				return err == nil && resp.Body.Close() == nil && resp.StatusCode == 200
			}))
			ideal := 4000 / 8 * 20 * ms
			if counts {
				ideal *= 11
			}
			assert.Less(t, time.Since(start), ideal*14/10)
			assert.Less(t, refused.Load(), int64(600))
		})
	}
}

func TestReplicasReturnFromAWaitAtDifferentTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var returns journal[time.Duration]
		start := time.Now()
		api := base(func(*http.Request) (*http.Response, error) {
			if time.Since(start) == 0 {
				return reply(429, nil, "Retry-After: 10"), nil
			}
			returns.add(time.Since(start))
			return reply(200, nil), nil
		})
		assert.Zero(t, lostBy(t, 30, 1, 1, func() *ration.Transport { return &ration.Transport{Base: api} }))
		assert.GreaterOrEqual(t, slices.Min(returns.all()), 10*time.Second)
		assert.Greater(t, slices.Max(returns.all())-slices.Min(returns.all()), 500*ms)
	})
}

func TestAWaitAboveMaxWaitClosesTheHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int64
		start := time.Now()
		tr := &ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
			requests.Add(1)
			if time.Since(start) < 90*time.Second { // the wait was a mistake
				return reply(429, nil, "Retry-After: 2400"), nil
			}
			return reply(200, nil), nil
		})}
		var err error
		for range 1000 {
			_, err = getStatus(t.Context(), tr)
		}
		assert.Less(t, requests.Load(), int64(10))
		assert.ErrorIs(t, err, ration.ErrUnavailable)
		assert.ErrorContains(t, err, "40m0s")
		time.Sleep(2 * time.Minute)
		for range 2 {
			assert.True(t, fetch(tr, item(t.Context(), 1)))
		}
	})
}
