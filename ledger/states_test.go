package ledger_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// subject is the id of the cast that is put in each situation.
const subject = "subject"

// A situation is a state, together with whatever else decides what can be done to a cast.
type situation struct {
	name string
	// state is what Get shows. It is empty where the contract leaves that open.
	state     ledger.State
	claimable bool
	reach     func(f *fixture)
}

func claimSubject(f *fixture) *ledger.Claim {
	f.t.Helper()
	return f.claimArrival(arrivalOf(f.groupMessage(subject)))
}

var (
	unseen = &situation{"unseen", notFound, true, func(*fixture) {}}

	expected = &situation{"expected by a join", notFound, true, func(f *fixture) {
		f.holdForJoin(f.claim("waiter"), after(subject))
	}}
	queuedDue = &situation{"queued and due", ledger.Queued, true, func(f *fixture) {
		f.enqueue(f.groupMessage(subject), 0)
	}}
	queuedLater = &situation{"queued for later", ledger.Queued, false, func(f *fixture) {
		f.enqueue(f.groupMessage(subject), longWait)
	}}
	running = &situation{"running", ledger.Running, false, func(f *fixture) {
		claimSubject(f)
	}}
	retryingDue = &situation{"retrying and due", ledger.Retrying, true, func(f *fixture) {
		f.retryAfter(claimSubject(f), 0)
	}}
	retryingLater = &situation{"retrying later", ledger.Retrying, false, func(f *fixture) {
		f.retryAfter(claimSubject(f), longWait)
	}}
	heldForKey = &situation{"held for its key", ledger.Held, false, func(f *fixture) {
		f.takeKey("holder", "key")
		wantError(f.t, claimSubject(f).TakeKey(f.ctx, "key", 0), ledger.ErrHeld)
	}}
	heldForJoin = &situation{"held for a join", ledger.Held, false, func(f *fixture) {
		f.claim("predecessor")
		f.holdForJoin(claimSubject(f), after("predecessor"))
	}}
	woken = &situation{"woken", "", true, func(f *fixture) {
		holder := f.takeKey("holder", "key")
		wantError(f.t, claimSubject(f).TakeKey(f.ctx, "key", 0), ledger.ErrHeld)
		f.move(holder, ledger.Done)
	}}
	released = &situation{"released", "", true, func(f *fixture) {
		f.abandon(claimSubject(f))
	}}
	dead = &situation{"dead", ledger.Dead, false, func(f *fixture) {
		f.kill(claimSubject(f), "broken")
	}}
	done = &situation{"done", ledger.Done, false, func(f *fixture) {
		f.move(claimSubject(f), ledger.Done)
	}}
	failed = &situation{"failed", ledger.Failed, false, func(f *fixture) {
		f.move(claimSubject(f), ledger.Failed)
	}}
	cancelled = &situation{"cancelled", ledger.Cancelled, false, func(f *fixture) {
		f.enqueue(f.groupMessage(subject), 0)
		f.cancel(subject)
	}}
	cancelledEarly = &situation{"cancelled before it arrived", ledger.Cancelled, false, func(f *fixture) {
		f.cancel(subject)
	}}
)

type situations = []*situation

var (
	notArrived    = situations{unseen, expected}
	due           = situations{queuedDue, retryingDue, woken, released}
	notDue        = situations{queuedLater, retryingLater}
	held          = situations{heldForKey, heldForJoin}
	waiting       = slices.Concat(due, notDue, held)
	ended         = situations{done, failed, cancelled, cancelledEarly}
	allSituations = slices.Concat(notArrived, waiting, situations{running, dead}, ended)
)

// An outcome is what an operation returns, and the situation that it leaves.
type outcome struct {
	result string
	leaves *situation
}

// unchanged, as the situation left, means that Get shows no difference at all.
var unchanged *situation

type operation struct {
	name string
	// do acts on the subject, and describes the result.
	do func(f *fixture) string
	// The first rule that has the situation applies, or else otherwise.
	rules     []rule
	otherwise outcome
	isolated  bool
}

type rule struct {
	from situations
	outcome
}

func (o operation) outcomeFrom(start *situation) outcome {
	for _, rule := range o.rules {
		if slices.Contains(rule.from, start) {
			return rule.outcome
		}
	}
	return o.otherwise
}

var (
	otherBody = []byte(`{"order": "another"}`)

	claimRules = []rule{
		{notArrived, outcome{"claimed as new", running}},
		{due, outcome{"claimed", running}},
		{notDue, outcome{"refused until due", unchanged}},
	}
	// A cast that was cancelled before it arrived has no message to differ from.
	conflictingClaimRules = []rule{
		{notArrived, outcome{"claimed as new", running}},
		{situations{cancelledEarly}, outcome{"refused", unchanged}},
	}
	conflictingEnqueueRules = []rule{
		{notArrived, outcome{"accepted", queuedDue}},
		{situations{cancelledEarly}, outcome{"accepted", unchanged}},
	}
)

