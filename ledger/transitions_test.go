package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/ledger"
)

const (
	savedData    = `{"reserved":true}`
	savedOutputs = `{"reserve":7}`
	savedResult  = `{"total":42}`
)

// commitFirstStage moves a cast on to its second stage, with data and outputs.
func (f *fixture) commitFirstStage(claim *ledger.Claim) {
	f.t.Helper()
	f.commit(claim, ledger.Transition{
		State:    ledger.Running,
		Position: ledger.Position{Stage: secondStage, Visit: 1},
		Data:     []byte(savedData),
		Outputs:  []byte(savedOutputs),
		Event:    "committed",
	})
}

func wantPosition(t *testing.T, got, want ledger.Position) {
	t.Helper()
	equal(t, "stage", got.Stage, want.Stage)
	equal(t, "attempt", got.Attempt, want.Attempt)
	equal(t, "visit", got.Visit, want.Visit)
	equal(t, "crashes", got.Crashes, want.Crashes)
	equal(t, "progress", got.Progress, want.Progress)
	equal(t, "error", got.Error, want.Error)
}

func wantMessage(t *testing.T, got, want ledger.Message) {
	t.Helper()
	equal(t, "queue", got.Queue, want.Queue)
	equal(t, "id", got.ID, want.ID)
	equal(t, "method", got.Method, want.Method)
	equal(t, "key", got.Key, want.Key)
	equal(t, "group", got.Group, want.Group)
	equal(t, "parent", got.Parent, want.Parent)
	equal(t, "body", string(got.Body), string(want.Body))
	equal(t, "envelope", got.Envelope, want.Envelope)
}

func TestTheFirstClaimStoresTheMessage(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	arrival := arrivalOf(f.groupMessage("a"))
	arrival.Key = "customer"
	arrival.Parent = "parent"
	arrival.Progress = `{"step":1}`
	arrival.Envelope = `{"content_type":"application/json","meta":{"tenant":"acme"},"after":["p"]}`
	start := ledger.Position{Stage: firstStage, Progress: arrival.Progress}
	began := time.Now()

	first := f.claimArrival(arrival)
	equal(t, "new", first.New, true)
	equal(t, "has its key before TakeKey", first.HasKey, false)
	wantMessage(t, first.Message, arrival.Message)
	wantPosition(t, first.Position, start)

	cast := f.get("a")
	equal(t, "method", cast.Method, method)
	equal(t, "stage", cast.Stage, firstStage)
	equal(t, "key", cast.Key, "customer")
	equal(t, "group", cast.Group, f.group())
	equal(t, "parent", cast.Parent, "parent")
	equal(t, "data", string(cast.Data), string(arrival.Body))
	equal(t, "body, while the data is the same", string(cast.Body), "")
	equal(t, "content type", cast.ContentType, "application/json")
	equal(t, "meta", string(cast.Meta), `{"tenant":"acme"}`)
	wantList(t, "predecessors", cast.After, "p")
	wantBetween(t, "created", cast.CreatedAt, began, time.Now())

	// A later copy has lost its headers. The ledger's message is the one that counts.
	f.abandon(first)
	second := f.claim("a")
	equal(t, "new the second time", second.New, false)
	equal(t, "data is nil while it is the body", second.Data == nil, true)
	wantMessage(t, second.Message, arrival.Message)
	wantPosition(t, second.Position, start)
}

func TestBodiesThatAreNotJSON(t *testing.T) {
	t.Parallel()
	bodies := map[string][]byte{"empty": nil, "binary": {0, 0xff, '\n', '\t'}}
	runOnOwnQueues(t, bodies, func(t *testing.T, f *fixture, body []byte) {
		arrival := arrivalOf(f.message("a"))
		arrival.Body = body
		f.retryAfter(f.claimArrival(arrival), 0)

		cast := f.get("a")
		equal(t, "data", string(cast.Data), "")
		equal(t, "raw data", string(cast.RawData), string(body))
		equal(t, "body of the next claim", string(f.claimArrival(arrival).Body), string(body))
	})
}

