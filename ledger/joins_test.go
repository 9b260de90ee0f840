package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/ledger"
)

// wantResults asserts that a join is met, with these results by predecessor.
func (f *fixture) wantResults(claim *ledger.Claim, want map[string]string) {
	f.t.Helper()
	results, err := claim.Join(f.ctx, after(slices.Sorted(maps.Keys(want))...))
	must(f.t, err)
	got := map[string]string{}
	for id, result := range results {
		got[id] = string(result)
	}
	if !maps.Equal(got, want) {
		f.t.Errorf("got the results %v, want %v", got, want)
	}
}

func TestAJoinOfDonePredecessorsReturnsTheirResults(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.finish(f.claim("a"), savedResult)
	f.move(f.claim("b"), ledger.Done)
	waiter := f.claim("waiter")

	f.wantResults(waiter, map[string]string{"a": savedResult, "b": "null"})

	f.move(waiter, ledger.Done)
	wantList(t, "events", f.events("waiter"), "started", "done")
}

func TestAJoinWaitsForItsLastPredecessor(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.finish(f.claim("done"), "1")
	runningClaim := f.claim("running")
	f.enqueue(f.message("queued"), 0)
	join := after("done", "queued", "running", "unseen", "unseen, then queued")
	join.Progress = `{"waiting":true}`
	f.holdForJoin(f.claim("waiter"), join)
	f.wantState("waiter", ledger.Held)

	f.finish(runningClaim, "2")
	f.cannotClaim("waiter")
	f.finish(f.claim("unseen"), "3")
	f.cannotClaim("waiter")
	f.enqueue(f.message("unseen, then queued"), 0)
	f.finish(f.claim("unseen, then queued"), "4")
	f.cannotClaim("waiter")
	f.finish(f.claim("queued"), "5")

	waiter := f.claim("waiter")
	equal(t, "progress", waiter.Progress, join.Progress)
	equal(t, "reason to cancel", waiter.Cancel, "")
	results := map[string]string{"done": "1", "running": "2", "unseen": "3", "unseen, then queued": "4", "queued": "5"}
	f.wantResults(waiter, results)
	wantList(t, "events", f.events("waiter"), "started", "held", "woken", "resumed")

	// Every later delivery asks for the results again.
	f.retryAfter(waiter, 0)
	f.wantResults(f.claim("waiter"), results)
}

func TestAnEndingWakesEveryJoinOfItsOwnQueue(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	other := f.onQueue(1)
	f.holdForJoin(f.claim("first"), after("a"))
	f.holdForJoin(f.claim("second"), after("a"))
	f.holdForJoin(f.claim("cancelled"), after("a"))
	f.cancel("cancelled")
	other.holdForJoin(other.claim("first"), after("a"))

	// This ending is a transactional stage's.
	claim := f.claim("a")
	must(t, f.transact(claim, func(context.Context, pgx.Tx) (ledger.Transition, error) {
		return to(claim, ledger.Done), nil
	}))

	f.claim("first")
	f.claim("second")
	f.wantState("cancelled", ledger.Cancelled)
	other.cannotClaim("first")
}

func TestAJoinOutwaitsARetryAndADeath(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.holdForJoin(f.claim("early"), after("a"))
	f.retryAfter(f.claim("a"), 0)
	f.cannotClaim("early")
	f.kill(f.claim("a"), "broken")
	f.cannotClaim("early")
	f.holdForJoin(f.claim("late"), after("a"))

	f.replay(f.only("a"), ledger.ReplayOptions{})
	f.finish(f.claim("a"), savedResult)

	f.wantResults(f.claim("early"), map[string]string{"a": savedResult})
	f.wantResults(f.claim("late"), map[string]string{"a": savedResult})
}

