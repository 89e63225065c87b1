package ration_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ration/ration"
)

type vendor string

const (
	openAI    vendor = "OpenAI"
	anthropic vendor = "Anthropic"
	gitHub    vendor = "GitHub"
)

// A statingAPI states its quota on every response. GitHub's is calls in a fixed window, and the others' is tokens in a
// bucket that refills. A request's cost is the last segment of its path.
type statingAPI struct {
	vendor   vendor
	quota    int
	period   time.Duration
	latency  latency
	resource string

	mu                sync.Mutex
	random            *rand.Rand
	used              float64
	usedAt            time.Time
	accepted, refused int
}

func (a *statingAPI) charge(cost float64) (status int, headers []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now, quota := time.Now(), float64(a.quota)
	if a.vendor != gitHub {
		a.used = max(a.used-quota*now.Sub(a.usedAt).Seconds()/a.period.Seconds(), 0)
	} else if cost = 1; a.usedAt.Truncate(a.period) != now.Truncate(a.period) {
		a.used = 0
	}
	a.usedAt, status = now, http.StatusOK
	if a.used+cost > quota {
		a.refused++
		status = http.StatusTooManyRequests
	} else {
		a.accepted++
		a.used += cost
	}
	left, full := int(quota-a.used), time.Duration(a.used/quota*float64(a.period))
	switch a.vendor {
	case openAI:
		return status, []string{fmt.Sprint("x-ratelimit-limit-tokens:", a.quota), fmt.Sprint("x-ratelimit-remaining-tokens:", left),
			fmt.Sprint("x-ratelimit-reset-tokens:", full.Round(ms))}
	case anthropic:
		return status, []string{fmt.Sprint("anthropic-ratelimit-tokens-limit:", a.quota),
			fmt.Sprint("anthropic-ratelimit-tokens-remaining:", 1000*int(math.Round(float64(left)/1000))),
			"anthropic-ratelimit-tokens-reset:" + now.Add(full).Format(time.RFC3339)}
	}
	return status, []string{fmt.Sprint("x-ratelimit-limit:", a.quota), fmt.Sprint("x-ratelimit-remaining:", left),
		fmt.Sprint("x-ratelimit-reset:", now.Truncate(a.period).Add(a.period).Unix()), "x-ratelimit-resource:" + a.resource}
}

func (a *statingAPI) RoundTrip(req *http.Request) (*http.Response, error) {
	a.mu.Lock()
	if a.random == nil {
		a.random = rand.New(rand.NewPCG(1, 1))
	}
	there, needs := time.Duration(a.random.Int64N(int64(5*ms))), a.latency.draw(a.random)
	a.mu.Unlock()
	time.Sleep(there)
	cost, _ := strconv.ParseFloat(path.Base(req.URL.Path), 64)
	status, headers := a.charge(cost)
	if status != http.StatusOK {
		needs = 20 * ms
	}
	time.Sleep(needs)
	return reply(status, nil, append(headers, "Date:"+time.Now().UTC().Format(http.TimeFormat))...), nil
}

// A hint is what a request shows of its cost.
type hint string

const (
	noHint   hint = "nothing"
	bodySize hint = "its size"
	estimate hint = "WithCost"
)

func prompt(t *testing.T, cost int, shows hint) *http.Request {
	req := item(t.Context(), cost)
	switch shows {
	case bodySize:
		req.ContentLength = int64(200 + 3*cost)
	case estimate:
		req = req.WithContext(costing(t.Context(), cost*3/2))
	}
	return req
}

func TestStatedQuotasAreKept(t *testing.T) {
	for _, c := range []struct {
		name              string
		vendors           []vendor
		replicas          int
		slowdown, refused float64
	}{
		{"tokens", []vendor{openAI, anthropic}, 1, 1.1, 0.02},
		{"counts", []vendor{gitHub}, 1, 1.1, 0},
		{"replicas", []vendor{openAI, anthropic, gitHub}, 4, 1.15, 0.05},
	} {
		t.Run(c.name, func(t *testing.T) {
			var slowdowns, refused journal[float64]
			eachDrawn(t, 10, func(t *testing.T, d dice) {
				a := &statingAPI{vendor: oneOf(d, c.vendors...), quota: int(d.between(1e5, 2e6)), period: time.Minute, random: d.Rand}
				a.latency = latency{d.duration(200*ms, 5*time.Second), d.IntN(2) == 0}
				costs, total := drawPrompts(d, a.quota)
				if a.vendor == gitHub {
					a.quota, a.latency.mean = int(d.between(64, 500)), a.latency.mean/10
					costs = make([]int, 10*a.quota)
					total = len(costs)
				}
				// There are workers enough to use the quota twice over.
				workers := max(int(d.between(16, 64)), int(float64(len(costs))/5*a.latency.mean.Minutes())) / c.replicas
				shows, start := oneOf(d, noHint, bodySize, estimate), time.Now()
				var next, lost atomic.Int64
				var wg sync.WaitGroup
				for range c.replicas {
					tr := &ration.Transport{Base: a}
					wg.Go(func() {
						lost.Add(int64(runJob(len(costs)/c.replicas, workers, func(int) bool { return fetch(tr, prompt(t, costs[next.Add(1)-1], shows)) })))
					})
				}
				wg.Wait()
				ideal := float64(total-a.quota)/float64(a.quota) + a.latency.mean.Minutes()
				slowdown, share := time.Since(start).Minutes()/ideal, float64(a.refused)/float64(a.accepted+a.refused)
				t.Logf("%.2fx, %.0f%% refused, %d lost: %s, %d a minute, %+v, %d calls that show %s, %d workers",
					slowdown, 100*share, lost.Load(), a.vendor, a.quota, a.latency, len(costs), shows, workers)
				assert.Zero(t, lost.Load())
				slowdowns.add(slowdown)
				refused.add(share)
			})
			t.Logf("time over ideal: median %.2f, 9 in 10 %.2f, worst %.2f; refused: median %.1f%%, 9 in 10 %.1f%%, worst %.1f%%",
				quantile(slowdowns.all(), 0.5), quantile(slowdowns.all(), 0.9), quantile(slowdowns.all(), 1),
				100*quantile(refused.all(), 0.5), 100*quantile(refused.all(), 0.9), 100*quantile(refused.all(), 1))
			assert.LessOrEqual(t, quantile(slowdowns.all(), 0.9), c.slowdown)
			assert.LessOrEqual(t, quantile(refused.all(), 0.9), c.refused)
		})
	}
}

