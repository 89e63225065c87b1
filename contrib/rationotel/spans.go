package rationotel

import (
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/ration/ration"
)

// spans adds waits and back-offs to the caller's trace. Each span is made in hindsight, so none is ever left open.
type spans struct{ tracer trace.Tracer }

// record makes the spans for what came before an attempt: a back-off until it arrived, and a wait from then on.
func (s spans) record(in *instance, e *ration.Event) {
	if e.Kind != ration.Started && e.Kind != ration.Refused || e.Backoff+e.Waited == 0 || !isTraced(e.Context) {
		return
	}
	arrival := time.Now().Add(-e.Waited)
	if e.Backoff > 0 {
		s.start("ration.backoff", in, e, arrival.Add(-e.Backoff)).End(trace.WithTimestamp(arrival))
	}
	if e.Waited > 0 {
		s.recordWait(in, e, arrival)
	}
}

// isTraced is also true of a sampled span that has ended, as a queued task's parent often has.
func isTraced(ctx context.Context) bool {
	parent := trace.SpanFromContext(ctx)
	return parent.IsRecording() || parent.SpanContext().IsSampled()
}

func (s spans) recordWait(in *instance, e *ration.Event, start time.Time) {
	span := s.start("ration.wait", in, e, start)
	if e.Kind == ration.Refused {
		why := outcomeOf(e).String()
		span.SetAttributes(outcomeAttr.String(why))
		span.SetStatus(codes.Error, why)
	}
	span.End(trace.WithTimestamp(start.Add(e.Waited)))
}

func (s spans) start(name string, in *instance, e *ration.Event, at time.Time) trace.Span {
	attrs := slices.Concat(in.labeler.limiter, []attribute.KeyValue{attemptAttr.Int(e.Attempt), priorityAttr.Int(e.Priority)})
	if e.Key != "" {
		attrs = append(attrs, keyAttr.String(exportable(e.Key)))
	}
	_, span := s.tracer.Start(e.Context, name, trace.WithTimestamp(at), trace.WithAttributes(attrs...))
	return span
}
