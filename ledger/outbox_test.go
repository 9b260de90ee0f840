package ledger_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// awaitRelay relays until something is published, and returns that.
func (f *fixture) awaitRelay() []ledger.Outgoing {
	f.t.Helper()
	var published []ledger.Outgoing
	testenv.Eventually(f.t, "a row of the outbox to be due", func() bool {
		published = f.relay()
		return len(published) > 0
	})
	return published
}

// The subtests share a database, so each leaves nothing due behind it.
func TestOutbox(t *testing.T) {
	t.Parallel()
	f := newIsolatedFixture(t)

	f.run("a cast is offered whole, and once", func(t *testing.T, f *fixture) {
		message := f.message("whole")
		f.enqueue(message, 0)
		f.enqueue(message, 0)

		row := f.relayOne()
		wantMessage(t, row.Message, message)
		equal(t, "home", row.Home, f.queue+".home")
		equal(t, "state", row.State, ledger.Queued)
		equal(t, "reply", row.Reply, "")
		wantList(t, "relayed again", idsOf(f.relay()))
		f.wantState("whole", ledger.Queued)
	})

	f.run("casts are offered in the order that they were sent", func(t *testing.T, f *fixture) {
		ids := []string{"c", "a", "d", "b"}
		for _, id := range ids {
			f.enqueue(f.message(id), 0)
		}
		wantList(t, "relayed", idsOf(f.relay()), ids...)
	})

	f.run("nothing is offered unless its transaction commits", func(t *testing.T, f *fixture) {
		tx, err := f.db.Begin(f.ctx)
		must(t, err)
		defer func() { _ = tx.Rollback(f.ctx) }() // frees the connection if the test stops early
		must(t, ledger.Enqueue(f.ctx, tx, ledger.Send{Message: f.message("rolled back")}))
		must(t, ledger.Enqueue(f.ctx, tx, ledger.Send{Message: f.message("foreign"), Foreign: true}))
		wantList(t, "relayed during the transaction", idsOf(f.relay()))
		must(t, tx.Rollback(f.ctx))

		wantList(t, "relayed after it", idsOf(f.relay()))
		f.wantState("rolled back", notFound)
	})

	f.run("a delayed cast is offered when it is due", func(t *testing.T, f *fixture) {
		f.enqueue(f.message("much later"), longWait)
		began := time.Now()
		f.enqueue(f.message("soon"), shortWait)

		wantList(t, "relayed", idsOf(f.awaitRelay()), "soon")
		wantNotEarly(t, began)
	})

	f.run("a cast that has ended is not offered", func(t *testing.T, f *fixture) {
		f.enqueue(f.message("cancelled"), 0)
		f.cancel("cancelled")
		f.enqueue(f.message("done"), 0)
		f.move(f.claim("done"), ledger.Done)

		wantList(t, "relayed", idsOf(f.relay()))
	})

	f.run("a foreign message is only published", func(t *testing.T, f *fixture) {
		message := f.message("foreign")
		must(t, f.tryEnqueue(ledger.Send{Message: message, Foreign: true}))

		row := f.relayOne()
		wantMessage(t, row.Message, message)
		equal(t, "state", row.State, "")
		f.wantState("foreign", notFound)
	})

	f.run("a cast for a queue that nobody serves is left to the broker", func(t *testing.T, f *fixture) {
		f.queue = "unserved"
		f.enqueue(f.message("a"), 0)
		f.wantState("a", ledger.Queued)

		equal(t, "home", f.relayOne().Home, "unserved")
		f.wantState("a", notFound)
	})

	f.run("follow-ups are offered, but not their sender", func(t *testing.T, f *fixture) {
		claim := f.claim("sender")
		ending := to(claim, ledger.Done)
		ending.Sends = []ledger.Send{
			{Message: f.message("follow-up")},
			{Message: f.message("follow-up")},
			{Message: f.onQueue(1).message("on another queue")},
			{Message: f.message("foreign follow-up"), Foreign: true},
			{Message: f.message("delayed follow-up"), Delay: longWait},
			{Message: f.message("delayed foreign follow-up"), Delay: longWait, Foreign: true},
		}
		f.commit(claim, ending)

		relayed := slices.Sorted(slices.Values(idsOf(f.relay())))
		wantList(t, "relayed", relayed, "follow-up", "foreign follow-up", "on another queue")
	})

	// Its consumer will find the conflict and make a dead letter of it.
	f.run("a follow-up that reuses an id goes whole", func(t *testing.T, f *fixture) {
		f.claim("taken")
		before := f.get("taken")
		clash := f.message("taken")
		clash.Body = otherBody
		claim := f.claim("sender of a clash")
		ending := to(claim, ledger.Done)
		ending.Sends = []ledger.Send{{Message: clash}}
		f.commit(claim, ending)

		row := f.relayOne()
		wantMessage(t, row.Message, clash)
		equal(t, "state", row.State, "")
		f.wantUnchanged("taken", before)
	})

	f.run("Resend and Replay offer the cast as it now is", func(t *testing.T, f *fixture) {
		wantOffered := func(state ledger.State, attempt int) {
			t.Helper()
			row := f.relayOne()
			wantMessage(t, row.Message, f.message("resent"))
			equal(t, "state", row.State, state)
			equal(t, "stage", row.Stage, secondStage)
			equal(t, "attempt", row.Attempt, attempt)
		}
		claim := f.claim("resent")
		f.commitFirstStage(claim)
		f.retryAfter(claim, 0)
		wantList(t, "relayed after a retry that the broker keeps", idsOf(f.relay()))

		must(t, f.session.Resend(f.ctx, f.queue, "resent", 0))
		wantOffered(ledger.Retrying, 1)

		f.retryAfter(f.claim("resent"), longWait)
		_, err := f.ledger.Retry(f.ctx, f.only("resent"))
		must(t, err)
		wantList(t, "relayed after an operator's retry, which resumes from the ledger", idsOf(f.relay()))

		f.kill(f.awaitResume(), "broken")
		f.replay(f.only("resent"), ledger.ReplayOptions{})
		wantOffered(ledger.Queued, 0)
	})
}