var operations = []operation{
	{
		name:      "Claim",
		do:        claimWith(func(*ledger.Arrival) {}),
		rules:     claimRules,
		otherwise: outcome{"refused", unchanged},
	},
	{
		name:      "Claim with the hint Known",
		do:        claimWith(func(a *ledger.Arrival) { a.Known = true }),
		rules:     claimRules,
		otherwise: outcome{"refused", unchanged},
	},
	{
		name:      "Claim with another body",
		do:        claimWith(func(a *ledger.Arrival) { a.Body = otherBody }),
		rules:     conflictingClaimRules,
		otherwise: outcome{"conflict", unchanged},
	},
	{
		name:      "Claim with another method",
		do:        claimWith(func(a *ledger.Arrival) { a.Method = "refund" }),
		rules:     conflictingClaimRules,
		otherwise: outcome{"conflict", unchanged},
	},
	{
		name: "Claim with OnlyNew",
		do:   claimWith(func(a *ledger.Arrival) { a.OnlyNew = true }),
		rules: []rule{
			{notArrived, outcome{"claimed as new", running}},
			{notDue, outcome{"refused until due", unchanged}},
		},
		otherwise: outcome{"refused", unchanged},
	},
	{
		name:      "Enqueue",
		do:        enqueueWith(func(*ledger.Message) {}),
		rules:     []rule{{notArrived, outcome{"accepted", queuedDue}}},
		otherwise: outcome{"accepted", unchanged},
	},
	{
		name:      "Enqueue with another body",
		do:        enqueueWith(func(m *ledger.Message) { m.Body = otherBody }),
		rules:     conflictingEnqueueRules,
		otherwise: outcome{"conflict", unchanged},
	},
	{
		name:      "Enqueue with another method",
		do:        enqueueWith(func(m *ledger.Message) { m.Method = "refund" }),
		rules:     conflictingEnqueueRules,
		otherwise: outcome{"conflict", unchanged},
	},
	{
		name: "Cancel",
		do: counted(func(f *fixture) (int, error) {
			return f.ledger.Cancel(f.ctx, f.queue, subject)
		}),
		rules: []rule{
			{notArrived, outcome{"1", cancelledEarly}},
			{waiting, outcome{"1", cancelled}},
			{situations{running}, outcome{"1", running}},
		},
		otherwise: outcome{"0", unchanged},
	},
	{
		name: "CancelGroup",
		do: counted(func(f *fixture) (int, error) {
			return f.ledger.CancelGroup(f.ctx, f.group())
		}),
		rules: []rule{
			{waiting, outcome{"1", cancelled}},
			{situations{running}, outcome{"1", running}},
			{situations{dead}, outcome{"0", dead}}, // it now waits for a discard alone
		},
		otherwise: outcome{"0", unchanged},
	},
	{
		name: "Retry",
		do: counted(func(f *fixture) (int, error) {
			return f.ledger.Retry(f.ctx, f.only(subject))
		}),
		rules:     []rule{{situations{retryingDue, retryingLater}, outcome{"1", retryingDue}}},
		otherwise: outcome{"0", unchanged},
	},
	{
		name: "Replay",
		do: counted(func(f *fixture) (int, error) {
			replayed, err := f.ledger.Replay(f.ctx, f.only(subject), ledger.ReplayOptions{})
			return replayed.Sent, err
		}),
		rules:     []rule{{situations{dead}, outcome{"1", queuedDue}}},
		otherwise: outcome{"0", unchanged},
	},
	{
		name: "Discard",
		do: counted(func(f *fixture) (int, error) {
			return f.ledger.Discard(f.ctx, f.only(subject))
		}),
		rules:     []rule{{situations{dead}, outcome{"1", cancelled}}},
		otherwise: outcome{"0", unchanged},
	},
	{
		name: "Prune after the retention period",
		do: func(f *fixture) string {
			f.prune(0)
			return ""
		},
		rules:     []rule{{ended, outcome{"", unseen}}},
		otherwise: outcome{"", unchanged},
		isolated:  true,
	},
	{
		name: "Prune within the retention period",
		do: func(f *fixture) string {
			f.prune(longWait)
			return ""
		},
		otherwise: outcome{"", unchanged},
	},
	{
		name: "List",
		do: counted(func(f *fixture) (int, error) {
			return len(f.listIDs(f.only(subject))), nil
		}),
		rules:     []rule{{notArrived, outcome{"0", unchanged}}},
		otherwise: outcome{"1", unchanged},
	},
}

