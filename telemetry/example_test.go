package telemetry_test

import (
	"context"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
	"github.com/lateack/lateack/telemetry"
)

func Example() {
	var (
		ctx     = context.Background()
		cfg     lateack.Config // for lateack.NewConsumer
		message lateack.Message
	)
	book, err := ledger.Open(os.Getenv("DATABASE_URL"))
	if err != nil {
		panic(err)
	}
	defer book.Close()

	telemetry.Traces(&cfg.Trace, otel.GetTracerProvider())
	if err := telemetry.Metrics(&cfg.Trace, prometheus.DefaultRegisterer); err != nil {
		panic(err)
	}
	prometheus.MustRegister(telemetry.Fleet(book, nil)) // book is a *ledger.Ledger

	telemetry.Inject(ctx, &message) // before publisher.Cast
}
