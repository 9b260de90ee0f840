//go:build unix

package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// A promoted replica has the cast's claim, but not the commit of its first stage.
func TestACastResumesFromAReplicaThatLacksItsLastCommit(t *testing.T) {
	r := faultNew(t)
	var runs tally
	promoted := make(chan struct{})
	r.run(r.local(1,
		stage("first", func(context.Context, *anyCast) error {
			runs.add("first")
			return nil
		}),
		anyStage{Name: "tx", RunTx: func(ctx context.Context, tx pgx.Tx, c *anyCast) error {
			runs.add("tx")
			if err := faultWait(ctx, promoted); err != nil {
				return err
			}
			return faultEffect(ctx, tx, c)
		}}))
	r.cast(lateack.Message{ID: "a"})
	testenv.Eventually(t, "the transactional stage", func() bool { return runs.get("tx") == 1 })
	r.forgetFirstCommit("a", "first")
	close(promoted)

	r.done("a")
	equal(t, "runs of the stage whose commit was lost", runs.get("first"), 2)
	equal(t, "runs of the transactional stage", runs.get("tx"), 2)
	equal(t, "its effects", r.number(`select sum(times) from effects`), 1)
}

func TestAWriteThatKeepsFailingForAnUnknownReasonEndsAsADeadLetter(t *testing.T) {
	const internalError = "XX000"
	r := newRig(t)
	var runs tally
	first := stage("first", func(context.Context, *anyCast) error {
		runs.add("first")
		return nil
	})
	r.consume(1, lateack.NewPipeline("m", first, stage("second", succeed)))
	r.failUnfinishedWrites("second", internalError, "nobody knows why")
	r.cast(lateack.Message{ID: "a"})

	letter := r.await("a", ledger.Dead)
	wantText(t, "the cause", letter.Error, "nobody knows why")
	equal(t, "the stage", letter.Stage, "first")
	equal(t, "runs", runs.get("first"), 1)
}

// A cancelled cast cannot be made a dead letter, so the consumer must not go to and fro between the two.
func TestACancelledCastWhoseEndingIsRefusedGivesUpItsSlot(t *testing.T) {
	r := faultNew(t)
	cfg := r.local(1, stage("only", func(ctx context.Context, _ *anyCast) error {
		<-ctx.Done()
		return ctx.Err()
	}))
	var seen tally
	cfg.Trace.Commit = func(lateack.Event) { seen.add("writes") }
	cfg.Trace.Ack = func(lateack.Event) { seen.add("acks") }
	r.run(cfg)
	r.cast(lateack.Message{ID: "a"})
	r.await("a", ledger.Running)
	allow := r.refuseEndings()
	_, err := r.ledger.Cancel(t.Context(), r.queue, "a")
	r.must(err)

	testenv.Eventually(t, "the slot to be freed, or a spin", func() bool { return seen.get("acks") > 0 || seen.get("writes") > 50 })
	equal(t, "the slot was freed", seen.get("acks") > 0, true)
	allow()
	r.await("a", ledger.Cancelled)
}

func TestAStageMayTakeARoleWithNoRightsOnTheLedger(t *testing.T) {
	t.Parallel()
	// With one connection, the first cast finds it fresh and the others find it used.
	const oneConnection = "&pool_max_conns=1"
	for name, connect := range map[string]func(*faultRig, *lateack.Config){
		"directly":         func(_ *faultRig, cfg *lateack.Config) { cfg.DatabaseURL += oneConnection },
		"behind PgBouncer": func(r *faultRig, cfg *lateack.Config) { cfg.DatabaseURL = r.PgBouncer().URL + oneConnection },
		"with a statement cache that overflows": func(_ *faultRig, cfg *lateack.Config) {
			cfg.DatabaseURL += oneConnection + "&statement_cache_capacity=8"
		},
		"in a pool with no statement cache": func(r *faultRig, cfg *lateack.Config) {
			pool, err := pgxpool.New(r.t.Context(), r.DatabaseURL+oneConnection+"&default_query_exec_mode=describe_exec")
			r.must(err)
			r.t.Cleanup(pool.Close)
			cfg.Pool = pool
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := faultNew(t)
			role := r.newRole()
			r.exec(`grant insert on effects to ` + role)
			asRole := func(ctx context.Context, tx pgx.Tx, c *anyCast) error {
				if c.Stage == "emits" {
					c.Emit(lateack.Message{Queue: r.queue + "-unserved", Delay: time.Hour})
				}
				if _, err := tx.Exec(ctx, `set local role `+role); err != nil {
					return err
				}
				_, err := tx.Exec(ctx, `insert into effects values ($1, $2, current_user, 1)`, c.ID, c.Stage)
				return err
			}
			cfg := r.local(1, anyStage{Name: "advances", RunTx: asRole}, anyStage{Name: "emits", RunTx: asRole}, anyStage{Name: "ends", RunTx: asRole})
			connect(r, &cfg)
			r.run(cfg)

			r.cast(lateack.Message{ID: "a"}, lateack.Message{ID: "b"}, lateack.Message{ID: "c", Key: "k"}, lateack.Message{ID: "d", Key: "k"})
			r.done("a", "b", "c", "d")
			equal(t, "effects made under the role", r.number(`select count(*) from effects where worker = $1`, role), 12)
			equal(t, "follow-ups", r.count(ledger.Filter{Queue: r.queue + "-unserved"}), 4)
		})
	}
}