func TestAnIDBelongsToItsQueue(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	other := f.onQueue(1)
	first := f.claim("a")
	equal(t, "new on the other queue", other.claim("a").New, true)

	f.move(first, ledger.Done)
	f.wantState("a", ledger.Done)
	other.wantState("a", ledger.Running)
}

func TestACastWithNoMethodTakesThatOfItsFirstClaim(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	message := f.message("a")
	message.Method = ""
	f.enqueue(message, 0)

	claim := f.claim("a")
	equal(t, "method", claim.Method, method)
	equal(t, "stage", claim.Stage, firstStage)
	wantList(t, "events", f.events("a"), "queued", "started")
}

func TestWhatACommitStores(t *testing.T) {
	t.Parallel()
	type stored struct {
		state    ledger.State
		hasDueAt bool
	}
	cases := map[string]stored{
		"running":   {ledger.Running, false},
		"queued":    {ledger.Queued, true},
		"retrying":  {ledger.Retrying, true},
		"dead":      {ledger.Dead, false},
		"done":      {ledger.Done, false},
		"failed":    {ledger.Failed, false},
		"cancelled": {ledger.Cancelled, false},
	}
	runOnOwnQueues(t, cases, func(t *testing.T, f *fixture, c stored) {
		message := f.groupMessage("a")
		message.Parent = "parent"
		message.Envelope = `{"content_type":"application/json","meta":{"tenant":"acme"}}`
		claim := f.claimArrival(arrivalOf(message))
		position := ledger.Position{Stage: secondStage, Attempt: 2, Visit: 3, Crashes: 1, Progress: `{"step":2}`, Error: "declined"}
		began := time.Now()

		f.commit(claim, ledger.Transition{
			State:    c.state,
			Position: position,
			Data:     []byte(savedData),
			Outputs:  []byte(savedOutputs),
			Result:   []byte(savedResult),
			Wait:     longWait,
		})

		wantPosition(t, claim.Position, position)
		refusal := f.cannotClaim("a")
		if c.state.Ended() { // what only a next try would need is not kept
			position.Crashes = 0
			position.Progress = ""
		}
		wantPosition(t, refusal.Position, position)
		equal(t, "result in the refusal", string(refusal.Result), savedResult)

		cast := f.get("a")
		equal(t, "state", cast.State, c.state)
		equal(t, "stage", cast.Stage, secondStage)
		equal(t, "attempt", cast.Attempt, 2)
		equal(t, "error", cast.Error, "declined")
		equal(t, "result", string(cast.Result), savedResult)
		equal(t, "method", cast.Method, method)
		equal(t, "group", cast.Group, f.group())
		equal(t, "parent", cast.Parent, "parent")
		wantBetween(t, "updated", cast.UpdatedAt, began, time.Now())
		wantList(t, "events", f.events("a"), "started", string(c.state))
		if c.hasDueAt {
			wantBetween(t, "due", cast.DueAt, began.Add(longWait), time.Now().Add(longWait))
		} else {
			equal(t, "has no due time", cast.DueAt.IsZero(), true)
		}
		if c.state.Ended() {
			wantCleared(t, cast)
			return
		}
		equal(t, "data", string(cast.Data), savedData)
		equal(t, "outputs", string(cast.Outputs), savedOutputs)
		equal(t, "body", string(cast.Body), string(message.Body))
		equal(t, "meta", string(cast.Meta), `{"tenant":"acme"}`)
	})
}

// wantCleared asserts that an ended cast has kept none of its message or its data.
func wantCleared(t *testing.T, cast ledger.Cast) {
	t.Helper()
	equal(t, "data after the ending", string(cast.Data)+string(cast.RawData), "")
	equal(t, "body after the ending", string(cast.Body), "")
	equal(t, "outputs after the ending", string(cast.Outputs), "")
	equal(t, "meta after the ending", string(cast.Meta), "")
	equal(t, "content type after the ending", cast.ContentType, "")
	equal(t, "no due time after the ending", cast.DueAt.IsZero(), true)
}

