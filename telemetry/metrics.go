// Package telemetry gives a consumer Prometheus metrics and OpenTelemetry traces.
// Each function adds to the [lateack.Trace] that a Config already has.
package telemetry

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lateack/lateack"
)

// Metrics registers the metrics of one process's work, and makes trace feed them.
// Labels hold only names from the configuration, never from a message.
func Metrics(trace *lateack.Trace, registry prometheus.Registerer) error {
	running := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "lateack_stages_running", Help: "Handlers that are running in this process.",
	}, []string{"queue"})
	durations := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "lateack_stage_duration_seconds", Help: "Tries of stages, by whether the handler succeeded.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 12),
	}, []string{"queue", "method", "stage", "outcome"})
	transitions := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "lateack_transitions_total", Help: "Committed transitions out of the running state, by the state entered.",
	}, []string{"queue", "method", "state"})
	if err := errors.Join(registry.Register(running), registry.Register(durations), registry.Register(transitions)); err != nil {
		return err
	}
	around(trace, func(ctx context.Context, e lateack.Event) context.Context {
		running.WithLabelValues(e.Queue).Inc()
		return ctx
	}, func(_ context.Context, e lateack.Event) {
		outcome := "ok"
		if e.Err != nil {
			outcome = "error"
		}
		running.WithLabelValues(e.Queue).Dec()
		durations.WithLabelValues(e.Queue, e.Method, e.Stage, outcome).Observe(e.Duration.Seconds())
	})
	committed := trace.Committed
	trace.Committed = func(e lateack.Event) {
		if e.State != "running" {
			transitions.WithLabelValues(e.Queue, e.Method, string(e.State)).Inc()
		}
		if committed != nil {
			committed(e)
		}
	}
	return nil
}

// around wraps the stage funcs that trace has in another pair.
func around(trace *lateack.Trace, start func(context.Context, lateack.Event) context.Context, end func(context.Context, lateack.Event)) {
	inner := *trace
	trace.StageStart = func(ctx context.Context, e lateack.Event) context.Context {
		if ctx = start(ctx, e); inner.StageStart != nil {
			return inner.StageStart(ctx, e)
		}
		return ctx
	}
	trace.StageEnd = func(ctx context.Context, e lateack.Event) {
		if inner.StageEnd != nil {
			inner.StageEnd(ctx, e)
		}
		end(ctx, e)
	}
}
