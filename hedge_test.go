package ration_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

var hedging = ration.RetryPolicy{Hedge: 0.05}

// warmUp makes enough quick calls on l to learn a delay and earn some hedges.
func warmUp(t *testing.T, l *ration.Limiter) {
	call := ration.Wrap(ignoringInput(lasting(10*ms)), l, &hedging)
	for range 100 {
		require.NoError(t, errOf(call(t.Context(), 0)))
	}
}

// inTurn gives each attempt the next function.
func inTurn(attempts ...work) work {
	var made atomic.Int64
	return func(ctx context.Context) error { return attempts[made.Add(1)-1](ctx) }
}

func taking(d time.Duration, err error) work {
	return func(ctx context.Context) error {
		if cut := takes(ctx, d); cut != nil {
			return cut
		}
		return err
	}
}

func TestHedgingCutsTheTail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var times journal[float64]
		var attempts gauge
		luck := rand.New(rand.NewPCG(*firstSeed, 1)).Perm(30_000)
		var next atomic.Int64
		call := ration.Wrap(ignoringInput(func(ctx context.Context) error {
			attempts.add(1)
			n := luck[next.Add(1)]
			if n%50 == 0 {
				return takes(ctx, time.Second)
			}
			return takes(ctx, 9*ms+time.Duration(n%2000)*time.Microsecond)
		}), nil, &hedging)
		arrivals(200, 100*time.Second, func(i int) {
			start := time.Now()
			assert.NoError(t, errOf(call(t.Context(), i)))
			times.add(float64(time.Since(start)))
		})
		p99 := time.Duration(quantile(times.all(), 0.99))
		t.Logf("p99 %v, with %.1f%% more attempts", p99, float64(attempts.started())/200-100)
		assert.LessOrEqual(t, p99, 30*ms)
	})
}

func TestHedgingCannotStampede(t *testing.T) {
	bubble(t, "when all calls become slow", func(t *testing.T) {
		l := ration.NewLimiter(ration.Unlimited)
		warmUp(t, l)
		var attempts gauge
		call := ration.Wrap(ignoringInput(attempts.lasting(time.Second)), l, &hedging)
		arrivals(200, 30*time.Second, func(i int) { assert.NoError(t, errOf(call(t.Context(), i))) })
		t.Logf("%.1f%% more attempts", float64(attempts.started())/60-100)
		assert.LessOrEqual(t, attempts.started(), 6000*105/100)
	})
	bubble(t, "when the server is 90% busy", func(t *testing.T) {
		s := &silentServer{random: rand.New(rand.NewPCG(*firstSeed, 1)), capacity: 10, latency: latency{10 * ms, true}}
		defer s.stop()
		call := ration.Wrap(ignoringInput(s.call), nil, &hedging)
		var served gauge
		arrivals(900, 30*time.Second, func(i int) {
			if within(time.Second, func(ctx context.Context) error { return errOf(call(ctx, i)) }) {
				served.add(1)
			}
		})
		t.Logf("%.2f%% succeed", float64(served.started())/270)
		assert.GreaterOrEqual(t, served.started(), 27_000*99/100)
	})
}

func TestTheFirstAnswerWins(t *testing.T) {
	for name, c := range map[string]struct {
		first, hedge work
		took         time.Duration
		err          error
	}{
		"the hedge's":                {taking(time.Hour, nil), taking(10*ms, nil), 21 * ms, nil},
		"the first attempt's":        {taking(15*ms, nil), taking(time.Hour, nil), 15 * ms, nil},
		"after the hedge has failed": {taking(time.Second, nil), alwaysFail, time.Second, nil},
		"after the first has failed": {taking(15*ms, errBoom), taking(10*ms, nil), 21 * ms, nil},
		"a permanent error":          {taking(time.Hour, nil), taking(10*ms, ration.Permanent(errBoom)), 21 * ms, errBoom},
	} {
		t.Run(name, func(t *testing.T) {
			eachRetrier(t, "Retry", func(t *testing.T, r retrier, l *ration.Limiter) {
				require.NoError(t, l.SetLimit(2))
				warmUp(t, l)
				var running gauge
				var starts journal[time.Time]
				fn := inTurn(c.first, c.hedge)
				assert.ErrorIs(t, r.call(t.Context(), l, hedging, func(ctx context.Context) error {
					starts.add(time.Now())
					running.add(1)
					defer running.add(-1)
					return fn(ctx)
				}), c.err)
				assert.Equal(t, c.took, time.Since(starts.all()[0]))
				assert.Equal(t, 2, running.started())
				assert.Zero(t, running.running())
			})
		})
	}
}