func TestAPredecessorThatEndsBadlyCancelsItsJoins(t *testing.T) {
	t.Parallel()
	type badEnding struct {
		end    func(f *fixture)
		reason string
	}
	const asCancelled = "predecessor bad ended as cancelled"
	cases := map[string]badEnding{
		"failed": {func(f *fixture) {
			f.move(f.claim("bad"), ledger.Failed)
		}, "predecessor bad ended as failed"},
		"cancelled by its consumer": {func(f *fixture) {
			f.move(f.claim("bad"), ledger.Cancelled)
		}, asCancelled},
		"cancelled while queued": {func(f *fixture) {
			f.enqueue(f.message("bad"), longWait)
			f.cancel("bad")
		}, asCancelled},
		"cancelled before it arrived": {func(f *fixture) {
			f.cancel("bad")
		}, asCancelled},
		"discarded": {func(f *fixture) {
			f.kill(f.claim("bad"), "broken")
			f.discard("bad")
		}, asCancelled},
	}
	runOnOwnQueues(t, cases, func(t *testing.T, f *fixture, c badEnding) {
		f.claim("slow") // never ends, and is not waited for
		f.holdForJoin(f.claim("early"), after("bad", "slow"))
		f.holdForJoin(f.claim("downstream"), after("early"))

		c.end(f)

		late := f.claim("late")
		_, err := late.Join(f.ctx, after("bad", "slow"))
		wantError(t, err, ledger.ErrCancelled)
		equal(t, "reason for a later join", late.Cancel, c.reason)

		// A held join is woken for its consumer to end it, and only that goes on down the chain.
		early := f.claim("early")
		equal(t, "reason for a held join", early.Cancel, c.reason)
		f.cannotClaim("downstream")
		f.move(early, ledger.Cancelled)
		equal(t, "error", f.get("early").Error, c.reason)
		equal(t, "reason downstream", f.claim("downstream").Cancel, "predecessor early ended as cancelled")
	})
}

func TestACancelledCastDoesNotJoin(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	claim := f.claim("waiter")
	f.cancel("waiter")

	_, err := claim.Join(f.ctx, after("a"))

	wantError(t, err, ledger.ErrCancelled)
	equal(t, "reason", claim.Cancel, "cancelled by request")
	f.wantState("waiter", ledger.Running)
}

func TestTheJoinThatClosesACycleIsUnmet(t *testing.T) {
	t.Parallel()
	cycles := map[string][]string{"one cast": {"a"}, "two casts": {"a", "b"}, "four casts": {"a", "b", "c", "d"}}
	runOnOwnQueues(t, cycles, func(t *testing.T, f *fixture, ids []string) {
		last := len(ids) - 1
		for i, id := range ids[:last] {
			f.holdForJoin(f.claim(id), after(ids[i+1]))
		}
		claim := f.claim(ids[last])

		_, err := claim.Join(f.ctx, after(ids[0]))

		wantError(t, err, ledger.ErrUnmet)
		wantContains(t, "error", err.Error(), "cycle")
		f.kill(claim, err.Error())
		f.wantState(claim.ID, ledger.Dead)
	})
}

func TestADiamondIsNoCycle(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.holdForJoin(f.claim("bottom"), after("left", "right"))
	f.holdForJoin(f.claim("left"), after("top"))
	f.holdForJoin(f.claim("right"), after("left", "top"))

	for _, id := range []string{"top", "left", "right"} {
		f.cannotClaim("bottom")
		f.finish(f.claim(id), "1")
	}

	f.wantResults(f.claim("bottom"), map[string]string{"left": "1", "right": "1"})
}

func TestOneOfTwoRacingJoinsSeesTheirCycle(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	other := f.withSession(f.sessionConfig())
	for round := range 15 {
		a := f.claim(fmt.Sprint("a", round))
		b := other.claim(fmt.Sprint("b", round))

		both := errors.Join(race(joinCall(f, a, b.ID), joinCall(f, b, a.ID)))

		wantError(t, both, ledger.ErrHeld)
		wantError(t, both, ledger.ErrUnmet)
	}
}

func joinCall(f *fixture, waiter *ledger.Claim, predecessor string) func() error {
	return func() error {
		_, err := waiter.Join(f.ctx, after(predecessor))
		return err
	}
}

func TestWhenAHeldJoinIsDue(t *testing.T) {
	t.Parallel()
	type timer struct {
		predecessor     string
		patience, grace time.Duration
		// hasTimer means due after longWait, and otherwise never.
		hasTimer bool
	}
	cases := map[string]timer{
		"no patience":                       {"known", 0, 0, false},
		"grace is not for a known cast":     {"known", 0, longWait, false},
		"patience, whatever the grace":      {"known", longWait, time.Microsecond, true},
		"grace for an unseen cast":          {"unseen", 0, longWait, true},
		"grace, if it ends before patience": {"unseen", 2 * longWait, longWait, true},
		"patience, if it ends before grace": {"unseen", longWait, 2 * longWait, true},
	}
	runOnOwnQueues(t, cases, func(t *testing.T, f *fixture, c timer) {
		f.claim("known")
		f.holdForJoin(f.claim("waiter"), ledger.Join{After: []string{c.predecessor}, Patience: c.patience, Grace: c.grace})

		refusal := f.cannotClaim("waiter")
		if c.hasTimer {
			wantLongWait(t, "wait", refusal.Wait)
		} else {
			equal(t, "has no due time", f.get("waiter").DueAt.IsZero(), true)
		}
	})
}