func TestTheLastFewCallsOfAQuotaAreNotOverrun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &statingAPI{vendor: gitHub, quota: 60, period: time.Minute, latency: quick, used: 56, usedAt: time.Now()}
		tr := &ration.Transport{Base: a}
		assert.True(t, fetch(tr, item(t.Context(), 0)))
		assert.Zero(t, runJob(50, 50, func(i int) bool { return fetch(tr, item(t.Context(), i)) }))
		assert.Zero(t, a.refused)
	})
}

func TestAQuotaThatReturnsTooLateFailsCallsUnsent(t *testing.T) {
	for name, used := range map[string]float64{"spent already": 100, "spent on the way": 50} {
		bubble(t, name, func(t *testing.T) {
			a := &statingAPI{vendor: gitHub, quota: 100, period: 40 * time.Minute, latency: quick, used: used, usedAt: time.Now()}
			tr, start := &ration.Transport{Base: a}, time.Now()
			assert.Equal(t, 900+int(used), runJob(1000, 4, func(i int) bool { return fetch(tr, item(t.Context(), i)) }))
			assert.Less(t, a.refused, 10)
			assert.Less(t, time.Since(start), 5*time.Second)
			_, err := tr.RoundTrip(item(t.Context(), 1))
			assert.ErrorIs(t, err, ration.ErrUnavailable)
			assert.ErrorContains(t, err, "another 40m")
		})
	}
}

func TestAStatedQuotaBelongsToItsCredentialAndResource(t *testing.T) {
	for name, key := range map[string]func(*http.Request) string{"the default key": nil, "one key": func(*http.Request) string { return "" }} {
		bubble(t, name, func(t *testing.T) {
			search := &statingAPI{vendor: gitHub, quota: 10, period: time.Minute, latency: latency{mean: ms}, resource: "search"}
			core := &statingAPI{vendor: gitHub, quota: 5000, period: time.Hour, latency: latency{mean: ms}, resource: "core"}
			tr := &ration.Transport{Key: key, Base: base(func(req *http.Request) (*http.Response, error) {
				if strings.HasPrefix(req.URL.Path, "/search") && req.Header.Get("Authorization") == "a" {
					return search.RoundTrip(req)
				}
				return core.RoundTrip(req)
			})}
			var wg sync.WaitGroup
			defer wg.Wait()
			wg.Go(func() {
				assert.Zero(t, runJob(25, 5, func(int) bool { return fetch(tr, as(t.Context(), "a", "/search/issues")) }))
			})
			time.Sleep(time.Second)
			start := time.Now()
			assert.Zero(t, runJob(60, 20, func(i int) bool {
				return fetch(tr, as(t.Context(), "b", "/search/issues")) && fetch(tr, as(t.Context(), "a", "/repos/"+strings.Repeat("x", i%20+1)))
			}))
			assert.Less(t, time.Since(start), time.Second)
			assert.Zero(t, search.refused)
		})
	}
}

func TestCallsThatReachNoServiceSpendNoStatedQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &statingAPI{vendor: gitHub, quota: 100, period: time.Hour, latency: quick}
		tr := &ration.Transport{Base: base(func(req *http.Request) (*http.Response, error) {
			if a.accepted < 3 {
				return a.RoundTrip(req)
			}
			return reply(200, nil, "X-From-Cache: 1"), nil
		})}
		assert.Zero(t, runJob(300, 1, func(i int) bool { return fetch(tr, item(t.Context(), i)) }))
	})
}

func TestACountThatStopsNothingIsIgnored(t *testing.T) {
	for _, lines := range []string{
		"x-ratelimit-limit-tokens: 9000\nx-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 0s",
		"x-ratelimit-limit-tokens: 9000\nx-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 8760h",
		"x-ratelimit-limit: 0\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 3600",
	} {
		bubble(t, lines, func(t *testing.T) {
			tr, start := &ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
				time.Sleep(100 * ms)
				return reply(200, nil, strings.Split(lines, "\n")...), nil
			})}, time.Now()
			assert.Zero(t, runJob(200, 10, func(i int) bool { return fetch(tr, item(t.Context(), i)) }))
			assert.Equal(t, 2*time.Second, time.Since(start))
		})
	}
}

func TestTwoModelsOnOneRouteLoseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		models := []*statingAPI{{vendor: openAI, quota: 30_000}, {vendor: openAI, quota: 2_000_000}}
		for _, m := range models {
			m.period, m.latency = time.Minute, quick
		}
		tr := &ration.Transport{Base: base(func(req *http.Request) (*http.Response, error) { return models[len(req.URL.RawQuery)].RoundTrip(req) })}
		assert.Zero(t, runJob(1000, 32, func(i int) bool {
			req := prompt(t, 500, noHint)
			req.URL.RawQuery = "x"[:min(i%5, 1)]
			return fetch(tr, req)
		}))
	})
}
