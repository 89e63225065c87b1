package rationotel_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationotel"
)

func TestMetricsFollowTheCalls(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l := s.limiter(5, ration.KeyLimit(2))
		var calls sync.WaitGroup
		for range 3 {
			calls.Go(func() { ration.Do(t.Context(), l.Key("a"), taking(time.Second, nil)) })
		}
		calls.Go(func() { ration.Do(t.Context(), l, taking(time.Second, nil)) })
		synctest.Wait()
		assert.Equal(t, series{
			"running default": 3, "waiting default": 1, "limit default": 5, "wait.duration default": 0,
			"key.running a default": 2, "key.waiting a default": 1, "key.limit a default": 2, "wait.duration a default": 0,
		}, s.metrics())

		calls.Wait()
		require.NoError(t, l.SetLimit(ration.Unlimited))
		assert.Subset(t, s.metrics(), series{
			"running default": 0, "waiting default": 0, "finished default ok": 1,
			"wait.duration a default": 1, "run.duration a default": 3, "finished a default ok": 3,
		})
		assert.NotContains(t, s.metrics(), "limit default")
		runtime.KeepAlive(l)
	})
}

func TestOutcomesAreFixedWords(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l := s.limiter(1, ration.MaxQueueWait(time.Second))
		ration.Do(t.Context(), l, taking(0, errSecret))
		ration.Do(t.Context(), l, taking(0, ration.ErrQueueFull))
		ration.Do(t.Context(), l.Key("a"), taking(0, ration.Throttled(errSecret, 0)))
		assert.Panics(t, func() { ration.Do(t.Context(), l, func(context.Context) (int, error) { panic(errSecret) }) })
		ctx, cancel := context.WithTimeout(t.Context(), ms)
		defer cancel()
		ration.Do(ctx, l, taking(time.Second, nil))

		permit, err := l.Acquire(t.Context())
		require.NoError(t, err)
		l.Acquire(t.Context())
		l.Weight(2).Acquire(t.Context())
		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(ms, cancel)
		l.Acquire(ctx)
		permit.Release()

		assert.Subset(t, s.metrics(), series{
			"finished default ok": 1, "finished default error": 2, "finished default panic": 1, "finished default timeout": 1,
			"refused default queue_full": 1, "refused default invalid": 1, "refused default canceled": 1, "finished a default throttled": 1,
		})
		assert.NotContains(t, fmt.Sprint(s.metrics()), "secret")
	})
}

func TestKeysBeyondTheBoundShareALabel(t *testing.T) {
	for maxKeys, labelled := range map[int]int{-1: 0, 3: 3, 0: 100} {
		inBubble(t, func(t *testing.T, s *sdk) {
			s.MaxKeys = maxKeys
			l := s.limiter(ration.Unlimited, ration.KeyLimit(1))
			require.NoError(t, l.Key("never called").SetLimit(7))
			var calls sync.WaitGroup
			for i := range 300 {
				calls.Go(func() { ration.Do(t.Context(), l.Key(fmt.Sprint(i/2)), taking(time.Second, nil)) })
			}
			synctest.Wait()
			rest := float64(150 - labelled)
			assert.Subset(t, s.metrics(), series{"key.running _other default": rest, "key.waiting _other default": rest})
			assert.NotContains(t, s.metrics(), "key.limit _other default")
			calls.Wait()
			assert.Equal(t, 2*rest, s.metrics()["finished _other default ok"])
			assert.Equal(t, labelled+1, strings.Count(fmt.Sprint(s.metrics()), "finished "))
		})
	}
}

// overload makes calls on l to a service that throttles those that it does not admit.
func overload(t *testing.T, l *ration.Limiter, admits func(running int64) bool) {
	var running atomic.Int64
	var calls sync.WaitGroup
	for range 500 {
		calls.Go(func() {
			ration.Do(t.Context(), l, func(ctx context.Context) (int, error) {
				defer running.Add(-1)
				if !admits(running.Add(1)) {
					return 0, ration.Throttled(nil, 0)
				}
				return taking(10*ms, nil)(ctx)
			})
		})
	}
	calls.Wait()
}

func TestALearnedLimitIsReported(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l := s.limiter(32).Key("a")
		overload(t, l, func(running int64) bool { return running <= 4 })
		got := s.metrics()["key.learned_limit a default"]
		assert.Positive(t, got)
		assert.EqualValues(t, l.Stats().LearnedLimit, got)
	})
}

func TestALearnedRateIsReported(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l := s.limiter(32)
		var next atomic.Int64
		overload(t, l, func(int64) bool {
			now, due := time.Now().UnixMilli(), next.Load()
			return now >= due && next.CompareAndSwap(due, now+100)
		})
		got := s.metrics()["learned_rate default"]
		assert.Positive(t, got)
		assert.Equal(t, l.Stats().LearnedRate, got)
	})
}

func TestHedgesAreCounted(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l, policy := s.limiter(4), ration.RetryPolicy{Hedge: 0.05}
		warmUp(t, l, policy)
		before := s.metrics()["hedges default"]
		require.NoError(t, inTurn(t.Context(), l, policy, taking(time.Minute, nil), taking(10*ms, nil)))
		assert.Equal(t, before+1, s.metrics()["hedges default"])
	})
}

func TestMemoryIsBoundedHoweverManyKeysThereAre(t *testing.T) {
	s := newSDK(t)
	l, ctx := s.limiter(1), s.traced()
	policy := ration.RetryPolicy{Backoff: ration.Fixed(0)}
	heapAfter := func(from, to int) int64 {
		for i := from; i < to; i++ {
			ration.Do(ctx, l.Key(fmt.Sprint(i)), taking(0, nil))
			inTurn(ctx, l.Key(fmt.Sprint(i)), policy, taking(0, errSecret), taking(0, nil))
		}
		s.recorder.Reset()
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const keys = 20_000
	before := heapAfter(0, 1000)
	assert.Less(t, heapAfter(1000, 1000+keys)-before, int64(16*keys), "less than a string header for each key")
	runtime.KeepAlive(l)
}

func TestOddKeysStayApart(t *testing.T) {
	s := newSDK(t)
	s.Name = "n\xff"
	l := s.limiter(4, ration.KeyLimit(1))
	for _, key := range []string{"\xfe", "\xff", rationotel.Overflow} {
		l.Key(key).TryAcquire()
	}
	assert.Subset(t, s.metrics(), series{`key.limit "\xfe" "n\xff"`: 1, `key.limit "\xff" "n\xff"`: 1, `key.running _other "n\xff"`: 1})
	assert.NotContains(t, s.metrics(), `key.limit _other "n\xff"`)
	runtime.KeepAlive(l)
}

func TestQueuedTasksAreCounted(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		q := ration.NewPriorityQueue[int](s.limiter(1))
		for range 3 {
			_, err := q.Submit(t.Context(), ration.Task[int]{Run: taking(time.Second, nil)})
			require.NoError(t, err)
		}
		synctest.Wait()
		assert.Subset(t, s.metrics(), series{"running default": 1, "waiting default": 2})

		ctx, cancel := context.WithTimeout(t.Context(), 1500*ms)
		defer cancel()
		require.Error(t, q.Shutdown(ctx))
		require.NoError(t, q.Wait(t.Context()))
		assert.Subset(t, s.metrics(), series{
			"finished default ok": 2, "refused default closed": 1, "wait.duration default": 2.5, "run.duration default": 2,
		})
	})
}
