package cli

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.uber.org/zap"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/telemetry"
)

// exportTraces sends spans over OTLP/HTTP if OpenTelemetry's variables name an
// endpoint, and returns what flushes them.
func exportTraces(ctx context.Context, cfg *lateack.Config) (flush func(), err error) {
	if !tracesWanted(cfg.Logger) {
		return func() {}, nil
	}
	trouble := outage.New(cfg.Logger, "exporting traces")
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { trouble.Failed(err) }))
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, usagef("the OTEL_EXPORTER_OTLP variables: %w", err)
	}
	// The variables come last, so that they can name the service otherwise.
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "lateack")),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, usagef("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	telemetry.Traces(&cfg.Trace, provider)
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			cfg.Logger.Warn("the last spans were not exported", zap.Error(err))
		}
	}, nil
}

func tracesWanted(log *zap.Logger) bool {
	setting := func(name string) string { return strings.ToLower(strings.ReplaceAll(os.Getenv(name), " ", "")) }
	exporters := strings.Split(cmp.Or(setting("OTEL_TRACES_EXPORTER"), "otlp"), ",")
	endpoint := cmp.Or(setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), setting("OTEL_EXPORTER_OTLP_ENDPOINT"))
	protocol := cmp.Or(setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), setting("OTEL_EXPORTER_OTLP_PROTOCOL"))
	switch {
	case setting("OTEL_SDK_DISABLED") == "true" || slices.Contains(exporters, "none"):
		return false
	case !slices.Contains(exporters, "otlp"):
		log.Warn("no traces are exported: OTEL_TRACES_EXPORTER must be otlp or none")
		return false
	case endpoint != "" && protocol == "grpc":
		log.Warn("traces are exported over HTTP, though the OTLP protocol is set to grpc; the endpoint must take that")
	}
	return endpoint != ""
}
