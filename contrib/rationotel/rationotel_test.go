package rationotel_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationotel"
)

const ms = time.Millisecond

var errSecret = errors.New("secret")

// An sdk is the real SDK, with what it exports kept in memory.
type sdk struct {
	rationotel.Options
	t        *testing.T
	reader   *sdkmetric.ManualReader
	recorder *tracetest.SpanRecorder
}

func newSDK(t *testing.T) *sdk {
	s := &sdk{t: t, reader: sdkmetric.NewManualReader(), recorder: tracetest.NewSpanRecorder()}
	s.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(s.reader))
	s.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(s.recorder))
	return s
}

func inBubble(t *testing.T, test func(*testing.T, *sdk)) {
	synctest.Test(t, func(t *testing.T) { test(t, newSDK(t)) })
}

func (s *sdk) limiter(limit int, opts ...ration.LimiterOption) *ration.Limiter {
	return ration.NewLimiter(limit, append(opts, rationotel.Observe(s.Options))...)
}

func (s *sdk) traced() context.Context {
	ctx, _ := s.TracerProvider.Tracer("test").Start(s.t.Context(), "caller")
	return ctx
}

// metrics names each series by its metric and its label values: key, limiter, outcome. A histogram gives its sum.
func (s *sdk) metrics() map[string]float64 {
	var collected metricdata.ResourceMetrics
	require.NoError(s.t, s.reader.Collect(s.t.Context(), &collected))
	all := map[string]float64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			put := func(attrs attribute.Set, value float64) {
				name := strings.TrimPrefix(m.Name, "ration.")
				for _, attr := range attrs.ToSlice() {
					name += " " + attr.Value.AsString()
				}
				all[name] = value
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, float64(p.Value))
				}
			case metricdata.Sum[float64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, p.Sum)
				}
			}
		}
	}
	return all
}

func (s *sdk) timeline(origin time.Time) (lines []string) {
	synctest.Wait()
	for _, span := range s.recorder.Ended() {
		lines = append(lines, fmt.Sprint(span.Name(), " ", span.StartTime().Sub(origin), " to ", span.EndTime().Sub(origin)))
	}
	return lines
}

type series = map[string]float64

func taking(d time.Duration, err error) ration.Func[int] {
	return func(ctx context.Context) (int, error) {
		select {
		case <-time.After(d):
			return 0, err
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// inTurn makes one call with retries, and gives each attempt the next function.
func inTurn(ctx context.Context, l *ration.Limiter, p ration.RetryPolicy, attempts ...ration.Func[int]) error {
	var made atomic.Int64
	_, err := ration.Wrap(func(ctx context.Context, _ int) (int, error) { return attempts[made.Add(1)-1](ctx) }, l, &p)(ctx, 0)
	return err
}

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
			"refused default queue_full": 1, "refused default invalid": 1, "refused default canceled": 1,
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

func TestLearnedLimitsAreReported(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l := s.limiter(32).Key("a")
		var running atomic.Int64
		var calls sync.WaitGroup
		for range 500 {
			calls.Go(func() {
				ration.Do(t.Context(), l, func(ctx context.Context) (int, error) {
					defer running.Add(-1)
					if running.Add(1) > 4 {
						return 0, ration.Throttled(nil, 0)
					}
					return taking(10*ms, nil)(ctx)
				})
			})
		}
		calls.Wait()
		got, stats := s.metrics(), l.Stats()
		require.True(t, stats.LearnedLimit > 0 || stats.LearnedRate > 0)
		assert.EqualValues(t, stats.LearnedLimit, got["key.learned_limit a default"])
		assert.Equal(t, stats.LearnedRate, got["key.learned_rate a default"])
	})
}

func TestHedgesAreCounted(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l, policy := s.limiter(4), ration.RetryPolicy{Hedge: 0.05}
		for range 100 {
			require.NoError(t, inTurn(t.Context(), l, policy, taking(10*ms, nil), taking(10*ms, nil)))
		}
		before := s.metrics()["hedges default"]
		require.NoError(t, inTurn(t.Context(), l, policy, taking(time.Minute, nil), taking(10*ms, nil)))
		assert.Equal(t, before+1, s.metrics()["hedges default"])
	})
}

func TestLimitersAreAddedUpByName(t *testing.T) {
	s := newSDK(t)
	shared := rationotel.Observe(s.Options)
	limiters := []*ration.Limiter{ration.NewLimiter(1, shared), ration.NewLimiter(2, shared), s.limiter(4)}
	s.Name = "db"
	limiters = append(limiters, s.limiter(8))
	for _, l := range limiters {
		l.TryAcquire()
	}
	assert.Subset(t, s.metrics(), series{"limit default": 7, "running default": 3, "limit db": 8, "running db": 1})
	runtime.KeepAlive(limiters)
}

