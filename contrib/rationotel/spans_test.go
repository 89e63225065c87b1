package rationotel_test

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/ration/ration"
)

func TestWaitsAndBackoffsAreChildSpans(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l, origin := s.limiter(1).Key("a"), time.Now()
		go ration.Do(t.Context(), l, taking(300*ms, nil))
		time.Sleep(100 * ms)
		policy := ration.RetryPolicy{Backoff: ration.Fixed(200 * ms)}
		require.NoError(t, inTurn(ration.WithPriority(s.traced(), 7), l, policy, taking(50*ms, errSecret), taking(50*ms, nil)))

		require.Equal(t, []string{"ration.wait 100ms to 300ms", "ration.backoff 350ms to 550ms"}, s.timeline(origin))
		for i, span := range s.recorder.Ended() {
			assert.Equal(t, s.recorder.Started()[0].SpanContext(), span.Parent())
			assert.Subset(t, span.Attributes(), []attribute.KeyValue{
				attribute.String("ration.limiter", "default"), attribute.String("ration.key", "a"),
				attribute.Int("ration.attempt", i+1), attribute.Int("ration.priority", 7),
			})
		}
		assert.EqualValues(t, 1, s.metrics()["retries a default"])
	})
}

func TestSpansEndWithTheCall(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l, origin := s.limiter(1, ration.MaxQueueWait(time.Second)), time.Now()
		ctx, cancel := context.WithCancel(s.traced())
		time.AfterFunc(time.Second, cancel)
		require.Error(t, inTurn(ctx, l, ration.RetryPolicy{Backoff: ration.Fixed(time.Minute)}, taking(0, errSecret)))
		l.Pause()
		l.Acquire(s.traced())

		require.Equal(t, []string{"ration.backoff 0s to 1s", "ration.wait 1s to 2s"}, s.timeline(origin))
		assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: "queue_full"}, s.recorder.Ended()[1].Status())
	})
}

func TestNoSpanWithoutAWaitOrARecordingParent(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l := s.limiter(1)
		ration.Do(s.traced(), l, taking(time.Second, nil))
		unsampled, _ := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample())).Tracer("").Start(t.Context(), "")
		for _, ctx := range []context.Context{t.Context(), unsampled} {
			l.Pause()
			time.AfterFunc(time.Second, l.Resume)
			require.NoError(t, inTurn(ctx, l, ration.RetryPolicy{}, taking(0, errSecret), taking(0, nil)))
		}
		assert.Len(t, s.recorder.Started(), 1, "only the caller's own")
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestSpansAccountForAllOfASlowRequest(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l := s.limiter(1)
		replies := []*http.Response{
			{StatusCode: http.StatusBadGateway},
			{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"2"}}},
			{StatusCode: http.StatusOK},
		}
		base := roundTripper(func(req *http.Request) (*http.Response, error) {
			_, span := s.TracerProvider.Tracer("test").Start(req.Context(), "send")
			defer span.End()
			time.Sleep(ms)
			reply := replies[0]
			replies, reply.Body = replies[1:], http.NoBody
			return reply, nil
		})
		go ration.Do(t.Context(), l, taking(300*ms, nil))
		synctest.Wait()
		end := time.Now()
		get(t, s.traced(), &ration.Transport{Base: base, Limiter: l}, "http://api.test/")

		for _, span := range s.recorder.Ended() {
			assert.Equal(t, end, span.StartTime(), "no gap or overlap before %s", span.Name())
			end = span.EndTime()
		}
		assert.Equal(t, time.Now(), end)
		assert.GreaterOrEqual(t, len(s.recorder.Ended()), 6)
	})
}

func TestAPauseThatIsSpentInLineIsShownOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		origin, policy := time.Now(), ration.RetryPolicy{Backoff: ration.Fixed(ms)}
		require.NoError(t, inTurn(s.traced(), s.limiter(1), policy, taking(0, ration.Throttled(nil, time.Second)), taking(0, nil)))
		assert.Equal(t, []string{"ration.wait 0s to 1s"}, s.timeline(origin))
	})
}

