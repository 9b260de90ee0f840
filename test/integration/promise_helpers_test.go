package integration_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
	"github.com/lateack/lateack/telemetry"
)

// numbered returns n copies of a message, whose ids are the prefix and a number.
func numbered(prefix string, n int, model lateack.Message) []lateack.Message {
	messages := make([]lateack.Message, n)
	for i := range messages {
		messages[i] = model
		messages[i].ID = fmt.Sprint(prefix, i)
	}
	return messages
}

// startConsumer is run for a test that asks the consumer whether it is ready.
func (r *rig) startConsumer(cfg lateack.Config) *lateack.Consumer {
	r.t.Helper()
	consumer, err := lateack.NewConsumer(cfg)
	r.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- consumer.Run(ctx) }()
	r.t.Cleanup(func() {
		cancel()
		r.must(<-done)
	})
	testenv.Eventually(r.t, "the consumer to be ready", func() bool { return consumer.Ready() == nil })
	return consumer
}

// queueStatus returns what the ledger says of the rig's queue.
func (r *rig) queueStatus() ledger.QueueStatus {
	r.t.Helper()
	queues, err := r.ledger.Status(r.t.Context())
	r.must(err)
	for _, status := range queues {
		if status.Queue == r.queue {
			return status
		}
	}
	r.t.Fatalf("the status does not list the queue %s", r.queue)
	return ledger.QueueStatus{}
}

// fleetGauge scrapes a gauge of the fleet, and returns its sum over all queues.
func (r *rig) fleetGauge(name string) int {
	r.t.Helper()
	registry := prometheus.NewRegistry()
	r.must(registry.Register(telemetry.Fleet(r.ledger, nil)))
	families, err := registry.Gather()
	r.must(err)
	sum := 0.0
	for _, family := range families {
		if family.GetName() != name {
			continue
		}
		for _, metric := range family.GetMetric() {
			sum += metric.GetGauge().GetValue()
		}
	}
	return int(sum)
}

// retryAll ends the backoffs of the queue's casts, and returns how many there were.
func (r *rig) retryAll() int {
	r.t.Helper()
	retried, err := r.ledger.Retry(r.t.Context(), ledger.Filter{Queue: r.queue})
	r.must(err)
	return retried
}

func wantText(t testing.TB, what, got, part string) {
	t.Helper()
	if !strings.Contains(got, part) {
		t.Errorf("%s: got %q, want it to contain %q", what, got, part)
	}
}
