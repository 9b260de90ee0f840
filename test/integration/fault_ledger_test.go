//go:build unix

package integration_test

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/faultproxy"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func faultEffect(ctx context.Context, tx pgx.Tx, c *anyCast) error {
	_, err := tx.Exec(ctx, `insert into effects as e values ($1, $2, '', 1) on conflict (id, stage) do update set times = e.times + 1`, c.ID, c.Stage)
	return err
}

func TestFaultALostCommitAnswer(t *testing.T) {
	t.Parallel()
	const id = "the-cast-whose-answer-is-lost"
	names := func(request []byte) bool { return bytes.Contains(request, []byte(id)) }
	for i, commit := range []struct {
		name    string
		matches func([]byte) bool
	}{
		{"first claim", names}, {"group commit", names}, {"transactional stage", faultproxy.PostgresCommit},
		{"snooze", names}, {"second claim", names}, {"ending", names},
	} {
		t.Run(commit.name, func(t *testing.T) {
			r := faultNew(t)
			r.lease = time.Minute // no sweep comes to the rescue
			r.proxied()
			var runs tally
			emit := func(_ context.Context, c *anyCast) error {
				if runs.add(c.Stage); c.ID == id {
					c.Emit(lateack.Message{Queue: r.Queue("unserved"), Delay: time.Hour})
				}
				return nil
			}
			cfg := r.local(1, stage("plain", emit), anyStage{Name: "tx", RunTx: func(ctx context.Context, tx pgx.Tx, c *anyCast) error {
				_ = emit(ctx, c)
				return faultEffect(ctx, tx, c)
			}}, faultNap[any](time.Millisecond))
			trap := make(chan (<-chan struct{}), 1)
			cfg.Trace.Commit = func(lateack.Event) {
				if runs.add("commits") == i+1 {
					trap <- r.pg.LoseAnswer(commit.matches)
				}
			}
			stop := r.run(cfg)
			r.cast(lateack.Message{ID: id})
			r.done(id)
			r.drained(stop)
			select {
			case <-<-trap:
			default:
				t.Error("no answer was lost")
			}
			equal(t, "runs of the plain stage", runs.get("plain"), 1)
			equal(t, "runs of the transactional stage", runs.get("tx"), 1)
			equal(t, "effects", r.number(`select sum(times) from effects`), 1)
			equal(t, "follow-ups", r.outboxRowsNotFor(id), 2)
			equal(t, "committed runs", r.committedRunsOfEnded(id), 4)
		})
	}
}

func TestFaultALockedRowDelaysOnlyItsCast(t *testing.T) {
	r, gate := faultNew(t), make(chan struct{})
	var runs tally
	hold := func(ctx context.Context, c *anyCast) error {
		if runs.add(c.ID + " in " + c.Stage); c.ID == c.Stage {
			return faultWait(ctx, gate)
		}
		return nil
	}
	cfg := r.local(8, stage("plain", hold), anyStage{Name: "tx", RunTx: func(ctx context.Context, tx pgx.Tx, c *anyCast) error {
		if err := hold(ctx, c); err != nil {
			return err
		}
		return faultEffect(ctx, tx, c)
	}})
	r.run(cfg)
	r.cast(lateack.Message{ID: "plain"}, lateack.Message{ID: "tx"}, lateack.Message{ID: "ended"})
	r.done("ended")
	testenv.Eventually(t, "both to be in their stages", func() bool { return runs.get("plain in plain")+runs.get("tx in tx") == 2 })

	lock, err := r.DB.Begin(t.Context())
	r.must(err)
	defer func() { _ = lock.Rollback(t.Context()) }()
	r.lockUnfinishedRows(lock)
	r.lockEndedRows(lock)
	close(gate)
	r.cast(lateack.Message{ID: "ended"}) // a duplicate, whose claim meets the lock
	r.done(r.castPlain("neighbour", 40)...)
	// The lock outlasts the time that the stage's transaction is given to commit.
	testenv.Eventually(t, "the stage's transaction to be given up", func() bool {
		return r.number(`select count(*) from pg_stat_activity where datname = current_database() and application_name like 'lateack % %'`) == 0
	})
	equal(t, "casts still running", r.countIn(ledger.Running), 2)
	r.must(lock.Rollback(t.Context()))
	r.done("plain", "tx")
	equal(t, "runs of the plain stage", runs.get("plain in plain"), 1)
	equal(t, "effects made twice", r.number(`select count(*) from effects where times > 1`), 0)
}