func TestAHedgeIsNotSent(t *testing.T) {
	for name, c := range map[string]struct {
		limit   int
		option  ration.LimiterOption
		prepare func(*testing.T, *ration.Limiter)
	}{
		"without a free slot":  {1, ration.KeyLimit(1), nil},
		"without room in rate": {2, ration.Rate(101, time.Hour), nil},
		"without quota":        {2, ration.Quota(101, time.Hour), nil},
		"while throttled": {2, ration.KeyLimit(1), func(t *testing.T, l *ration.Limiter) {
			require.Error(t, do(t.Context(), l, func(context.Context) error { return ration.Throttled(nil, 0) }))
		}},
	} {
		bubble(t, name, func(t *testing.T) {
			l := ration.NewLimiter(c.limit, c.option, ration.Observe(func(e ration.Event) { assert.NotEqual(t, ration.Refused, e.Kind) }))
			warmUp(t, l)
			if c.prepare != nil {
				c.prepare(t, l)
			}
			call := ration.Wrap(ignoringInput(inTurn(taking(time.Second, nil), mustNotRun(t))), l, &hedging)
			assert.NoError(t, errOf(call(t.Context(), 0)))
		})
	}
}

func TestAHedgesPanicReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(2)
		warmUp(t, l)
		call := ration.Wrap(ignoringInput(inTurn(taking(time.Hour, nil), func(context.Context) error { panic(errBoom) })), l, &hedging)
		assert.ErrorIs(t, panicOf(func() { _, _ = call(t.Context(), 0) }).(error), errBoom)
		assertIdle(t, l)
	})
}

func TestHedgeNeedsSomewhereToLearn(t *testing.T) {
	assert.ErrorIs(t, errOf(ration.Retry(t.Context(), asFunc(mustNotRun(t)), hedging)), ration.ErrInvalid)
	assert.ErrorIs(t, panicOf(func() { _ = sequenceOfOne(t.Context(), nil, hedging, succeed) }).(error), ration.ErrInvalid)
	assert.ErrorIs(t, panicOf(func() { _ = batchOfOne(t.Context(), nil, &hedging, succeed) }).(error), ration.ErrInvalid)
	assert.ErrorIs(t, panicOf(func() { ration.Wrap(identity, nil, &ration.RetryPolicy{Hedge: 1.5}) }).(error), ration.ErrInvalid)
}

// untilCancelled is a body that, like a real one, fails once its request's context has ended.
type untilCancelled struct {
	io.Reader
	ctx context.Context
}

func (b untilCancelled) Read(p []byte) (int, error) {
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	return b.Reader.Read(p)
}

func TestTransportHedgesWhatItCouldRetry(t *testing.T) {
	for method, took := range map[string]time.Duration{"GET": 21 * ms, "PUT": 21 * ms, "POST": time.Second} {
		bubble(t, method, func(t *testing.T) {
			var requests atomic.Int64
			l := ration.NewLimiter(2).Key("api")
			tr := &ration.Transport{Limiter: l, Retry: hedging, Base: base(func(req *http.Request) (*http.Response, error) {
				assert.Equal(t, "data", readAll(t, req.Body))
				req.Body.Close()
				if err := takes(req.Context(), map[bool]time.Duration{true: time.Second, false: 10 * ms}[requests.Add(1) == 1]); err != nil {
					return nil, err
				}
				return reply(200, io.NopCloser(untilCancelled{strings.NewReader("answer"), req.Context()})), nil
			})}
			warmUp(t, l)
			start := time.Now()
			resp, err := tr.RoundTrip(request(t.Context(), method, strings.NewReader("data")))
			require.NoError(t, err)
			assert.Equal(t, took, time.Since(start))
			assert.Equal(t, "answer", readAll(t, resp.Body))
			assertIdle(t, l)
		})
	}
}

func TestAHedgeThatHangsDoesNotHoldUpARetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ration.NewLimiter(2)
		warmUp(t, l)
		call, start := ration.Wrap(ignoringInput(inTurn(taking(15*ms, errBoom), taking(time.Hour, nil), succeed)), l, &hedging), time.Now()
		assert.NoError(t, errOf(call(t.Context(), 0)))
		assert.Less(t, time.Since(start), 200*ms)
	})
}

func TestAResponseThatWaitsForTheOtherAttemptCannotDeadlockIt(t *testing.T) {
	for name, slowAttempt := range map[string]int64{"the hedge wins": 1, "the first wins": 2} {
		bubble(t, name, func(t *testing.T) {
			l := ration.NewLimiter(2)
			var attempts atomic.Int64
			tr := &ration.Transport{Limiter: l, Retry: hedging, Base: base(func(req *http.Request) (*http.Response, error) {
				if itemOf(req) != 0 {
					time.Sleep(10 * ms)
				} else if attempts.Add(1) != slowAttempt {
					time.Sleep(50 * ms)
				} else { // it ignores its cancellation, and needs the winner's slot
					time.Sleep(100 * ms)
					assert.ErrorIs(t, do(context.WithoutCancel(req.Context()), l.Weight(2), succeed), ration.ErrDeadlock)
				}
				return reply(200, text("ok")), nil
			})}
			for i := 100; i >= 0; i-- {
				assert.True(t, fetch(tr, item(t.Context(), i)))
			}
			assert.EqualValues(t, 2, attempts.Load())
			assertIdle(t, l)
		})
	}
}
