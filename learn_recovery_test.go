package ration_test

import (
	"context"
	"io"
	"net/http"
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

func getStatus(ctx context.Context, tr *ration.Transport) (status int, err error) {
	resp, err := tr.RoundTrip(request(ctx, http.MethodGet, nil))
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

// servedAfterIncident keeps 16 workers busy on a zero Transport. The service takes 100 ms a call, and after 2 s answers
// with refuse for the length of the outage. It returns how many calls succeed in the minute that starts at from.
func servedAfterIncident(t *testing.T, outage, from time.Duration, refuse func() *http.Response) int64 {
	start := time.Now()
	var served atomic.Int64
	tr := &ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
		if at := time.Since(start) - 2*time.Second; at > 0 && at < outage {
			return refuse(), nil
		}
		time.Sleep(100 * ms)
		served.Add(1)
		return reply(200, nil), nil
	})}
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	for range 16 {
		wg.Go(func() {
			for ctx.Err() == nil {
				_, _ = getStatus(ctx, tr)
			}
		})
	}
	time.Sleep(2*time.Second + from)
	served.Store(0)
	time.Sleep(time.Minute)
	return served.Load()
}

const healthyMinute = 16 * 600

func TestRecoveryAfterAnOutage(t *testing.T) {
	for _, outage := range seconds(20, 60, 90, 180) {
		bubble(t, outage.String(), func(t *testing.T) {
			served := servedAfterIncident(t, outage, outage+30*time.Second, func() *http.Response {
				time.Sleep(5 * ms)
				return reply(503, nil)
			})
			assert.Greater(t, served, int64(healthyMinute/2))
		})
	}
}

func TestRecoveryAfterSlowRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		served := servedAfterIncident(t, time.Minute, 90*time.Second, func() *http.Response {
			time.Sleep(5 * time.Second)
			return reply(503, nil)
		})
		assert.Greater(t, served, int64(healthyMinute/2))
	})
}

func TestStrayRefusalsTeachAQuietClientNoRate(t *testing.T) {
	for name, c := range map[string]struct {
		refusals int64
		header   []string
	}{"Retry-After": {1, []string{"Retry-After: 1"}}, "bare": {3, nil}} {
		bubble(t, name, func(t *testing.T) {
			var refusals atomic.Int64
			tr := &ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
				if time.Sleep(20 * ms); refusals.Add(-1) >= 0 {
					return reply(503, nil, c.header...), nil
				}
				return reply(200, nil), nil
			})}
			get := func(ctx context.Context, _ int) (int, error) { return getStatus(ctx, tr) }
			for range 2 {
				time.Sleep(50 * time.Second)
				refusals.Store(c.refusals)
				require.NoError(t, errOf(get(t.Context(), 0)))
			}
			start := time.Now()
			require.NoError(t, errOf(ration.Map(t.Context(), upTo(600), 64, get)))
			assert.Less(t, time.Since(start), 30*time.Second, "it takes 200 ms with no learner")
		})
	}
}

func TestAnOpenStreamDoesNotLengthenAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		tr := &ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
			if time.Sleep(20 * ms); calls.Add(1) == 2 {
				return reply(429, nil, "Retry-After: 60"), nil
			}
			return reply(200, io.NopCloser(strings.NewReader("ok"))), nil
		})}
		stream, err := tr.RoundTrip(request(t.Context(), http.MethodGet, nil))
		require.NoError(t, err)
		defer stream.Body.Close()
		start := time.Now()
		require.NoError(t, errOf(getStatus(t.Context(), tr)))
		assert.Less(t, time.Since(start), 70*time.Second)
	})
}

func TestALongDownloadDoesNotDelayLaterRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		tr := &ration.Transport{Base: base(func(*http.Request) (*http.Response, error) {
			if time.Sleep(20 * ms); calls.Add(1) <= 3 {
				return reply(503, nil), nil
			}
			return reply(200, text("ok")), nil
		})}
		open := func() io.Closer {
			resp, err := tr.RoundTrip(request(t.Context(), http.MethodGet, nil))
			require.NoError(t, err)
			return resp.Body
		}
		download := open()
		time.Sleep(100 * time.Second)
		download.Close()
		start := time.Now()
		for range 3 {
			defer open().Close()
		}
		assert.Less(t, time.Since(start), 10*time.Second)
	})
}

func TestOneCallThatAlwaysAsksForAWaitCostsOnlyItsPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		get := ration.Wrap(func(_ context.Context, i int) (int, error) {
			if time.Sleep(20 * ms); i == 100 {
				return 0, ration.Throttled(errBoom, time.Second)
			}
			return 0, nil
		}, ration.NewLimiter(ration.Unlimited), &ration.RetryPolicy{})
		start := time.Now()
		_, _ = ration.Map(t.Context(), upTo(2000), 64, func(ctx context.Context, i int) (int, error) {
			_, _ = get(ctx, i)
			return 0, nil
		})
		assert.Less(t, time.Since(start), 10*time.Second, "0.64 s of work and six pauses of 1 s")
	})
}