func TestAPredecessorThatNeverComes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	claim := f.claim("waiter")
	began := time.Now()
	f.holdForJoin(claim, ledger.Join{After: []string{"missing"}, Grace: shortWait})

	claim = f.awaitClaim("waiter")
	wantNotEarly(t, began)
	_, err := claim.Join(f.ctx, ledger.Join{After: []string{"missing"}})
	wantError(t, err, ledger.ErrUnmet)
	wantContains(t, "error", err.Error(), "missing never came")
	f.kill(claim, err.Error())

	// It comes after all. That leaves the letter dead, but a replay then succeeds.
	f.finish(f.claim("missing"), savedResult)
	f.wantState("waiter", ledger.Dead)
	f.replay(f.only("waiter"), ledger.ReplayOptions{})
	f.wantResults(f.claim("waiter"), map[string]string{"missing": savedResult})
}

func TestAJoinThatIsHeldTwiceCountsEachPredecessorOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a := f.claim("a")
	b := f.claim("b")
	c := f.claim("c")
	impatient := after("a", "b", "c")
	impatient.Patience = time.Millisecond
	f.holdForJoin(f.claim("waiter"), impatient)
	waiter := f.awaitClaim("waiter")
	f.finish(a, "1") // while the waiter is running

	f.holdForJoin(waiter, after("a", "b", "c"))

	f.finish(b, "2")
	f.cannotClaim("waiter")
	f.finish(c, "3")
	f.wantResults(f.claim("waiter"), map[string]string{"a": "1", "b": "2", "c": "3"})
}

func TestAMetJoinCanWaitForAKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	holder := f.takeKey("holder", "key")
	f.holdForJoin(f.claim("waiter"), after("a"))
	f.finish(f.claim("a"), "1")
	waiter := f.claim("waiter")
	f.wantResults(waiter, map[string]string{"a": "1"})

	wantError(t, waiter.TakeKey(f.ctx, "key", 0), ledger.ErrHeld)

	f.cannotClaim("waiter")
	f.move(holder, ledger.Done)
	f.wantResults(f.claimWithKey("waiter"), map[string]string{"a": "1"})
}

func TestAJoinRacingItsPredecessorIsNeverLeftHeld(t *testing.T) {
	t.Parallel()
	cases := map[string]bool{"its ending": true, "its arrival and its ending": false}
	runOnOwnQueues(t, cases, func(t *testing.T, f *fixture, claimedBefore bool) {
		const rounds, seed = 60, 1
		random := rand.New(rand.NewPCG(seed, 0))
		other := f.withSession(f.sessionConfig())
		for round := range rounds {
			id := fmt.Sprint("predecessor ", round)
			waiter := f.claim(fmt.Sprint("waiter ", round))
			var predecessor *ledger.Claim
			if claimedBefore {
				predecessor = other.claim(id)
			}
			// A join takes several round trips. Head starts vary which of them the ending meets.
			joinDelay := time.Duration(random.IntN(2000)) * time.Microsecond
			endDelay := time.Duration(random.IntN(2000)) * time.Microsecond
			join := func() error {
				time.Sleep(joinDelay)
				return joinCall(f, waiter, id)()
			}
			end := func() (err error) {
				time.Sleep(endDelay)
				if !claimedBefore {
					predecessor, err = other.session.Claim(f.ctx, arrivalOf(f.message(id)))
					if err != nil {
						return err
					}
				}
				return predecessor.Commit(f.ctx, to(predecessor, ledger.Done))
			}

			joinErr, endErr := race(join, end)

			must(t, endErr)
			if joinErr != nil {
				wantError(t, joinErr, ledger.ErrHeld)
				waiter = f.claim(waiter.ID)
			}
			f.wantResults(waiter, map[string]string{id: "null"})
		}
	})
}

func TestPredecessorsThatEndTogetherWakeTheirJoin(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	consumers := []*fixture{f, f.withSession(f.sessionConfig())}
	for round := range 15 {
		var predecessors []*ledger.Claim
		var ids []string
		for i := range 4 {
			id := fmt.Sprint(round, "/", i)
			ids = append(ids, id)
			predecessors = append(predecessors, consumers[i%2].claim(id))
		}
		waiter := fmt.Sprint("waiter ", round)
		f.holdForJoin(f.claim(waiter), after(ids...))

		errs := concurrently(len(predecessors), func(i int) error {
			return predecessors[i].Commit(f.ctx, to(predecessors[i], ledger.Done))
		})

		must(t, errors.Join(errs...))
		f.claim(waiter)
	}
}
