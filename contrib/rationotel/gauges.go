package rationotel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/metric"

	"github.com/ration/ration"
)

// gauges are the metrics that are read from the limiters at each collection, so they are right even when no event comes.
type gauges struct {
	instances *instances

	// The total and the keys have separate instruments, so that a sum over labels counts no call twice.
	total, perKey statsInstruments
}

// statsInstruments are up-down counters, so that the SDK adds up limiters that have the same name.
type statsInstruments struct {
	running, waiting, limit, learnedLimit metric.Int64ObservableUpDownCounter
	learnedRate                           metric.Float64ObservableUpDownCounter
}

func registerGauges(meter metric.Meter, instances *instances) (metric.Registration, error) {
	var errs error
	var all []metric.Observable
	integer := func(name, unit, description string) metric.Int64ObservableUpDownCounter {
		i, err := meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, i), errors.Join(errs, err)
		return i
	}
	float := func(name, unit, description string) metric.Float64ObservableUpDownCounter {
		f, err := meter.Float64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, f), errors.Join(errs, err)
		return f
	}
	instruments := func(prefix string) statsInstruments {
		return statsInstruments{
			running:      integer(prefix+"running", "{slot}", "Slots held."),
			waiting:      integer(prefix+"waiting", "{call}", "Calls in line."),
			limit:        integer(prefix+"limit", "{slot}", "The configured limit, unless it is Unlimited."),
			learnedLimit: integer(prefix+"learned_limit", "{slot}", "The learned limit, while there is one."),
			learnedRate:  float(prefix+"learned_rate", "{start}/s", "The learned starts per second, while there is such a rate."),
		}
	}
	g := &gauges{instances: instances, total: instruments("ration."), perKey: instruments("ration.key.")}
	registration, err := meter.RegisterCallback(g.collect, all...)
	return registration, errors.Join(errs, err)
}

func (g *gauges) collect(_ context.Context, o metric.Observer) error {
	for limiter, labeler := range g.instances.alive {
		g.total.observe(o, limiter.Stats(), labeler.unkeyed)
		g.collectKeys(o, limiter, labeler)
	}
	return nil
}

func (g *gauges) collectKeys(o metric.Observer, l *ration.Limiter, labeler *labeler) {
	overflow, overflowed := ration.Stats{Limit: ration.Unlimited}, false // a sum of unrelated keys' limits would mislead
	for key, stats := range l.Keys() {
		switch labels := labeler.find(key); labels {
		case nil: // configured but not yet called, which should not use up a label
		case labeler.overflow:
			overflow.Running += stats.Running
			overflow.Waiting += stats.Waiting
			overflowed = true
		default:
			g.perKey.observe(o, stats, labels)
		}
	}
	if overflowed {
		g.perKey.observe(o, overflow, labeler.overflow)
	}
}

func (i *statsInstruments) observe(o metric.Observer, stats ration.Stats, labels *labels) {
	o.ObserveInt64(i.running, int64(stats.Running), labels.observe...)
	o.ObserveInt64(i.waiting, int64(stats.Waiting), labels.observe...)
	if stats.Limit != ration.Unlimited {
		o.ObserveInt64(i.limit, int64(stats.Limit), labels.observe...)
	}
	if stats.LearnedLimit > 0 {
		o.ObserveInt64(i.learnedLimit, int64(stats.LearnedLimit), labels.observe...)
	}
	if stats.LearnedRate > 0 {
		o.ObserveFloat64(i.learnedRate, stats.LearnedRate, labels.observe...)
	}
}