func TestACommitKeepsWhatItLeavesNil(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	claim := f.claim("a")
	f.commitFirstStage(claim)
	withResult := to(claim, ledger.Running)
	withResult.Result = []byte(savedResult)
	f.commit(claim, withResult)
	equal(t, "the claim's data", string(claim.Data), savedData)
	equal(t, "the claim's outputs", string(claim.Outputs), savedOutputs)
	f.retryAfter(claim, 0)

	resumed := f.claim("a")
	wantPosition(t, resumed.Position, ledger.Position{Stage: secondStage, Attempt: 1, Visit: 1, Error: "try again"})
	equal(t, "data", string(resumed.Data), savedData)
	equal(t, "outputs", string(resumed.Outputs), savedOutputs)
	equal(t, "body", string(resumed.Body), string(f.message("a").Body))

	// The position, unlike the data, is replaced whole.
	f.commit(resumed, ledger.Transition{State: ledger.Done, Position: ledger.Position{Stage: secondStage, Visit: 2}})
	cast := f.get("a")
	equal(t, "result", string(cast.Result), savedResult)
	equal(t, "error", cast.Error, "")
	equal(t, "attempt", cast.Attempt, 0)
}

func TestNothingClearsMourned(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	claim := f.claim("a")
	death := to(claim, ledger.Dead)
	death.Mourned = true
	f.commit(claim, death)
	f.replay(f.only("a"), ledger.ReplayOptions{})
	f.commit(f.claim("a"), ledger.Transition{State: ledger.Queued, Position: ledger.Position{Stage: firstStage}})

	equal(t, "mourned", f.claim("a").Mourned, true)
}

func TestARetryBecomesDueAndIsNeverEarly(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	claim := f.claim("a")
	began := time.Now()
	f.retryAfter(claim, shortWait)

	equal(t, "attempt", f.awaitClaim("a").Attempt, 1)
	wantNotEarly(t, began)
}

func TestHistory(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	began := time.Now()
	f.enqueue(f.message("a"), 0)
	claim := f.claim("a")
	f.commitFirstStage(claim)
	const detail = "a\ttab, a\nline, \"quotes\", a \\ and {braces}"
	retry := to(claim, ledger.Retrying)
	retry.Attempt = 1
	retry.Wait = longWait
	retry.Detail = detail
	f.commit(claim, retry)
	_, err := f.ledger.Retry(f.ctx, f.only("a"))
	must(t, err)
	f.kill(f.claim("a"), "broken")
	f.replay(f.only("a"), ledger.ReplayOptions{})
	f.move(f.claim("a"), ledger.Done)

	want := []ledger.Entry{
		{Event: "queued"},
		{Event: "started", Stage: firstStage},
		{Event: "committed", Stage: firstStage}, // the stage that it was at, not the next
		{Event: "retrying", Stage: secondStage, Attempt: 1, Detail: detail},
		{Event: "retried", Stage: secondStage, Attempt: 1},
		{Event: "resumed", Stage: secondStage, Attempt: 1},
		{Event: "dead", Stage: secondStage, Attempt: 2},
		{Event: "replayed", Stage: secondStage},
		{Event: "resumed", Stage: secondStage},
		{Event: "done", Stage: secondStage},
	}
	history := f.get("a").History
	if len(history) != len(want) {
		t.Fatalf("got the events %q, want %d", f.events("a"), len(want))
	}
	for i, got := range history {
		what := fmt.Sprint("entry ", i)
		equal(t, what+": event", got.Event, want[i].Event)
		equal(t, what+": stage", got.Stage, want[i].Stage)
		equal(t, what+": attempt", got.Attempt, want[i].Attempt)
		equal(t, what+": detail", got.Detail, want[i].Detail)
	}
	wantPlausibleTimes(t, history, began)
}

