package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

func (f *fixture) exec(statement string, args ...any) {
	f.t.Helper()
	_, err := f.db.Exec(f.ctx, statement, args...)
	must(f.t, err)
}

func (f *fixture) number(query string, args ...any) (n int) {
	f.t.Helper()
	must(f.t, f.db.QueryRow(f.ctx, query, args...).Scan(&n))
	return n
}

func (f *fixture) awaitLockWaiter(waitEvent string) {
	f.t.Helper()
	testenv.Eventually(f.t, "a wait for a lock of the kind "+waitEvent, func() bool {
		return f.number(`select count(*) from pg_stat_activity where datname = current_database() and wait_event = $1`, waitEvent) > 0
	})
}

// whileEnding ends the cast "a" as done, and stops that transaction just before it
// commits. It calls racer, lets the ending commit once racer is waiting for it,
// and returns racer's error.
func (f *fixture) whileEnding(racer func() error) error {
	f.t.Helper()
	f.exec(`
		create table stops ();
		create function stop() returns trigger language plpgsql as $$ begin perform pg_advisory_xact_lock(1); return null; end $$;
		create constraint trigger stop after insert on stops initially deferred for each row execute function stop()`)
	barrier, err := f.db.Begin(f.ctx)
	must(f.t, err)
	defer barrier.Rollback(f.ctx) //nolint:errcheck // it is over unless the test has failed
	_, err = barrier.Exec(f.ctx, `select pg_advisory_xact_lock(1)`)
	must(f.t, err)

	claim := f.claim("a")
	ended := make(chan error, 1)
	go func() {
		ended <- f.transact(claim, func(ctx context.Context, tx pgx.Tx) (ledger.Transition, error) {
			_, err := tx.Exec(ctx, `insert into stops default values`)
			return to(claim, ledger.Done), err
		})
	}()
	f.awaitLockWaiter("advisory")
	raced := make(chan error, 1)
	go func() { raced <- racer() }()
	f.awaitLockWaiter("transactionid")

	must(f.t, barrier.Commit(f.ctx))
	must(f.t, <-ended)
	return <-raced
}

func (f *fixture) wantOnlyTheEnding() {
	f.t.Helper()
	wantList(f.t, "casts with that id", f.listIDs(f.only("a")), "a")
	f.wantState("a", ledger.Done)
}

func TestADuplicateThatRacesAnEndingRunsNothing(t *testing.T) {
	t.Parallel()
	f := newIsolatedFixture(t)
	err := f.whileEnding(func() error {
		_, err := f.session.Claim(f.ctx, arrivalOf(f.message("a")))
		return err
	})
	unclaimed, ok := errors.AsType[*ledger.Unclaimed](err)
	if !ok || unclaimed.State != ledger.Done {
		t.Errorf("the duplicate's claim returned %v, want that the cast is done", err)
	}
	f.wantOnlyTheEnding()
}

func TestAnEnqueueThatRacesAnEndingSendsNothing(t *testing.T) {
	t.Parallel()
	f := newIsolatedFixture(t)
	must(t, f.whileEnding(func() error { return f.tryEnqueue(ledger.Send{Message: f.message("a")}) }))
	f.wantOnlyTheEnding()
	wantList(t, "the outbox", idsOf(f.relay()))
}

func TestAJoinThatRacesAnEndingIsMet(t *testing.T) {
	t.Parallel()
	f := newIsolatedFixture(t)
	waiter := f.claim("waiter")
	must(t, f.whileEnding(func() error {
		_, err := waiter.Join(f.ctx, after("a"))
		return err
	}))
	f.wantOnlyTheEnding()
}

func TestACancelThatRacesAnEndingChangesNothing(t *testing.T) {
	t.Parallel()
	f := newIsolatedFixture(t)
	var cancelled int
	must(t, f.whileEnding(func() (err error) {
		cancelled, err = f.ledger.Cancel(f.ctx, f.queue, "a")
		return err
	}))
	equal(t, "casts cancelled", cancelled, 0)
	f.wantOnlyTheEnding()
}

// Under repeatable read, no statement of the application's can see an ending that
// came after its first. It records the cast again, and the claim has to notice.
func TestACastEnqueuedUnderAnOldSnapshotDoesNotRunAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	tx, err := f.db.BeginTx(f.ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	must(t, err)
	_, err = tx.Exec(f.ctx, `select 1`)
	must(t, err)
	f.finish(f.claim("a"), `1`)
	must(t, ledger.Enqueue(f.ctx, tx, ledger.Send{Message: f.message("a")}))
	must(t, tx.Commit(f.ctx))

	relayed := arrivalOf(f.message("a"))
	relayed.Known = true
	equal(t, "state", f.cannotClaimArrival(relayed).State, ledger.Done)
	f.wantOnlyTheEnding()
}

func TestAClaimThatWasGivenUpWritesNothingMore(t *testing.T) {
	t.Parallel()
	states := map[string]ledger.State{"done": ledger.Done, "dead": ledger.Dead, "retrying": ledger.Retrying}
	runOnOwnQueues(t, states, func(t *testing.T, f *fixture, state ledger.State) {
		claim := f.claim("a")
		f.move(claim, state)
		before := f.get("a")

		wantError(t, claim.Commit(f.ctx, endingWithSends(f, claim)), ledger.ErrLost)
		f.wantUnchanged("a", before)
		f.wantState("follow-up", notFound)
	})
}

func TestAnEndedCastOfThreeStagesTakesAtMost450Bytes(t *testing.T) {
	t.Parallel()
	const slots, castsPerSlot = 100, 30
	f := newIsolatedFixture(t)
	runOne := func() error {
		message := f.message(wire.NewID())
		message.Body = make([]byte, 256)
		claim, err := f.session.Claim(f.ctx, arrivalOf(message))
		if err != nil {
			return err
		}
		defer claim.Close()
		return errors.Join(
			claim.Commit(f.ctx, ledger.Transition{State: ledger.Running, Event: "committed", Position: ledger.Position{Stage: "charge", Visit: 1}}),
			claim.Commit(f.ctx, ledger.Transition{State: ledger.Running, Event: "committed", Position: ledger.Position{Stage: "notify", Visit: 2}}),
			claim.Commit(f.ctx, ledger.Transition{State: ledger.Done, Position: ledger.Position{Stage: "notify", Visit: 3}}))
	}
	must(t, errors.Join(concurrently(slots, func(int) (err error) {
		for i := 0; i < castsPerSlot && err == nil; i++ {
			err = runOne()
		}
		return err
	})...))

	// Other casts use the space of unfinished ones again, so only these are kept for the retention period.
	equal(t, "unfinished rows", f.number(`select count(*) from lateack.unfinished`), 0)
	size := f.number(`select pg_total_relation_size('lateack.ended')`) / (slots * castsPerSlot)
	t.Log(size, "bytes a cast")
	equal(t, fmt.Sprint(size, " bytes a cast is within the limit"), size <= 450, true)
}
