//go:build unix

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// A stallRig is a consumer whose one cast, "a", is about to get stuck.
type stallRig struct {
	*faultRig
	consumer *lateack.Consumer
	warnings *observer.ObservedLogs
}

func newStallRig(t *testing.T) *stallRig {
	r := &stallRig{faultRig: faultNew(t)}
	r.lease = 5 * time.Second // no shorter one reports a stall sooner
	return r
}

func (r *stallRig) start(cfg lateack.Config) {
	r.t.Helper()
	r.warnings = faultWarnings(&cfg)
	r.consumer = r.startConsumer(cfg)
}

// awaitStall waits until the readiness check, the log, the status and the metric all give a reason.
func (r *stallRig) awaitStall(reason string) {
	r.t.Helper()
	var unready error
	testenv.Eventually(r.t, "the stall to show", func() bool {
		unready = r.consumer.Ready()
		return unready != nil && r.stalledInStatus() != "" && r.fleetGauge("lateack_stalled_consumers") == 1
	})
	wantText(r.t, "the readiness check", unready.Error(), reason)
	wantText(r.t, "the status", r.stalledInStatus(), reason)
	wantText(r.t, "the log", fmt.Sprint(r.warnings.FilterMessageSnippet("stalled").All()), reason)
}

func (r *stallRig) awaitRecovery() {
	r.t.Helper()
	r.done("a")
	testenv.Eventually(r.t, "the stall to be taken back", func() bool { return r.consumer.Ready() == nil && r.stalledInStatus() == "" })
}

func (r *stallRig) stalledInStatus() string {
	for _, consumer := range r.queueStatus().Consumers {
		return consumer.Stalled
	}
	return ""
}

// begin returns a transaction that lasts until the test rolls it back, or ends.
func (r *stallRig) begin() pgx.Tx {
	r.t.Helper()
	tx, err := r.DB.Begin(r.t.Context())
	r.must(err)
	r.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func TestAStallBehindABusinessLockNamesItsHolder(t *testing.T) {
	r := newStallRig(t)
	r.start(r.local(1, anyStage{Name: "tx", RunTx: faultEffect}))
	holder := r.begin()
	_, err := holder.Exec(t.Context(), `lock table effects`)
	r.must(err)
	r.cast(lateack.Message{ID: "a"})
	r.awaitStall(fmt.Sprint("a transactional stage is waiting for a lock held by Postgres process ", holder.Conn().PgConn().PID()))
	r.must(holder.Rollback(t.Context()))
	r.awaitRecovery()
}

func TestAStallOnAFullDiskNamesTheError(t *testing.T) {
	const diskFull = "53100"
	r := newStallRig(t)
	r.start(r.local(1, stage("first", succeed), stage("second", succeed)))
	mend := r.failUnfinishedWrites("second", diskFull, "no space left on device")
	r.cast(lateack.Message{ID: "a"})
	r.awaitStall("writing to the ledger fails: ERROR: no space left on device")
	mend()
	r.awaitRecovery()
}

// The message goes back to the broker each time, so no slot is busy for long.
func TestAStallOnALedgerThatRecordsNoMessageNamesTheError(t *testing.T) {
	r := newStallRig(t)
	r.start(r.local(1, stage("only", succeed)))
	allow := r.refuseNewCasts()
	r.cast(lateack.Message{ID: "a"})
	r.awaitStall("writing to the ledger fails")
	wantText(t, "the status", r.stalledInStatus(), "refuses_all")
	allow()
	r.cast(lateack.Message{ID: "a"}) // sooner than the first, which is backing off
	r.awaitRecovery()
}

func TestAStallOnLockedRowsOfTheLedgerSaysSo(t *testing.T) {
	r := newStallRig(t)
	gate := make(chan struct{})
	r.start(r.local(1, stage("only", func(ctx context.Context, _ *anyCast) error { return faultWait(ctx, gate) })))
	r.cast(lateack.Message{ID: "a"})
	r.await("a", ledger.Running)
	holder := r.begin()
	r.lockUnfinishedRows(holder)
	close(gate)
	r.awaitStall("another transaction has locked rows of the ledger")
	r.must(holder.Rollback(t.Context()))
	r.awaitRecovery()
}

func TestAStallOfAStageThatWaitsForItsOwnPoolSaysSo(t *testing.T) {
	r := newStallRig(t)
	pool, err := pgxpool.New(t.Context(), r.DatabaseURL+"&pool_max_conns=1")
	r.must(err)
	t.Cleanup(pool.Close)
	waiting, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	cfg := r.local(1, anyStage{Name: "tx", RunTx: func(context.Context, pgx.Tx, *anyCast) error {
		_ = pool.Ping(waiting) // its own transaction has the only connection
		return nil
	}})
	cfg.Pool = pool
	r.start(cfg)
	r.cast(lateack.Message{ID: "a"})
	r.awaitStall("all 1 connections of the stages' pool are in use")
	giveUp()
	r.awaitRecovery()
}

// An operator's retry resumes the cast from the ledger, so it has neither a message nor a slot.
func TestAStallOfACastThatCannotBeResumedNamesTheError(t *testing.T) {
	const noRight = "42501"
	r := newStallRig(t)
	cfg := r.config(1, lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
		if c.Attempt == 1 {
			return lateack.RetryAfter(errors.New("later"), time.Hour)
		}
		return nil
	})))
	cfg.Lease = r.lease
	r.start(cfg)
	r.cast(lateack.Message{ID: "a"})
	r.await("a", ledger.Retrying)
	mend := r.failUnfinishedWrites("only", noRight, "permission denied")
	r.retryAll()
	r.awaitStall("permission denied")
	mend()
	r.awaitRecovery()
}