func TestHistoryKeepsTheLastHundredEntries(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	began := time.Now()
	claim := f.claim("a")
	const commits = 110
	var details []string
	for i := range commits {
		transition := to(claim, ledger.Running)
		transition.Detail = fmt.Sprint("commit ", i)
		if i == commits-1 {
			transition.State = ledger.Done
		}
		f.commit(claim, transition)
		details = append(details, transition.Detail)
		equal(t, "entries after "+transition.Detail, len(f.get("a").History), min(1+len(details), 100))
	}

	history := f.get("a").History
	var kept []string
	for _, entry := range history {
		kept = append(kept, entry.Detail)
	}
	wantList(t, "entries kept", kept, details[commits-100:]...)
	wantPlausibleTimes(t, history, began)
}

func wantPlausibleTimes(t *testing.T, history []ledger.Entry, began time.Time) {
	t.Helper()
	for i, entry := range history {
		wantBetween(t, "time of "+entry.Event, entry.At, began, time.Now())
		if i > 0 && entry.At.Before(history[i-1].At) {
			t.Errorf("entry %d is at %v, before the previous one at %v", i, entry.At, history[i-1].At)
		}
	}
}

func TestFollowUpsCommitWithTheTransition(t *testing.T) {
	t.Parallel()
	cases := map[string]ledger.State{"running": ledger.Running, "retrying": ledger.Retrying, "dead": ledger.Dead, "done": ledger.Done}
	runOnOwnQueues(t, cases, func(t *testing.T, f *fixture, state ledger.State) {
		followUp := f.groupMessage("now")
		followUp.Key = "customer"
		followUp.Parent = "a"
		claim := f.claim("a")
		transition := to(claim, state)
		transition.Sends = []ledger.Send{{Message: followUp}, {Message: f.message("later"), Delay: longWait}}
		f.commit(claim, transition)

		f.wantState("a", state)
		f.wantState("now", ledger.Queued)
		wantMessage(t, f.claim("now").Message, followUp)
		wantLongWait(t, "wait of the delayed follow-up", f.cannotClaim("later").Wait)
	})
}

func TestACancelledCastMayGoOnOrEndButNotWait(t *testing.T) {
	t.Parallel()
	type attempt struct {
		state   ledger.State
		refused bool
	}
	cases := map[string]attempt{
		"queued":    {ledger.Queued, true},
		"retrying":  {ledger.Retrying, true},
		"dead":      {ledger.Dead, true},
		"running":   {ledger.Running, false},
		"done":      {ledger.Done, false},
		"failed":    {ledger.Failed, false},
		"cancelled": {ledger.Cancelled, false},
	}
	runOnOwnQueues(t, cases, func(t *testing.T, f *fixture, c attempt) {
		claim := f.claim("a")
		f.cancel("a")
		before := f.get("a")
		transition := to(claim, c.state)
		transition.Sends = []ledger.Send{{Message: f.message("follow-up")}}

		err := claim.Commit(f.ctx, transition)

		equal(t, "the claim's reason to cancel", claim.Cancel, "cancelled by request")
		if !c.refused {
			must(t, err)
			f.wantState("a", c.state)
			f.wantState("follow-up", ledger.Queued)
			return
		}
		wantError(t, err, ledger.ErrCancelled)
		f.wantUnchanged("a", before)
		f.wantState("follow-up", notFound)

		// The claim still stands, and the ending gets the reason as its error.
		f.move(claim, ledger.Cancelled)
		equal(t, "error", f.get("a").Error, "cancelled by request")
	})
}

// Postgres takes no NUL in text.
const unstorable = "a\x00b"

func TestARefusedCommitWritesNothing(t *testing.T) {
	t.Parallel()
	cases := map[string]func(*ledger.Transition){
		"its error":        func(t *ledger.Transition) { t.Error = unstorable },
		"a follow-up's id": func(t *ledger.Transition) { t.Sends[1].ID = unstorable },
	}
	runOnOwnQueues(t, cases, func(t *testing.T, f *fixture, spoil func(*ledger.Transition)) {
		claim := f.claim("a")
		before := f.get("a")
		transition := to(claim, ledger.Failed)
		transition.Sends = []ledger.Send{{Message: f.message("first")}, {Message: f.message("second")}}
		spoil(&transition)

		wantError(t, claim.Commit(f.ctx, transition), ledger.ErrRefused)

		f.wantUnchanged("a", before)
		f.wantState("first", notFound)
		f.move(claim, ledger.Done)
		f.wantState("a", ledger.Done)
	})
}

