package rationotel

import (
	"errors"

	"go.opentelemetry.io/otel/metric"

	"github.com/ration/ration"
)

// buckets, in seconds, reach from a call that did not wait to one that sat out a quota. The SDK's own suit milliseconds.
var buckets = []float64{0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300}

// counts are the metrics that events add to.
type counts struct {
	waited, ran                        metric.Float64Histogram
	finished, refused, retries, hedges metric.Int64Counter
}

func newCounts(meter metric.Meter) (*counts, error) {
	var errs error
	histogram := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(buckets...))
		errs = errors.Join(errs, err)
		return h
	}
	counter := func(name, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithDescription(description), metric.WithUnit("{attempt}"))
		errs = errors.Join(errs, err)
		return c
	}
	c := &counts{
		waited:   histogram("ration.wait.duration", "Time until an attempt started or was refused."),
		ran:      histogram("ration.run.duration", "Time for which an attempt ran."),
		finished: counter("ration.finished", "Attempts that ran, by outcome."),
		refused:  counter("ration.refused", "Attempts that never started, by outcome."),
		retries:  counter("ration.retries", "Failed attempts for which a retry was planned."),
		hedges:   counter("ration.hedges", "Attempts started as hedges."),
	}
	return c, errs
}

func (c *counts) record(labels *labels, e *ration.Event) {
	switch e.Kind {
	case ration.Started:
		c.waited.Record(e.Context, e.Waited.Seconds(), labels.record...)
	case ration.Refused:
		c.waited.Record(e.Context, e.Waited.Seconds(), labels.record...)
		c.refused.Add(e.Context, 1, labels.addOutcome[outcomeOf(e)]...)
	case ration.Finished:
		c.ran.Record(e.Context, e.Ran.Seconds(), labels.record...)
		c.finished.Add(e.Context, 1, labels.addOutcome[outcomeOf(e)]...)
	case ration.Retrying:
		c.retries.Add(e.Context, 1, labels.add...)
	case ration.Hedged:
		c.hedges.Add(e.Context, 1, labels.add...)
	}
}
