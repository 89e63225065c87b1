package ration_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

func withBreaker(api http.RoundTripper) http.RoundTripper {
	return &ration.Transport{Base: api, Limiter: ration.NewLimiter(ration.Unlimited, ration.Breaker())}
}

func TestABreakerShedsAnOutage(t *testing.T) {
	const from, until = 5 * time.Second, 65 * time.Second
	for name, c := range map[string]struct {
		fault            faultKind
		status           int
		opensIn, closeIn time.Duration
	}{
		"500":     {outage, 500, 2 * time.Second, time.Second},
		"503":     {outage, 503, 2 * time.Second, time.Second},
		"refused": {outage, connectionRefused, 2 * time.Second, time.Second},
		"a hang":  {hang, 0, 3 * time.Second, 2 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			r := live(75*time.Second).run(&faultyAPI{fault: c.fault, status: c.status, from: from, until: until, latency: quick}, withBreaker)
			whileOpen := func(at time.Duration) bool { return from+c.opensIn <= at && at < until }
			calls, waited, sent := 0, 0, 0
			for _, call := range r.calls {
				if whileOpen(call.began) {
					calls++
					waited += int(min(call.took, 1))
				}
			}
			for _, at := range r.api.sent {
				if whileOpen(at) {
					sent++
				}
			}
			assert.Less(t, sent, calls/100)
			assert.LessOrEqual(t, waited, sent)
			assert.Zero(t, r.disturbed(until+c.closeIn))
		})
	}
}

func TestABreakerIsNotTrippedByRandomFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := live(time.Minute).run(&faultyAPI{fault: atRandom, status: 500, share: 0.3, latency: quick}, withBreaker)
		assert.Less(t, r.failed(), 0.01)
	})
}

// failFor makes ten calls a second.
func failFor(t *testing.T, l *ration.Limiter, d time.Duration, call func() error) (unavailable int) {
	for range d / (100 * ms) {
		if errors.Is(call(), ration.ErrUnavailable) {
			unavailable++
		}
		time.Sleep(100 * ms)
	}
	assert.Zero(t, l.Stats().Waiting)
	return unavailable
}

func TestABreakerOpensForEveryKindOfCallAndOnlyOnItsKey(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		l := ration.NewLimiter(4, ration.Breaker())
		failFor(t, l, 2*time.Second, func() error { return do(t.Context(), l.Key("down"), alwaysFail) })
		assert.ErrorIs(t, errors.Join(do(t.Context(), l.Key("down"), alwaysFail), d.call(t.Context(), l.Key("down"), mustNotRun(t))), ration.ErrUnavailable)
		assert.NoError(t, d.call(t.Context(), l.Key("up"), succeed))
	})
}

func TestABreakerCountsOnlyTheServicesFailures(t *testing.T) {
	for name, call := range map[string]func(*ration.Limiter) error{
		"not found": func(l *ration.Limiter) error {
			return do(context.Background(), l, func(context.Context) error { return ration.Permanent(errBoom) })
		},
		"cancelled": func(l *ration.Limiter) error {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			return do(ctx, l, func(context.Context) error { cancel(); return ctx.Err() })
		},
	} {
		bubble(t, name, func(t *testing.T) {
			l := ration.NewLimiter(4, ration.Breaker())
			assert.Zero(t, failFor(t, l, 10*time.Second, func() error { return call(l) }))
		})
	}
}

func TestAProbeThatNeverEndsDoesNotKeepABreakerOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(4, ration.Breaker())
		require.Positive(t, failFor(t, l, 3*time.Second, func() error { return do(t.Context(), l, alwaysFail) }))
		time.Sleep(time.Second)
		probe := occupy(t, l)
		defer probe.Release()
		time.Sleep(time.Second)
		assert.Zero(t, failFor(t, l, time.Second, func() error { return do(t.Context(), l, succeed) }))
	})
}
