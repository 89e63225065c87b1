package rationotel

import (
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/ration/ration"
)

// spans adds waits and back-offs to the caller's trace. Each span is made in hindsight, so none is ever left open.
type spans struct{ tracer trace.Tracer }

func (s spans) record(in *instance, e *ration.Event) {
	switch e.Kind {
	case ration.Retrying:
		expectAttempt(in, e, e.Attempt+1)
	case ration.Hedged:
		if e.Attempt > 1 { // it looks like a retry when it starts, and must not end another call's back-off
			expectAttempt(in, e, e.Attempt)
		}
	case ration.Started, ration.Refused:
		if e.Attempt > 1 || e.Waited > 0 {
			s.recordDelays(in, e)
		}
	}
}

func expectAttempt(in *instance, e *ration.Event, attempt int) {
	if parent := trace.SpanFromContext(e.Context); parent.IsRecording() {
		begun := backoff{start: time.Now(), planned: e.Backoff, cause: outcomeOf(e), priority: e.Priority}
		in.backoffs.add(newRetryID(parent, e.Key, attempt), begun)
	}
}

func newRetryID(parent trace.Span, key string, attempt int) retryID {
	ids := parent.SpanContext()
	return retryID{ids.TraceID(), ids.SpanID(), key, attempt}
}

// recordDelays makes the spans for what came before an attempt: a back-off until it arrived, and a wait from then on.
func (s spans) recordDelays(in *instance, e *ration.Event) {
	parent := trace.SpanFromContext(e.Context)
	isRecording := parent.IsRecording()
	// A parent that has ended may still have a back-off from when it was recording.
	if !isRecording && !parent.SpanContext().IsValid() {
		return
	}
	arrival := time.Now().Add(-e.Waited)
	if e.Attempt > 1 {
		s.recordBackoff(in, e, newRetryID(parent, e.Key, e.Attempt), arrival)
	}
	if isRecording && e.Waited > 0 {
		s.recordWait(in, e, arrival)
	}
}

func (s spans) recordBackoff(in *instance, e *ration.Event, id retryID, end time.Time) {
	b, found := in.backoffs.take(id, end)
	if !found || b.planned == 0 || !end.After(b.start) {
		return
	}
	span := s.start("ration.backoff", in, e, b.start,
		attemptAttr.Int(e.Attempt-1), priorityAttr.Int(b.priority), outcomeAttr.String(b.cause.String()))
	span.End(trace.WithTimestamp(end))
}

func (s spans) recordWait(in *instance, e *ration.Event, start time.Time) {
	span := s.start("ration.wait", in, e, start, attemptAttr.Int(e.Attempt), priorityAttr.Int(e.Priority))
	if e.Kind == ration.Refused {
		why := outcomeOf(e).String()
		span.SetAttributes(outcomeAttr.String(why))
		span.SetStatus(codes.Error, why)
	}
	span.End(trace.WithTimestamp(start.Add(e.Waited)))
}

func (s spans) start(name string, in *instance, e *ration.Event, at time.Time, own ...attribute.KeyValue) trace.Span {
	attrs := slices.Concat(in.labeler.limiter, own)
	if e.Key != "" {
		attrs = append(attrs, keyAttr.String(exportable(e.Key)))
	}
	_, span := s.tracer.Start(e.Context, name, trace.WithTimestamp(at), trace.WithAttributes(attrs...))
	return span
}