func TestFaultARefusedRowFailsAlone(t *testing.T) {
	r := faultNew(t)
	var together sync.WaitGroup
	together.Add(8)
	r.run(r.local(8, stage("s", func(context.Context, *anyCast) error { together.Done(); together.Wait(); return nil })))
	constraint := r.refuseEndingOf("c0")
	r.done(r.castPlain("c", 8)[1:]...)
	equal(t, "the cause names the refusal", strings.Contains(r.await("c0", ledger.Dead).Error, constraint), true)
}

// A broken connection costs no attempt, but a stage that breaks its own every time must not loop.
func TestFaultAStageThatBreaksItsConnectionEnds(t *testing.T) {
	r := faultNew(t)
	var runs tally
	r.run(r.local(4, anyStage{Name: "tx", RunTx: func(ctx context.Context, tx pgx.Tx, c *anyCast) error {
		if runs.add(c.ID) > 1 && c.ID == "once" {
			return nil
		}
		_, err := tx.Exec(ctx, `set local idle_in_transaction_session_timeout = 1`)
		for err == nil {
			time.Sleep(10 * time.Millisecond)
			_, err = tx.Exec(ctx, `select`)
		}
		return err
	}}))
	r.cast(lateack.Message{ID: "once"}, lateack.Message{ID: "always"})
	r.done("once")
	r.await("always", ledger.Dead)
}

func TestFaultATimeoutDuringAnOutageCostsNoAttempt(t *testing.T) {
	r := faultNew(t)
	r.proxied()
	var runs tally
	cfg := r.local(1, anyStage{Name: "tx", Timeout: time.Second, RunTx: func(ctx context.Context, tx pgx.Tx, c *anyCast) error {
		if runs.add("tx") > 1 {
			return nil
		}
		r.pg.BlackHole()
		return faultEffect(ctx, tx, c)
	}})
	warnings := faultWarnings(&cfg)
	r.run(cfg)
	r.cast(lateack.Message{ID: "a"})
	testenv.Eventually(t, "the outage to be noticed", func() bool { return warnings.FilterMessageSnippet("heartbeat").Len() > 0 })
	r.pg.Heal()
	r.done("a")
}

// The timeout would free the session lock of a consumer that kept it on an idle connection.
func TestFaultIdleSessionTimeout(t *testing.T) {
	r, gate := faultNew(t), make(chan struct{})
	r.lease = 4 * time.Second
	r.DatabaseURL += "&idle_session_timeout=2500"
	var runs tally
	cfg := r.local(2, stage("long", func(ctx context.Context, _ *anyCast) error { runs.add("long"); return faultWait(ctx, gate) }),
		anyStage{Name: "tx", RunTx: faultEffect})
	r.run(cfg)
	r.run(cfg)
	r.cast(lateack.Message{ID: "a"}, lateack.Message{ID: "a"}) // the copy keeps asking whether the owner lives
	r.await("a", ledger.Running)
	testenv.Eventually(t, "the stage to outlast the timeout and the lease", func() bool {
		return r.databaseTime().Sub(r.get("a").CreatedAt) > 5*time.Second
	})
	close(gate)
	r.done("a")
	equal(t, "runs", runs.get("long"), 1)
}

// The outbox sends only what the ledger has, so it cannot stand in for a copy of this message.
func TestFaultAMessageThatNeitherServerTakesStaysOnTheBroker(t *testing.T) {
	r := faultNew(t)
	_, err := r.Channel().QueueDeclare(r.queue+".retry.500ms", true, false, false, false, nil) // not as a delay queue must be
	r.must(err)
	var seen tally
	cfg := r.local(1, stage("s", succeed))
	cfg.Trace.Commit = func(lateack.Event) { seen.add("claims") }
	cfg.Trace.Ack = func(lateack.Event) { seen.add("acks") }
	r.run(cfg)
	allow := r.refuseNewCasts()
	r.cast(lateack.Message{ID: "a"})
	testenv.Eventually(t, "the delivery to be settled", func() bool { return seen.get("claims")+seen.get("acks") > 1 })
	if seen.get("acks") > 0 {
		t.Fatal("the message was acked")
	}
	allow()
	r.done("a")
}

func TestFaultAConsumerWithoutPostgresLeavesTheWorkToOthers(t *testing.T) {
	r := faultNew(t)
	direct := r.proxied()
	isolated := r.worker("isolated")
	r.pg.BlackHole()
	ids := r.castPlain("c", 8)
	testenv.Eventually(t, "it to fill its slots or give up", func() bool { return r.Ready(r.queue) < 8 || strings.Contains(isolated.Stderr(), "paused") })
	direct()
	other := r.worker("other")
	r.doneOnce(ids...)
	faultTerminate(t, other)
	r.pg.Heal()
	r.doneOnce(r.castPlain("later", 4)...)
}
