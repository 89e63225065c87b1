package rationotel_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationotel"
)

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

	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	option := rationotel.Observe(rationotel.Options{Name: "api", MeterProvider: provider})
	l, second := ration.NewLimiter(8, option), ration.NewLimiter(3, option)
	transport := &ration.Transport{Limiter: l, Retry: ration.RetryPolicy{Backoff: ration.Fixed(ms)}}
	get(t, t.Context(), transport, upstream.URL)
	permit, err := l.Key("bad\xff").Acquire(t.Context())
	require.NoError(t, err)
	defer permit.Release()
	second.TryAcquire()

	page := get(t, t.Context(), scraped.Client().Transport, scraped.URL)
	host := fmt.Sprintf(`ration_key=%q,ration_limiter="api"`, upstream.Listener.Addr())
	assert.Subset(t, strings.Split(page, "\n"), []string{
		`# TYPE ration_running gauge`,
		`ration_running{ration_limiter="api"} 1`,
		`ration_waiting{ration_limiter="api"} 0`,
		`ration_limit{ration_limiter="api"} 8`,
		`ration_limit{ration_instance="2",ration_limiter="api"} 3`,
		`ration_key_running{ration_key="\"bad\\xff\"",ration_limiter="api"} 1`,
		`ration_finished_total{` + host + `,ration_outcome="error"} 1`,
		`ration_finished_total{` + host + `,ration_outcome="ok"} 1`,
		`ration_retries_total{` + host + `} 1`,
		`ration_wait_duration_seconds_bucket{` + host + `,le="300"} 2`,
		`ration_run_duration_seconds_count{` + host + `} 2`,
	})
	runtime.KeepAlive(second)
}
