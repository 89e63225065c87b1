package rationotel

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/ration/ration"
)

// shortestWait tells a wait from the microseconds that it takes to get a free slot, which Event.Waited also counts.
const shortestWait = time.Millisecond

// spans adds waits and back-offs to the caller's trace.
type spans struct {
	tracer trace.Tracer
	name   attribute.KeyValue
}

func (s spans) record(e ration.Event) {
	if !trace.SpanFromContext(e.Context).IsRecording() {
		return
	}
	waitIsOver := e.Kind == ration.Started || e.Kind == ration.Refused
	switch {
	case waitIsOver && e.Waited >= shortestWait:
		s.recordWait(e)
	case e.Kind == ration.Retrying && e.Backoff > 0:
		s.recordBackoff(e)
	}
}

// recordWait makes the span in hindsight, so that nothing has to be kept for a call while it is in line.
func (s spans) recordWait(e ration.Event) {
	end := time.Now()
	span := s.start("ration.wait", e, end.Add(-e.Waited))
	if e.Kind == ration.Refused {
		span.SetStatus(codes.Error, outcome(e))
	}
	span.End(trace.WithTimestamp(end))
}

// recordBackoff leaves the span open, because the call's context may cut the back-off short.
func (s spans) recordBackoff(e ration.Event) {
	start := time.Now()
	span := s.start("ration.backoff", e, start)
	backoff, cancel := context.WithTimeout(e.Context, e.Backoff)
	context.AfterFunc(backoff, func() {
		cancel()
		span.End(trace.WithTimestamp(start.Add(min(time.Since(start), e.Backoff))))
	})
}

func (s spans) start(name string, e ration.Event, at time.Time) trace.Span {
	attrs := []attribute.KeyValue{s.name, attemptAttr.Int(e.Attempt), priorityAttr.Int(e.Priority)}
	if e.Key != "" {
		attrs = append(attrs, keyAttr.String(validUTF8(e.Key)))
	}
	if e.Err != nil {
		attrs = append(attrs, outcomeAttr.String(outcome(e)))
	}
	_, span := s.tracer.Start(e.Context, name, trace.WithTimestamp(at), trace.WithAttributes(attrs...))
	return span
}