// Writes that are made at the same time share a transaction.
func TestARefusedClaimFailsAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const casts, spoiled = 20, 10
	errs := concurrently(casts, func(i int) error {
		message := f.message(fmt.Sprint(i))
		if i == spoiled {
			message.Method = unstorable
		}
		_, err := f.session.Claim(f.ctx, arrivalOf(message))
		return err
	})

	for i, err := range errs {
		if i == spoiled {
			wantError(t, err, ledger.ErrRefused)
			f.wantState(fmt.Sprint(i), notFound)
		} else {
			must(t, err)
			f.wantState(fmt.Sprint(i), ledger.Running)
		}
	}
}

// effects is a table of the application's, in which a transactional stage leaves a row.
type effects struct {
	f     *fixture
	table string
}

func (f *fixture) newEffects() effects {
	f.t.Helper()
	table := pgx.Identifier{"public", f.queue}.Sanitize()
	_, err := f.db.Exec(f.ctx, "create table "+table+" (id text)")
	must(f.t, err)
	return effects{f, table}
}

func (e effects) add(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, "insert into "+e.table+" values ('effect')")
	return err
}

func (e effects) count() int {
	e.f.t.Helper()
	var count int
	must(e.f.t, e.f.db.QueryRow(e.f.ctx, "select count(*) from "+e.table).Scan(&count))
	return count
}

// transact runs a stage again after ErrRerun, as a consumer does.
func (f *fixture) transact(claim *ledger.Claim, stage func(context.Context, pgx.Tx) (ledger.Transition, error)) error {
	for {
		err := claim.Transact(f.ctx, f.ctx, stage)
		if !errors.Is(err, ledger.ErrRerun) || f.ctx.Err() != nil {
			return err
		}
		if err := claim.Interrupted(); err != nil {
			return err
		}
	}
}

func TestTransactCommitsItsSQLWithTheTransition(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	effects := f.newEffects()
	claim := f.claim("a")

	must(t, f.transact(claim, func(ctx context.Context, tx pgx.Tx) (ledger.Transition, error) {
		transition := to(claim, ledger.Running)
		transition.Stage = secondStage
		transition.Data = []byte(savedData)
		transition.Sends = []ledger.Send{{Message: f.message("follow-up")}}
		return transition, effects.add(ctx, tx)
	}))

	equal(t, "effects", effects.count(), 1)
	equal(t, "the claim's stage", claim.Stage, secondStage)
	equal(t, "data", string(f.get("a").Data), savedData)
	f.wantState("follow-up", ledger.Queued)
	f.move(claim, ledger.Done)
	f.wantState("a", ledger.Done)
}

func TestTransactWritesNothingIfTheStageFails(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	effects := f.newEffects()
	claim := f.claim("a")
	before := f.get("a")
	errDeclined := errors.New("declined")

	err := f.transact(claim, func(ctx context.Context, tx pgx.Tx) (ledger.Transition, error) {
		must(t, effects.add(ctx, tx))
		must(t, ledger.Enqueue(ctx, tx, ledger.Send{Message: f.message("follow-up")}))
		equal(t, "the stage may commit by itself", tx.Commit(ctx) == nil, false)
		return to(claim, ledger.Done), errDeclined
	})

	wantError(t, err, errDeclined)
	equal(t, "effects", effects.count(), 0)
	f.wantUnchanged("a", before)
	f.wantState("follow-up", notFound)
	must(t, claim.Interrupted())
	f.retryAfter(claim, 0)
	f.wantState("a", ledger.Retrying)
}
