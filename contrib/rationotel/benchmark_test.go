package rationotel_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationotel"
)

// BenchmarkDo is one caller that never waits.
func BenchmarkDo(b *testing.B) {
	tracers := sdktrace.NewTracerProvider()
	traced, span := tracers.Tracer("benchmark").Start(context.Background(), "caller")
	defer span.End()
	withSDK := func() *ration.Limiter {
		meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
		return ration.NewLimiter(4, rationotel.Observe(rationotel.Options{MeterProvider: meters, TracerProvider: tracers}))
	}
	run := func(name string, ctx context.Context, l *ration.Limiter) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			var err error
			for b.Loop() {
				_, err = ration.Do(ctx, l, func(context.Context) (int, error) { return 0, nil })
			}
			require.NoError(b, err)
		})
	}
	untraced := context.Background()
	run("without", untraced, ration.NewLimiter(4))
	run("empty-observer", untraced, ration.NewLimiter(4, ration.Observe(func(ration.Event) {})))
	run("no-sdk", untraced, ration.NewLimiter(4, rationotel.Observe(rationotel.Options{MeterProvider: metricnoop.NewMeterProvider()})))
	run("sdk", untraced, withSDK())
	run("sdk-traced", traced, withSDK())
	run("keyed-without", untraced, ration.NewLimiter(4).Key("a"))
	run("keyed-sdk", untraced, withSDK().Key("a"))
}
