package ration_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ration/ration"
)

// These tests are about healthy calls that share a limiter or a host with calls in trouble.

func as(ctx context.Context, credential, path string) *http.Request {
	req := request(ctx, http.MethodGet, nil)
	req.URL.Path = path
	req.Header.Set("Authorization", credential)
	return req
}

// slowest makes ten calls a second, and returns the longest that one took. Each must succeed.
func slowest(t *testing.T, lasting time.Duration, call func(context.Context) (ok bool)) time.Duration {
	var times journal[float64]
	arrivals(10, lasting, func(int) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		start := time.Now()
		assert.True(t, call(ctx))
		times.add(float64(time.Since(start)))
	})
	return time.Duration(quantile(times.all(), 1))
}

func TestSeveralBadCredentialsOrRoutesSpareTheRest(t *testing.T) {
	for name, bad := range map[string][][2]string{
		"credentials": {{"bad1", "/items"}, {"bad2", "/items"}},
		"routes":      {{"good", "/bad/alice"}, {"good", "/bad/bob"}, {"good", "/bad/carol"}},
	} {
		for _, refusal := range []string{"", "Retry-After: 5", "Retry-After: 3600"} {
			bubble(t, name+" "+refusal, func(t *testing.T) {
				tr := &ration.Transport{Base: base(func(req *http.Request) (*http.Response, error) {
					time.Sleep(50 * ms)
					if strings.Contains(req.URL.Path+req.Header.Get("Authorization"), "bad") {
						return reply(503, nil, refusal), nil
					}
					return reply(200, nil), nil
				})}
				var wg sync.WaitGroup
				defer wg.Wait()
				for _, b := range bad {
					wg.Go(func() {
						time.Sleep(time.Second)
						runJob(100, 16, func(int) bool { return fetch(tr, as(t.Context(), b[0], b[1])) })
					})
				}
				assert.Equal(t, 50*ms, slowest(t, 30*time.Second, func(ctx context.Context) bool { return fetch(tr, as(ctx, "good", "/items")) }))
			})
		}
	}
}

func TestARoutesOwnQuotaLosesNothingBesideOtherTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		search := steadyAPI(&limitedAPI{kind: fixedWindow, rate: 1, period: time.Minute})
		tr := &ration.Transport{Base: base(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/search" {
				return search.RoundTrip(req)
			}
			return reply(200, nil), nil
		})}
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() {
			assert.Zero(t, runJob(300, 8, func(int) bool { return fetch(tr, as(t.Context(), "", "/search")) }))
		})
		assert.Zero(t, slowest(t, 5*time.Minute, func(ctx context.Context) bool { return fetch(tr, as(ctx, "", "/ping")) }))
	})
}

func TestInputsThatAlwaysTimeOutSlowNoOthers(t *testing.T) {
	eachDrawn(t, 4, func(t *testing.T, d dice) {
		usual, share, workers := d.duration(10*ms, 600*ms), d.between(0.01, 0.35), int(d.between(2, 200))
		hangs, hanging := d.badInputs(30*workers+500, share)
		jobTime := func(opts ...ration.LimiterOption) float64 {
			call, start := ration.Wrap(valued(func(ctx context.Context, i int) error {
				if hangs[i] {
					return takes(ctx, time.Hour)
				}
				return takes(ctx, usual)
			}), ration.NewLimiter(workers, opts...), &ration.RetryPolicy{Timeout: time.Second}), time.Now()
			assert.Equal(t, hanging, runJob(len(hangs), workers, func(i int) bool { return errOf(call(t.Context(), i)) == nil }))
			return time.Since(start).Seconds()
		}
		ratio := jobTime() / jobTime(ration.NoLearning())
		t.Logf("%.2f times as long: calls of %v, %.2f of them hang, %d workers", ratio, usual, share, workers)
		assert.Less(t, ratio, 1.5)
	})
}

// With under ten workers, all of them may be on such URLs at once, and no client could tell that from a spent quota.
func TestURLsThatAlwaysFailSlowNoOthersOnTheirRoute(t *testing.T) {
	const hangs = 0
	for name, status := range map[string]int{"hang": hangs, "429": 429, "503": 503} {
		t.Run(name, func(t *testing.T) {
			var ratios journal[float64]
			eachDrawn(t, 5, func(t *testing.T, d dice) {
				usual, share, workers := d.duration(10*ms, 600*ms), d.between(0.01, 0.35), int(d.between(10, 200))
				isBad, bad := d.badInputs(30*workers+500, share)
				service := base(func(req *http.Request) (*http.Response, error) {
					i := itemOf(req)
					if isBad[i] && status == hangs {
						return nil, takes(req.Context(), time.Hour)
					}
					time.Sleep(usual)
					if isBad[i] {
						return reply(status, nil), nil
					}
					return reply(200, nil), nil
				})
				jobTime := func(opts ...ration.LimiterOption) float64 {
					tr := &ration.Transport{Base: service, Limiter: ration.NewLimiter(ration.Unlimited, opts...), Retry: ration.RetryPolicy{Timeout: time.Second}}
					start := time.Now()
					assert.Equal(t, bad, runJob(len(isBad), workers, func(i int) bool { return fetch(tr, item(t.Context(), i)) }))
					return time.Since(start).Seconds()
				}
				ratio := jobTime() / jobTime(ration.NoLearning())
				t.Logf("%.2f times as long: calls of %v, %.2f of them %s, %d workers", ratio, usual, share, name, workers)
				ratios.add(ratio)
			})
			assert.Less(t, quantile(ratios.all(), 0.5), 1.5)
			if *scenarios > 0 { // one job's time varies with its back-offs, so a few can judge only the median
				assert.Less(t, quantile(ratios.all(), 1), 1.5)
			}
		})
	}
}