func TestABackoffEndsWhenItsTaskLeavesTheQueue(t *testing.T) {
	type queue = *ration.PriorityQueue[int]
	type future = *ration.Future[int]
	for name, stop := range map[string]func(queue, future, trace.Span){
		"Cancel": func(_ queue, f future, _ trace.Span) { f.Cancel() },
		"Clear":  func(q queue, _ future, _ trace.Span) { q.Clear() },
		"after the parent has ended": func(_ queue, f future, parent trace.Span) {
			parent.End()
			f.Cancel()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *sdk) {
				l, ctx, origin := s.limiter(1), s.traced(), time.Now()
				l.Pause()
				time.AfterFunc(time.Second, l.Resume)
				q := ration.NewPriorityQueue[int](l)
				f, err := q.Submit(ctx, ration.Task[int]{Run: taking(0, errSecret), Retry: &ration.RetryPolicy{Backoff: ration.Fixed(time.Hour)}})
				require.NoError(t, err)
				time.Sleep(3 * time.Second)
				stop(q, f, trace.SpanFromContext(ctx))

				assert.Subset(t, s.timeline(origin), []string{"ration.wait 0s to 1s", "ration.backoff 1s to 3s"})
			})
		})
	}
}

func TestCallsUnderOneSpanKeepTheirOwnBackoffs(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l, ctx, origin := s.limiter(8), s.traced(), time.Now()
		var calls sync.WaitGroup
		for i, backoff := range []time.Duration{900 * ms, 300 * ms, 0, 500 * ms} {
			calls.Go(func() {
				fail := taking(time.Duration(i)*10*ms, errSecret)
				assert.NoError(t, inTurn(ctx, l, ration.RetryPolicy{Backoff: ration.Fixed(backoff)}, fail, taking(0, nil)))
			})
		}
		calls.Wait()
		assert.Equal(t, []string{"ration.backoff 10ms to 310ms", "ration.backoff 30ms to 530ms", "ration.backoff 0s to 900ms"}, s.timeline(origin))
	})
}

func TestAHedgeEndsNoOtherCallsBackoff(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l, policy := s.limiter(8), ration.RetryPolicy{Hedge: 0.05, Backoff: ration.Fixed(0)}
		warmUp(t, l, policy)
		ctx, origin, hedges := s.traced(), time.Now(), s.metrics()["hedges default"]
		var calls sync.WaitGroup
		calls.Go(func() {
			inTurn(ctx, l, ration.RetryPolicy{Backoff: ration.Fixed(time.Minute)}, taking(0, errSecret), taking(0, nil))
		})
		require.NoError(t, inTurn(ctx, l, policy, taking(ms, errSecret), taking(time.Hour, nil), taking(0, nil)))
		calls.Wait()
		require.Equal(t, hedges+1, s.metrics()["hedges default"])
		assert.Equal(t, []string{"ration.backoff 0s to 1m0s"}, s.timeline(origin))
	})
}

func TestABackoffFollowsAnAttemptAndItsHedge(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l, policy := s.limiter(8), ration.RetryPolicy{Hedge: 0.05, Backoff: ration.Fixed(time.Second)}
		warmUp(t, l, policy)
		origin := time.Now()
		require.NoError(t, inTurn(s.traced(), l, policy, taking(time.Second, errSecret), taking(0, errSecret), taking(0, nil)))
		assert.Equal(t, []string{"ration.backoff 1s to 2s"}, s.timeline(origin))
	})
}

// This runs on the real clock, on which even getting a free slot takes time.
func TestGettingAFreeSlotAddsNoSpan(t *testing.T) {
	s := newSDK(t)
	l, ctx := s.limiter(4), s.traced()
	q := ration.NewPriorityQueue[int](l)
	for range 100 {
		require.NoError(t, inTurn(ctx, l, ration.RetryPolicy{Backoff: ration.Fixed(0)}, taking(0, errSecret), taking(0, nil)))
		_, err := q.Submit(ctx, ration.Task[int]{Run: taking(0, nil)})
		require.NoError(t, err)
		require.NoError(t, q.Wait(t.Context()))
	}
	assert.Zero(t, len(s.recorder.Ended()))
}
