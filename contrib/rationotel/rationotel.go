// Package rationotel reports what a [ration.Limiter] does to OpenTelemetry: as metrics, and as spans for the time that
// a call spends in line or backing off. ration's docs/otel.md lists the metrics and spans.
package rationotel

import (
	"cmp"
	"context"
	"errors"
	"runtime"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/ration/ration"
)

const (
	scope          = "github.com/ration/ration/contrib/rationotel"
	defaultMaxKeys = 100
)

// OverflowKey is the ration.key label that the keys beyond [Options.MaxKeys] share.
const OverflowKey = "_other"

const (
	limiterAttr  = attribute.Key("ration.limiter")
	keyAttr      = attribute.Key("ration.key")
	outcomeAttr  = attribute.Key("ration.outcome")
	attemptAttr  = attribute.Key("ration.attempt")
	priorityAttr = attribute.Key("ration.priority")
)

// Options configures [Observe]. The zero value is ready.
type Options struct {
	// Name tells limiters apart, as the ration.limiter attribute. Limiters with the same name are added up.
	// Empty: "default".
	Name string

	// MaxKeys is how many keys get a metric label of their own. The first to be used keep theirs for good, and the rest
	// share [OverflowKey]. 0: 100. Negative: none, so all keys share it.
	MaxKeys int

	MeterProvider  metric.MeterProvider // nil: the global one, which may be set later
	TracerProvider trace.TracerProvider // nil: the global one, which may be set later
}

// Observe returns an option that reports a limiter's metrics, from its first call on. If a call's context has a recording
// span, each back-off and each wait in line of 1 ms or more becomes a child of that span.
//
// There is nothing to close: reporting does not keep a limiter alive, and stops when it is garbage collected. If a
// provider refuses an instrument, the error goes to [otel.Handle].
func Observe(opts Options) ration.LimiterOption {
	if opts.MeterProvider == nil {
		opts.MeterProvider = otel.GetMeterProvider()
	}
	if opts.TracerProvider == nil {
		opts.TracerProvider = otel.GetTracerProvider()
	}
	name := limiterAttr.String(validUTF8(cmp.Or(opts.Name, "default")))
	labels := newLabeler(name, cmp.Or(opts.MaxKeys, defaultMaxKeys))
	meter := opts.MeterProvider.Meter(scope)

	counts, countsErr := newCounts(meter, labels)
	gauges, registration, gaugesErr := newGauges(meter, labels)
	if err := errors.Join(countsErr, gaugesErr); err != nil {
		otel.Handle(err)
	}
	o := &observer{counts, gauges, spans{opts.TracerProvider.Tracer(scope), name}}
	if registration != nil {
		// Only the option and its limiters refer to o, so this runs once they are all gone.
		runtime.AddCleanup(o, unregister, registration)
	}
	return ration.Observe(o.observe)
}

func unregister(registration metric.Registration) {
	// Unregister waits for a collection under way, which must not hold up the program's other cleanups.
	go func() {
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}()
}

type observer struct {
	counts *counts
	gauges *gauges
	spans  spans
}

func (o *observer) observe(e ration.Event) {
	o.gauges.watch(e.Limiter)
	o.counts.record(e)
	o.spans.record(e)
}

// outcome is one of a few fixed words. An error's own text has no bound, and may hold secrets.
func outcome(e ration.Event) string {
	if e.Err == nil {
		return "ok"
	}
	if _, panicked := errors.AsType[*ration.PanicError](e.Err); panicked {
		return "panic"
	}
	// A call that ran may return these too, but then they are about some call nested in it.
	if e.Kind == ration.Refused {
		switch {
		case errors.Is(e.Err, ration.ErrQueueFull):
			return "queue_full"
		case errors.Is(e.Err, ration.ErrUnavailable):
			return "unavailable"
		case errors.Is(e.Err, ration.ErrDeadlock):
			return "deadlock"
		case errors.Is(e.Err, ration.ErrClosed):
			return "closed"
		case errors.Is(e.Err, ration.ErrInvalid):
			return "invalid"
		}
	}
	switch {
	case errors.Is(e.Err, context.Canceled):
		return "canceled"
	case errors.Is(e.Err, context.DeadlineExceeded):
		return "timeout"
	}
	return "error"
}