func TestARetryIsNotStarvedOnABusyLimiter(t *testing.T) {
	for name, opt := range map[string]ration.LimiterOption{"slots": ration.KeyLimit(8), "rate": ration.Rate(1, 30*ms)} {
		bubble(t, name, func(t *testing.T) {
			const unlucky = 200
			var tries, served atomic.Int64
			tr := &ration.Transport{Limiter: ration.NewLimiter(200, opt), Base: base(func(req *http.Request) (*http.Response, error) {
				time.Sleep(100*ms + time.Duration(served.Add(1)*7919%20_000)*time.Microsecond)
				if itemOf(req) == unlucky && tries.Add(1) <= 2 {
					return reply(429, nil), nil
				}
				return reply(200, nil), nil
			})}
			assert.Zero(t, runJob(2000, 16, func(i int) bool {
				start := time.Now()
				resp, err := tr.RoundTrip(item(t.Context(), i))
				if !assert.NoError(t, err) {
					return false
				}
				time.Sleep(time.Microsecond) // the slot comes free later than the answer
				assert.NoError(t, resp.Body.Close())
				return assert.Less(t, time.Since(start), 2*time.Second)
			}))
		})
	}
}

// badInputs draws which of n inputs are bad, and counts them.
func (d dice) badInputs(n int, share float64) (isBad []bool, bad int) {
	isBad = make([]bool, n)
	for i := range isBad {
		if isBad[i] = d.Float64() < share; isBad[i] {
			bad++
		}
	}
	return isBad, bad
}

func TestASlowServiceWithSomeFastFailuresIsNotDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, luck := ration.NewLimiter(ration.Unlimited, ration.Breaker()), rand.New(rand.NewPCG(1, 1)).Perm(3000)
		arrivals(100, 30*time.Second, func(i int) {
			fn := lasting(5 * time.Second)
			if luck[i]%10 == 0 {
				fn = alwaysFail
			}
			assert.NotErrorIs(t, do(t.Context(), l, fn), ration.ErrUnavailable)
		})
	})
}

func TestEverySpellOfRefusalsIsOverWhenItEnds(t *testing.T) {
	for _, c := range []struct {
		status int
		header string
		within time.Duration
	}{{503, "", time.Second}, {503, "Retry-After: 1", 4 * time.Second}, {429, "", 4 * time.Second}} {
		bubble(t, http.StatusText(c.status)+" "+c.header, func(t *testing.T) {
			const every, lasting = 45 * time.Second, 15 * time.Second
			start := time.Now()
			sinceSpell := func() time.Duration { return (time.Since(start) + lasting) % every }
			tr := &ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
				defer time.Sleep(50 * ms)
				if sinceSpell() < lasting {
					return reply(c.status, nil, c.header), nil
				}
				return reply(200, nil), nil
			})}
			arrivals(50, 3*every, func(i int) {
				began, isClear := time.Now(), sinceSpell() >= lasting+c.within
				if ok := fetch(tr, item(t.Context(), i)); isClear {
					assert.True(t, ok)
					assert.Equal(t, 50*ms, time.Since(began))
				}
			})
		})
	}
}

func TestAGuessDoesNotKillBehindCallsWithoutDeadlines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited)
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() {
			job(t, l, ration.RetryPolicy{}, 32, func(context.Context) error { return ration.Throttled(errBoom, 0) })
		})
		time.Sleep(10 * time.Second)
		assert.Less(t, slowest(t, 100*ms, func(ctx context.Context) bool { return do(ctx, l, succeed) == nil }), time.Second)
	})
}

func TestHeldRetriesCountTowardsNoBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited, ration.KeyLimit(100), ration.MaxQueue(50), ration.MaxQueueWait(time.Second))
		assert.NoError(t, l.Key("up").SetLimit(1))
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() {
			api := &faultyAPI{fault: outage, status: 502, from: time.Second, until: 30 * time.Second, latency: quick}
			assert.Zero(t, workload{calls: 5000, workers: 100}.run(api, func(api http.RoundTripper) http.RoundTripper {
				return &ration.Transport{Base: api, Limiter: l}
			}).failed())
		})
		time.Sleep(10 * time.Second)
		assert.Zero(t, runJob(100, 10, func(int) bool { return do(t.Context(), l.Key("up"), lasting(ms)) == nil }))
	})
}