func TestRelaySaysWhenMoreIsDue(t *testing.T) {
	t.Parallel()
	f := newIsolatedFixture(t)
	const delay = longWait / 2
	f.enqueue(f.message("a"), delay)

	wait, err := f.session.Relay(f.ctx, func(batch []ledger.Outgoing) []error {
		wantList(t, "offered", idsOf(batch))
		return make([]error, len(batch))
	})

	must(t, err)
	if wait > delay || wait < delay-testenv.Timeout {
		t.Errorf("got the wait %v, want just under %v", wait, delay)
	}
}

func TestARowThatWasNotPublishedComesAgainAfterABackoff(t *testing.T) {
	t.Parallel()
	f := newIsolatedFixture(t)
	f.enqueue(f.message("taken"), 0)
	f.enqueue(f.message("refused"), 0)
	began := time.Now()

	_, err := f.session.Relay(f.ctx, func(batch []ledger.Outgoing) []error {
		errs := make([]error, len(batch))
		for i, row := range batch {
			if row.ID == "refused" {
				errs[i] = errors.New("the broker refused it")
			}
		}
		return errs
	})

	must(t, err)
	wantList(t, "relayed again", idsOf(f.awaitRelay()), "refused")
	wantNotEarly(t, began)
}

func TestConcurrentRelaysShareTheRows(t *testing.T) {
	t.Parallel()
	f := newIsolatedFixture(t)
	sessions := []*ledger.Session{f.session, f.startSession(f.sessionConfig())}
	// More than one batch.
	var want []string
	claim := f.claim("sender")
	ending := to(claim, ledger.Done)
	for i := range 600 {
		id := fmt.Sprintf("%03d", i)
		want = append(want, id)
		ending.Sends = append(ending.Sends, ledger.Send{Message: f.message(id)})
	}
	f.commit(claim, ending)

	offered := make([][]string, len(sessions))
	errs := concurrently(len(sessions), func(i int) error {
		_, err := sessions[i].Relay(f.ctx, func(batch []ledger.Outgoing) []error {
			offered[i] = append(offered[i], idsOf(batch)...)
			return make([]error, len(batch))
		})
		return err
	})

	must(t, errors.Join(errs...))
	all := slices.Concat(offered[0], offered[1], idsOf(f.relay()))
	slices.Sort(all)
	wantList(t, "relayed", all, want...)
}

func TestResendOverdue(t *testing.T) {
	t.Parallel()
	f := newIsolatedFixture(t)
	resend := func(overdue time.Duration, limit int) int {
		t.Helper()
		resent, err := f.session.ResendOverdue(f.ctx, f.queue, overdue, limit)
		must(t, err)
		return resent
	}
	// The broker has lost the copies of these two.
	f.enqueue(f.message("queued"), 0)
	f.relayOne()
	f.retryAfter(f.claim("retrying"), 0)
	// None of these is overdue on this queue.
	f.retryAfter(f.claim("not due"), longWait)
	f.takeKey("running", "key")
	f.waitForKey("held", "key")
	f.kill(f.claim("dead"), "broken")
	f.retryAfter(f.onQueue(1).claim("on another queue"), 0)

	equal(t, "resent before they are overdue", resend(longWait, 10), 0)
	equal(t, "resent up to the limit", resend(0, 1), 1)
	equal(t, "resent next", resend(0, 10), 1)
	equal(t, "resent while they are in the outbox", resend(0, 10), 0)

	relayed := slices.Sorted(slices.Values(idsOf(f.relay())))
	wantList(t, "relayed", relayed, "queued", "retrying")
	wantList(t, "events", f.events("queued"), "queued", "resent")
}
