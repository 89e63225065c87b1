package rationotel_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"

	"github.com/ration/ration"
	"github.com/ration/ration/contrib/rationotel"
)

func TestLimitersThatShareAnOptionAreToldApart(t *testing.T) {
	s := newSDK(t)
	s.MaxKeys = 1
	shared := rationotel.Observe(s.Options)
	var limiters []*ration.Limiter
	for i := 1; i <= 18; i++ {
		l := ration.NewLimiter(i, shared)
		l.Key(fmt.Sprint("k", i)).TryAcquire()
		limiters = append(limiters, l)
	}
	ration.Do(t.Context(), limiters[1], taking(0, nil))
	assert.Subset(t, s.metrics(), series{
		"limit default": 1, "limit 2 default": 2, "limit 16 default": 16, "limit _other default": 17 + 18,
		"key.running k1 default": 1, "key.running 2 k2 default": 1, "finished 2 default ok": 1,
	})
	assert.NotContains(t, s.metrics(), "finished default ok")
	runtime.KeepAlive(limiters)
}

func TestSeparateOptionsAreAddedUpByName(t *testing.T) {
	s := newSDK(t)
	limiters := []*ration.Limiter{s.limiter(1), s.limiter(2)}
	s.Name = "db"
	limiters = append(limiters, s.limiter(8))
	for _, l := range limiters {
		l.TryAcquire()
	}
	assert.Subset(t, s.metrics(), series{"limit default": 3, "running default": 2, "limit db": 8, "running db": 1})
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

func TestAnOptionThatIsKeptKeepsNoLimiter(t *testing.T) {
	s := newSDK(t)
	option := rationotel.Observe(s.Options)
	l := ration.NewLimiter(1, option)
	require.NoError(t, inTurn(s.traced(), l.Key("a"), ration.RetryPolicy{Backoff: ration.Fixed(ms)}, taking(0, errSecret), taking(0, nil)))
	pointer := weak.Make(l)
	assert.Eventually(t, func() bool {
		runtime.GC()
		return pointer.Value() == nil
	}, 3*time.Second, ms)

	next := ration.NewLimiter(5, option)
	next.TryAcquire()
	assert.EqualValues(t, 5, s.metrics()["limit 2 default"])
	runtime.KeepAlive(next)
}

func TestALimiterThatOnlyStuckCallersHoldIsReported(t *testing.T) {
	inBubble(t, func(t *testing.T, s *sdk) {
		l := s.limiter(2)
		for range 5 {
			go ration.Do(t.Context(), l, taking(24*time.Hour, nil))
		}
		paused := s.limiter(1)
		paused.Pause()
		go ration.Do(t.Context(), paused, taking(0, nil))
		for range 3 {
			time.Sleep(time.Hour)
			runtime.GC()
			assert.Subset(t, s.metrics(), series{"running default": 2, "waiting default": 4, "limit default": 3})
		}
	})
}

// OpenTelemetry binds earlier instruments to the first global provider only, and -count repeats a test in one process.
var globalsWereSet bool

func TestTheGlobalProvidersAreTheDefault(t *testing.T) {
	limiter := func(name string) *ration.Limiter {
		l := ration.NewLimiter(1, rationotel.Observe(rationotel.Options{Name: name}), ration.MaxQueueWait(2*ms))
		l.TryAcquire()
		return l
	}
	limiters := map[string]*ration.Limiter{}
	if !globalsWereSet {
		limiters["before"] = limiter("before")
	}
	s := newSDK(t)
	otel.SetMeterProvider(s.MeterProvider)
	otel.SetTracerProvider(s.TracerProvider)
	globalsWereSet = true
	limiters["after"] = limiter("after")

	for name, l := range limiters {
		l.Acquire(s.traced())
		assert.Subset(t, s.metrics(), series{"running " + name: 1, "refused " + name + " queue_full": 1})
	}
	assert.Len(t, s.recorder.Ended(), len(limiters))
	runtime.KeepAlive(limiters)
}