func claimWith(edit func(*ledger.Arrival)) func(*fixture) string {
	return func(f *fixture) string {
		arrival := arrivalOf(f.groupMessage(subject))
		edit(&arrival)
		claim, unclaimed := f.tryClaim(arrival)
		if claim != nil && claim.New {
			return "claimed as new"
		}
		if claim != nil {
			return "claimed"
		}
		equal(f.t, "state in the refusal", unclaimed.State, f.get(subject).State)
		switch {
		case unclaimed.Conflict:
			return "conflict"
		case unclaimed.Wait > 0:
			wantLongWait(f.t, "wait in the refusal", unclaimed.Wait)
			return "refused until due"
		default:
			return "refused"
		}
	}
}

func enqueueWith(edit func(*ledger.Message)) func(*fixture) string {
	return func(f *fixture) string {
		message := f.groupMessage(subject)
		edit(&message)
		if err := f.tryEnqueue(ledger.Send{Message: message}); err != nil {
			wantContains(f.t, "error", err.Error(), "already has a different cast")
			return "conflict"
		}
		return "accepted"
	}
}

func counted(do func(*fixture) (int, error)) func(*fixture) string {
	return func(f *fixture) string {
		count, err := do(f)
		must(f.t, err)
		return fmt.Sprint(count)
	}
}

// inEverySituation runs a subtest for each situation, on a queue where the subject is in it.
func inEverySituation(t *testing.T, url string, test func(t *testing.T, f *fixture, start *situation)) {
	f := openFixture(t, url, len(allSituations))
	for i, start := range allSituations {
		f.onQueue(i).run(start.name, func(t *testing.T, f *fixture) {
			start.reach(f)
			if start.state != "" {
				f.wantState(subject, start.state)
			}
			test(t, f, start)
		})
	}
}

func TestEveryOperationInEverySituation(t *testing.T) {
	t.Parallel()
	for _, op := range operations {
		t.Run(op.name, func(t *testing.T) {
			t.Parallel()
			database := testenv.PackageDatabase
			if op.isolated {
				database = testenv.Database
			}
			inEverySituation(t, database(t), func(t *testing.T, f *fixture, start *situation) {
				want := op.outcomeFrom(start)
				before := f.lookUp(subject)

				equal(t, "result", op.do(f), want.result)

				if want.leaves == unchanged {
					f.wantUnchanged(subject, before)
					wantClaimable(f, start.claimable)
				} else {
					f.wantState(subject, want.leaves.state)
					wantClaimable(f, want.leaves.claimable)
				}
			})
		})
	}
}

// wantClaimable tries to claim the subject with whichever message the ledger has for it.
func wantClaimable(f *fixture, want bool) {
	f.t.Helper()
	message := f.groupMessage(subject)
	if cast := f.lookUp(subject); cast.Data != nil {
		message.Method = cast.Method
		message.Body = cast.Data
	}
	claim, _ := f.tryClaim(arrivalOf(message))
	equal(f.t, "can be claimed afterwards", claim != nil, want)
}

func TestInspectingEverySituation(t *testing.T) {
	t.Parallel()
	states := []ledger.State{
		ledger.Queued, ledger.Held, ledger.Running, ledger.Retrying, ledger.Dead, ledger.Done, ledger.Failed, ledger.Cancelled,
	}
	waitingFor := map[*situation]string{
		queuedDue:     "a free slot",
		queuedLater:   "its start time",
		retryingDue:   "a free slot",
		retryingLater: "its next try",
		heldForKey:    "its key, held by holder",
		heldForJoin:   "1 of its predecessors, such as predecessor (running)",
		dead:          "a replay or a discard",
	}
	inEverySituation(t, testenv.PackageDatabase(t), func(t *testing.T, f *fixture, start *situation) {
		cast := f.lookUp(subject)
		if start.state != "" {
			equal(t, "waiting for", cast.WaitingFor, waitingFor[start])
		}

		counts := map[ledger.State]int{}
		for _, count := range f.status().Counts {
			counts[count.State] += count.Casts
		}
		for _, state := range states {
			listed := f.listIDs(ledger.Filter{Queue: f.queue, State: state})
			equal(t, "listed as "+string(state), slices.Contains(listed, subject), state == cast.State)

			// Status counts the casts that List finds, but no endings.
			want := len(listed)
			if state.Ended() {
				want = 0
			}
			equal(t, "count of "+string(state), counts[state], want)
			delete(counts, state)
		}
		equal(t, "other states counted", len(counts), 0)
	})
}
