package ration_test

import (
	"context"
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

const (
	in2019 = "Date: Mon, 05 Aug 2019 09:27:00 GMT\n"
	in2023 = "Date: Tue, 14 Nov 2023 22:13:20 GMT\n"
)

var pushbackHeaders = []struct {
	lines     string
	wait      time.Duration
	onSuccess bool // it means the same on a 200
}{
	{"Retry-After: 120", 120 * time.Second, false},
	{"Retry-After: 2.0", 2 * time.Second, false},
	{"Retry-After: 3, 3", 3 * time.Second, false},
	{"Retry-After: 1\nRetry-After: 4", 4 * time.Second, false},
	{in2019 + "Retry-After: Mon, 05 Aug 2019 09:27:05 GMT", 5 * time.Second, false},
	{in2019 + "Retry-After: Monday, 05-Aug-19 09:27:05 GMT", 5 * time.Second, false},
	{in2019 + "Retry-After: Mon Aug  5 09:27:05 2019", 5 * time.Second, false},
	{in2019 + "Retry-After: Mon, 05 Aug 2019 09:27:05 UTC", 5 * time.Second, false},
	{in2019 + "Retry-After: Mon, 05 Aug 2019 11:27:05 +0200", 5 * time.Second, false},
	{"Retry-After: Sat, 01 Jan 2000 00:00:07 GMT", 7 * time.Second, false},
	{"retry-after-ms: 1500\nRetry-After: 2", 1500 * ms, false},
	{"x-ms-retry-after-ms: 1500\nRetry-After: 2", 1500 * ms, false},
	{in2023 + "x-ratelimit-remaining: 0\nx-ratelimit-reset: 1700000090", 90 * time.Second, true},
	{in2023 + "x-rate-limit-remaining: 0\nx-rate-limit-reset: 1700000001500", 1500 * ms, true},
	{in2023 + "x-ratelimit-remaining: 0\nx-ratelimit-reset: 2023-11-14T22:13:29Z", 9 * time.Second, true},
	{"x-ratelimit-remaining: 0.0\nx-ratelimit-reset: 946684830", 30 * time.Second, true},
	{"X-RateLimit-Remaining: 0\nX-RateLimit-Reset-After: 64.57\nX-RateLimit-Reset: 946684899", 64570 * ms, true},
	{"RateLimit-Remaining: 0\nRateLimit-Reset: 50", 50 * time.Second, true},
	{in2023 + "RateLimit-Remaining: 0\nRateLimit-Reset: 1700000050", 50 * time.Second, true},
	{"RateLimit: limit=10, remaining=0, reset=10", 10 * time.Second, true},
	{`RateLimit: "default";r=0;t=30`, 30 * time.Second, true},
	{`RateLimit: "default"; a=0; w=30`, 30 * time.Second, true},
	{`RateLimit: "day";r=9;t=99, "a,b";r=0;t=30;pk=:YQ==:`, 30 * time.Second, true},
	{`RateLimit: "default";r=50;t=30`, 0, true},
	{`RateLimit: "x;r=0;t=9;";r=1`, 0, true},
	{in2023 + "x-ratelimit-remaining: 1\nx-ratelimit-reset: 1700000090", 0, true},
	{in2023 + "x-ratelimit-remaining: 0\nx-ratelimit-reset: 1600000000", 0, true},
	{"x-ratelimit-reset-tokens: 6m0s", 0, true},
	{"Retry-After: 0", 0, true}, {"Retry-After: -1", 0, true}, {"Retry-After: NaN", 0, true},
	{"Retry-After: 1e3", 0, true}, {"Retry-After: soon", 0, true},
	{in2019 + "Retry-After: Mon, 05 Aug 2019 09:26:00 GMT", 0, true},
}

// waitsAfter returns how long a response made its own retry wait, and for how long it paused its key.
func waitsAfter(t *testing.T, status int, lines string, maxWait time.Duration) (retryWait, pause time.Duration) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	l := ration.NewLimiter(1).Key("k")
	_, _ = (&ration.Transport{
		Limiter: l,
		Retry: ration.RetryPolicy{Backoff: ration.Fixed(0), MaxWait: maxWait, OnRetry: func(_ int, _ error, wait time.Duration) {
			retryWait = wait
			cancel()
		}},
		Base: base(func(*http.Request) (*http.Response, error) {
			return reply(status, nil, strings.Split(lines, "\n")...), nil
		}),
	}).RoundTrip(request(ctx, "GET", nil))
	return retryWait, l.Stats().ResumesIn
}

func TestPushbackHeaders(t *testing.T) {
	for _, c := range pushbackHeaders {
		bubble(t, c.lines, func(t *testing.T) {
			for _, status := range []int{403, 429, 503} {
				retryWait, pause := waitsAfter(t, status, c.lines, 0)
				assert.Equal(t, c.wait, retryWait, status)
				assert.Equal(t, c.wait, pause, status)
			}
			_, pause := waitsAfter(t, 200, c.lines, 0)
			assert.Equal(t, map[bool]time.Duration{true: c.wait}[c.onSuccess], pause)
			retryWait, _ := waitsAfter(t, 502, c.lines, 0)
			assert.Equal(t, c.wait, retryWait)
			for _, status := range []int{200, 429} {
				_, pause = waitsAfter(t, status, c.lines, time.Second)
				assert.Zero(t, pause, "a wait above MaxWait pauses nobody")
			}
		})
	}
}

func TestASpentQuotaHoldsTheNextRequestBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var starts journal[time.Duration]
		note := timing(&starts)
		client := &http.Client{Transport: &ration.Transport{Base: base(func(req *http.Request) (*http.Response, error) {
			return reply(200, nil, `RateLimit: "default";r=0;t=30`), note(req.Context())
		})}}
		for _, address := range []string{"http://a.test", "http://b.test", "http://c.test", "http://a.test"} {
			require.NoError(t, errOf(client.Get(address)))
		}
		assert.Equal(t, seconds(0, 0, 0, 30), starts.all())
	})
}

func FuzzPushbackHeaders(f *testing.F) {
	for _, c := range pushbackHeaders {
		f.Add(c.lines)
	}
	f.Add("Retry-After: 99999999999999999999999\nRateLimit: r=0;t=9223372036.854775807")
	f.Fuzz(func(t *testing.T, lines string) {
		synctest.Test(t, func(t *testing.T) {
			retryWait, pause := waitsAfter(t, 429, lines, math.MaxInt64)
			require.GreaterOrEqual(t, retryWait, time.Duration(0))
			require.Equal(t, retryWait, pause)
			_, limited := waitsAfter(t, 429, lines, time.Minute)
			if pause <= time.Minute {
				require.Equal(t, pause, limited)
			} else { // a second quota that is spent may return sooner
				require.LessOrEqual(t, limited, time.Minute)
			}
			_, onSuccess := waitsAfter(t, 200, lines, time.Minute)
			require.True(t, 0 <= onSuccess && onSuccess <= time.Minute)
		})
	})
}
