package integration_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
)

func benchRig(b *testing.B, slots int, p lateack.AnyPipeline) *rig {
	r := rigOn(b, testenv.New(b))
	cfg := r.config(slots, p)
	cfg.Logger = zap.NewNop()
	r.run(cfg)
	return r
}

// The time for each predecessor should not grow with their number.
func BenchmarkJoin(b *testing.B) {
	for _, size := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			r := benchRig(b, 256, lateack.NewPipeline("m", stage("only", succeed)))
			for round := 0; b.Loop(); round++ {
				join, parts := lateack.Message{ID: fmt.Sprint("join-", round)}, make([]lateack.Message, size)
				for i := range parts {
					parts[i].ID = fmt.Sprint(round, "-", i)
					join.After = append(join.After, parts[i].ID)
				}
				r.cast(join)
				r.await(join.ID, "held")
				r.cast(parts...)
				r.await(join.ID, "done")
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*size), "µs/predecessor")
		})
	}
}

func BenchmarkRetryLateness(b *testing.B) {
	for _, delay := range []time.Duration{10 * time.Millisecond, 300 * time.Millisecond} {
		b.Run(delay.String(), func(b *testing.B) {
			tries := make(chan time.Time, 2)
			r := benchRig(b, 1, lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
				if tries <- time.Now(); c.Attempt == 1 {
					return lateack.RetryAfter(errors.New("once"), delay)
				}
				return nil
			})))
			var worst time.Duration
			for b.Loop() {
				r.cast(lateack.Message{})
				failed := <-tries
				worst = max(worst, (<-tries).Sub(failed)-delay)
			}
			b.ReportMetric(worst.Seconds()*1000, "worst-ms-late")
		})
	}
}

// From casting in a transaction to the start of the stage, on an idle consumer.
func BenchmarkOutboxLatency(b *testing.B) {
	started := make(chan struct{})
	r := benchRig(b, 1, lateack.NewPipeline("m", stage("only", func(context.Context, *anyCast) error {
		started <- struct{}{}
		return nil
	})))
	for b.Loop() {
		r.exec(`select lateack.cast($1, 'm')`, r.queue)
		<-started
	}
}
