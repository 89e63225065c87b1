// Package rationotel reports what a [ration.Limiter] does to OpenTelemetry: as metrics, and as spans for the time that
// a call spends in line or backing off. ration's docs/otel.md lists the metrics and spans.
package rationotel

import (
	"cmp"
	"errors"
	"runtime"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/ration/ration"
)

const (
	scope          = "github.com/ration/ration/contrib/rationotel"
	defaultName    = "default"
	defaultMaxKeys = 100
)

// Overflow is the label that the keys beyond [Options.MaxKeys] share.
const Overflow = "_other"

// Options configures [Observe]. The zero value is ready.
type Options struct {
	// Name tells limiters apart, as the ration.limiter attribute. The metrics of separate options with the same name are
	// added up. Empty: "default".
	Name string

	// MaxKeys is how many of a limiter's keys get a metric label of their own. The first to be used keep theirs for good,
	// and the rest share [Overflow]. 0: 100. Negative: none, so all keys share it.
	MaxKeys int

	MeterProvider  metric.MeterProvider // nil: the global one, which may be set later
	TracerProvider trace.TracerProvider // nil: the global one, which may be set later
}

// Observe returns an option that reports a limiter's metrics, from its first call on. If a call's context has a recording
// span, each wait in line and each back-off becomes a child of that span.
//
// If the option is given to several limiters, each after the first to be called has a ration.instance attribute: "2" to
// "16", and then [Overflow].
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
	meter := opts.MeterProvider.Meter(scope)
	instances := &instances{name: cmp.Or(opts.Name, defaultName), maxKeys: cmp.Or(opts.MaxKeys, defaultMaxKeys)}

	counts, countsErr := newCounts(meter)
	registration, gaugesErr := registerGauges(meter, instances)
	if err := errors.Join(countsErr, gaugesErr); err != nil {
		otel.Handle(err)
	}
	o := &observer{instances, counts, spans{opts.TracerProvider.Tracer(scope)}}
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
	instances *instances
	counts    *counts
	spans     spans
}

func (o *observer) observe(e ration.Event) {
	instance := o.instances.findOrAdd(e.Limiter)
	o.spans.record(instance, &e) // first, as it reads the clock
	o.counts.record(instance.labeler.findOrAdd(e.Key), &e)
}
