package cli

import (
	"context"
	"os"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.uber.org/zap"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/telemetry"
)

// exportTraces sends spans over OTLP/HTTP if OpenTelemetry's variables name an
// endpoint, and returns what flushes them.
func exportTraces(ctx context.Context, cfg *lateack.Config) (flush func(), err error) {
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") == "" && os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" {
		return func() {}, nil
	}
	trouble := outage.New(cfg.Logger, "exporting traces")
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { trouble.Failed(err) }))
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, usagef("the OTEL_EXPORTER_OTLP variables: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	telemetry.Traces(&cfg.Trace, provider)
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			cfg.Logger.Warn("the last spans were not exported", zap.Error(err))
		}
	}, nil
}
