package telemetry

import (
	"context"
	"maps"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	oteltrace "go.opentelemetry.io/otel/trace"

	"github.com/lateack/lateack"
)

type spanKey struct{}

// Traces makes a span of each try. Its parent is the cast's traceparent header,
// which the ledger keeps through retries and replays, and it is in turn the
// parent of the follow-ups that the try emits.
func Traces(trace *lateack.Trace, provider oteltrace.TracerProvider) {
	tracer := provider.Tracer("github.com/lateack/lateack")
	around(trace, func(ctx context.Context, e lateack.Event) context.Context {
		carrier := propagation.MapCarrier{}
		for _, name := range (propagation.TraceContext{}).Fields() {
			carrier[name], _ = e.Meta[name].(string)
		}
		ctx, span := tracer.Start(propagation.TraceContext{}.Extract(ctx, carrier), e.Method+" "+e.Stage,
			oteltrace.WithSpanKind(oteltrace.SpanKindConsumer), oteltrace.WithAttributes(
				attribute.String("messaging.system", "rabbitmq"), attribute.String("messaging.destination.name", e.Queue),
				attribute.String("messaging.operation.type", "process"), attribute.String("messaging.operation.name", "process"),
				attribute.String("messaging.message.id", e.ID), attribute.String("lateack.method", e.Method),
				attribute.String("lateack.stage", e.Stage), attribute.Int("lateack.attempt", e.Attempt)))
		return context.WithValue(ctx, spanKey{}, span)
	}, func(ctx context.Context, e lateack.Event) {
		span := ctx.Value(spanKey{}).(oteltrace.Span) // an inner func may have started another
		if e.Err != nil {
			line, _, _ := strings.Cut(e.Err.Error(), "\n")
			span.SetStatus(codes.Error, line)
		}
		span.End()
	})
	emit := trace.Emit
	trace.Emit = func(ctx context.Context, m *lateack.Message) {
		if Inject(ctx, m); emit != nil {
			emit(ctx, m)
		}
	}
}

// Inject makes the span in ctx the parent of a message's stages.
func Inject(ctx context.Context, m *lateack.Message) {
	carrier := propagation.MapCarrier{}
	if (propagation.TraceContext{}).Inject(ctx, carrier); len(carrier) == 0 {
		return
	}
	meta := map[string]any{}
	maps.Copy(meta, m.Meta)
	for name, value := range carrier {
		meta[name] = value
	}
	m.Meta = meta
}
