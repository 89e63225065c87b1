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
	labels                             *labeler
	waited, ran                        metric.Float64Histogram
	finished, refused, retries, hedges metric.Int64Counter
}

func newCounts(meter metric.Meter, labels *labeler) (*counts, error) {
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
		labels:   labels,
		waited:   histogram("ration.wait.duration", "Time until an attempt started or was refused."),
		ran:      histogram("ration.run.duration", "Time for which an attempt ran."),
		finished: counter("ration.finished", "Attempts that ran, by outcome."),
		refused:  counter("ration.refused", "Attempts that never started, by outcome."),
		retries:  counter("ration.retries", "Failed attempts for which a retry was planned."),
		hedges:   counter("ration.hedges", "Attempts started as hedges."),
	}
	return c, errs
}

func (c *counts) record(e ration.Event) {
	ctx, labels := e.Context, c.labels.findOrAdd(e.Key).option
	switch e.Kind {
	case ration.Started:
		c.waited.Record(ctx, e.Waited.Seconds(), labels)
	case ration.Refused:
		c.waited.Record(ctx, e.Waited.Seconds(), labels)
		c.refused.Add(ctx, 1, labels, metric.WithAttributes(outcomeAttr.String(outcome(e))))
	case ration.Finished:
		c.ran.Record(ctx, e.Ran.Seconds(), labels)
		c.finished.Add(ctx, 1, labels, metric.WithAttributes(outcomeAttr.String(outcome(e))))
	case ration.Retrying:
		c.retries.Add(ctx, 1, labels)
	case ration.Hedged:
		c.hedges.Add(ctx, 1, labels)
	}
}