func TestALimiterIsReportedUntilItIsGarbage(t *testing.T) {
	s := newSDK(t)
	view := s.limiter(1).Key("a")
	ration.Do(t.Context(), view, taking(0, nil))
	runtime.GC()
	assert.Contains(t, s.metrics(), "limit default")
	runtime.KeepAlive(view)

	assert.Eventually(t, func() bool {
		runtime.GC()
		_, reported := s.metrics()["limit default"]
		return !reported
	}, 3*time.Second, ms)
}

func TestGlobalProvidersMayBeSetLater(t *testing.T) {
	l := ration.NewLimiter(1, rationotel.Observe(rationotel.Options{}), ration.MaxQueueWait(2*ms))
	l.TryAcquire()
	s := newSDK(t)
	otel.SetMeterProvider(s.MeterProvider)
	otel.SetTracerProvider(s.TracerProvider)
	l.Acquire(s.traced())
	if !globalsWereSet.Swap(true) { // OpenTelemetry binds earlier instruments to the first provider only
		assert.Subset(t, s.metrics(), series{"running default": 1, "refused default queue_full": 1})
		assert.Len(t, s.recorder.Ended(), 1)
	}
	runtime.KeepAlive(l)
}

var globalsWereSet atomic.Bool

func TestWaitsAndBackoffsAreChildSpans(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l, origin := s.limiter(1).Key("a"), time.Now()
		go ration.Do(t.Context(), l, taking(300*ms, nil))
		time.Sleep(100 * ms)
		policy := ration.RetryPolicy{Backoff: ration.Fixed(200 * ms)}
		require.NoError(t, inTurn(ration.WithPriority(s.traced(), 7), l, policy, taking(50*ms, errSecret), taking(50*ms, nil)))

		require.Equal(t, []string{"ration.wait 100ms to 300ms", "ration.backoff 350ms to 550ms"}, s.timeline(origin))
		for _, span := range s.recorder.Ended() {
			assert.Equal(t, s.recorder.Started()[0].SpanContext(), span.Parent())
			assert.Subset(t, span.Attributes(), []attribute.KeyValue{
				attribute.String("ration.limiter", "default"), attribute.String("ration.key", "a"),
				attribute.Int("ration.attempt", 1), attribute.Int("ration.priority", 7),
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

func TestAPauseThatTheServiceAsksForIsInTheTrace(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		origin, policy := time.Now(), ration.RetryPolicy{Backoff: ration.Fixed(ms)}
		require.NoError(t, inTurn(s.traced(), s.limiter(1), policy, taking(0, ration.Throttled(nil, time.Second)), taking(0, nil)))
		lines := s.timeline(origin)
		t.Log(lines)
		assert.Contains(t, lines, "ration.wait 0s to 1s")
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

func TestPrometheusScrapesATransport(t *testing.T) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	require.NoError(t, err)
	scraped := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer scraped.Close()
	var requests atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	defer upstream.Close()
	get := func(client *http.Client, url string) string {
		resp, err := client.Get(url)
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, resp.StatusCode, string(body))
		return string(body)
	}

	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	l := ration.NewLimiter(8, rationotel.Observe(rationotel.Options{Name: "api", MeterProvider: provider}))
	transport := &ration.Transport{Limiter: l, Retry: ration.RetryPolicy{Backoff: ration.Fixed(ms)}}
	get(&http.Client{Transport: transport}, upstream.URL)
	permit, err := l.Key("bad\xff").Acquire(t.Context())
	require.NoError(t, err)
	defer permit.Release()

	page := get(scraped.Client(), scraped.URL)
	host := fmt.Sprintf(`ration_key=%q,ration_limiter="api"`, upstream.Listener.Addr())
	assert.Subset(t, strings.Split(page, "\n"), []string{
		`# TYPE ration_running gauge`,
		`ration_running{ration_limiter="api"} 1`,
		`ration_waiting{ration_limiter="api"} 0`,
		`ration_limit{ration_limiter="api"} 8`,
		"ration_key_running{ration_key=\"bad\uFFFD\",ration_limiter=\"api\"} 1",
		`ration_finished_total{` + host + `,ration_outcome="error"} 1`,
		`ration_finished_total{` + host + `,ration_outcome="ok"} 1`,
		`ration_retries_total{` + host + `} 1`,
		`ration_wait_duration_seconds_bucket{` + host + `,le="300"} 2`,
		`ration_run_duration_seconds_count{` + host + `} 2`,
	})
	runtime.KeepAlive(l)
}
