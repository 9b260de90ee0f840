//go:build unix

package integration_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/internal/tools/testenv"
)

// These are traps of the client libraries.

func TestFaultWhatWouldCloseTheConnectionIsRefusedAlone(t *testing.T) {
	r := faultNew(t)
	r.run(r.local(1, stage("s", func(_ context.Context, c *anyCast) error {
		equal(t, "an int header", c.Meta["n"], any(json.Number("1099511627776")))
		return nil
	})))
	long, meta := strings.Repeat("x", 256), map[string]any{"n": int64(1 << 40)}
	failed, _ := errors.AsType[*lateack.BatchError](r.pub.CastMany(t.Context(), []lateack.Message{
		{ID: "before", Meta: meta},
		{ID: long}, {Method: long}, {Exchange: "amq.direct", RoutingKey: long}, {Exchange: "no such exchange"},
		{Meta: map[string]any{long: 1}}, {Meta: map[string]any{"large": strings.Repeat("x", 128<<10)}},
		{Meta: map[string]any{"long": make([]int, 8193)}}, {Data: make([]byte, 17<<20)},
		{ID: "after", Meta: meta},
	}))
	if failed == nil || len(failed.Unwrap()) != len(failed.Errs)-2 {
		t.Fatalf("all but two should be refused: %v", failed)
	}
	r.done("before", "after")
}

func TestFaultConcurrentDeclarationsKeepTheirAnswers(t *testing.T) {
	r := faultNew(t)
	var senders sync.WaitGroup
	for range 4 {
		senders.Go(func() {
			queue := r.Queue("new")
			if err := r.pub.Cast(t.Context(), lateack.Message{Queue: queue}); err != nil {
				t.Error(err)
			}
		})
		senders.Go(func() {
			if err := r.pub.Cast(t.Context(), lateack.Message{Exchange: "no such exchange"}); !errors.Is(err, lateack.ErrUnroutable) {
				t.Errorf("to a missing exchange: %v", err)
			}
		})
	}
	senders.Wait()
}

func TestFaultAnExhaustedPoolStopsOnlyTransactionalStages(t *testing.T) {
	r := faultNew(t)
	pool, err := pgxpool.New(t.Context(), r.DatabaseURL+"&pool_max_conns=1")
	r.must(err)
	t.Cleanup(pool.Close)
	taken, err := pool.Acquire(t.Context())
	r.must(err)
	defer taken.Release()
	cfg := r.local(4, stage("plain", func(_ context.Context, c *anyCast) error {
		if c.ID == "tx" {
			return nil
		}
		return lateack.Finish()
	}), anyStage{Name: "tx", RunTx: faultEffect})
	cfg.DatabaseURL, cfg.Pool = "", pool
	r.run(cfg)
	r.cast(lateack.Message{ID: "tx"})
	r.done(r.castPlain("c", 8)...)
	taken.Release()
	r.done("tx")
}

// If the probes took the dead consumer's lock exclusively, the second would take the first for it.
func TestFaultTwoProbesBothSeeADeath(t *testing.T) {
	r := faultNew(t)
	w := r.worker("w")
	consumer := r.onlyConsumerID()
	r.setLease(consumer, time.Millisecond) // so that Postgres has been up for one
	w.Kill()
	r.postdateHeartbeat(consumer, time.Hour)
	r.must(pgx.BeginFunc(t.Context(), r.DB, func(first pgx.Tx) error {
		testenv.Eventually(t, "the first probe to see the death", func() bool { return r.probeSeesDeath(first, consumer) })
		return pgx.BeginFunc(t.Context(), r.DB, func(second pgx.Tx) error {
			equal(t, "the second sees it too", r.probeSeesDeath(second, consumer), true)
			return nil
		})
	}))
}

func TestFaultBackoffNeverGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		trouble := outage.New(zap.NewNop(), "testing")
		for began := time.Now(); time.Since(began) < time.Hour; {
			wait := trouble.Failed(errors.New("away"))
			if wait <= 0 || wait > 2*time.Second {
				t.Fatalf("after %v the wait is %v", time.Since(began), wait)
			}
			time.Sleep(wait)
		}
	})
}
