package rationotel_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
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

// metrics names each series by its metric and its label values: instance, key, limiter, outcome. A histogram gives its sum.
func (s *sdk) metrics() map[string]float64 {
	var collected metricdata.ResourceMetrics
	require.NoError(s.t, s.reader.Collect(context.Background(), &collected))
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

func get(t *testing.T, ctx context.Context, transport http.RoundTripper, url string) string {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	require.NoError(t, err)
	resp, err := (&http.Client{Transport: transport}).Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, resp.StatusCode, string(body))
	return string(body)
}

// warmUp makes enough calls for l to learn when to hedge.
func warmUp(t *testing.T, l *ration.Limiter, p ration.RetryPolicy) {
	for range 100 {
		require.NoError(t, inTurn(t.Context(), l, p, taking(10*ms, nil), taking(10*ms, nil)))
	}
}
