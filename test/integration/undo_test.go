package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

const (
	allUndone     = "reserve charge ship -charge -reserve"
	shipUndoneToo = "reserve charge ship -ship? -charge -reserve"
)

// newOrderRig has a consumer of the stages reserve, charge and ship.
func newOrderRig(t *testing.T) *scriptRig {
	r := newScriptRig(t)
	r.consume(32, lateack.NewPipeline("order", r.stages("reserve", "charge", "ship")...))
	return r
}

func TestWhatLeadsToAnUndo(t *testing.T) {
	newOrderRig(t).each(map[string]func(*scriptRig, string){
		"not a success": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id}, plan{"charge": inTurn(backOff)})
			r.retryNow(id)
			r.want(id, ledger.Done, "reserve charge charge ship")
		},
		"a refusal": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id}, plan{"ship": refusing})
			c := r.want(id, ledger.Failed, allUndone)
			equal(r.t, "its ending", c.Stage+": "+c.Error, "ship: refused")
			equal(r.t, "its events", opsEvents(c), "started committed committed undoing undone undone failed")
		},
		"a refusal after a retry": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id}, plan{"charge": inTurn(backOff, refusing)})
			r.retryNow(id)
			r.want(id, ledger.Failed, "reserve charge charge -charge? -reserve")
		},
		"a deadline in mid-try": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id, Deadline: time.Now().Add(time.Hour)}, plan{"ship": inTurn(backOff, hanging)})
			r.await(id, ledger.Retrying)
			r.moveDeadline(id, time.Second)
			r.retryNow(id)
			wantText(r.t, "the cause", r.await(id, ledger.Failed).Error, "deadline passed")
			wantText(r.t, "the tries", r.tries(id), "ship -ship? -charge -reserve")
		},
		"a deadline in a wait": func(r *scriptRig, id string) {
			needsItsContext := func(ctx context.Context, _ *anyCast) error { return ctx.Err() }
			r.start(lateack.Message{ID: id, Deadline: time.Now().Add(time.Hour)}, plan{"ship": backOff, "-charge": needsItsContext})
			r.await(id, ledger.Retrying)
			r.expireDeadline(id)
			r.retryNow(id)
			wantText(r.t, "the cause", r.want(id, ledger.Failed, shipUndoneToo).Error, "deadline passed")
		},
		"a cancel in mid-try": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id}, plan{"ship": hanging})
			r.awaitTries(id, "reserve charge ship")
			r.cancel(id)
			equal(r.t, "the cause", r.want(id, ledger.Cancelled, shipUndoneToo).Error, "cancelled by request")
		},
		"a cancel that the stage outruns": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id}, plan{"charge": func(ctx context.Context, _ *anyCast) error {
				<-ctx.Done()
				return nil
			}})
			r.awaitTries(id, "reserve charge")
			r.cancel(id)
			r.want(id, ledger.Cancelled, "reserve charge -charge -reserve")
		},
		"a cancel of a group": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: "running", Group: id}, plan{"ship": hanging})
			r.start(lateack.Message{ID: "waiting", Group: id}, plan{"ship": backOff})
			r.start(lateack.Message{ID: "delayed", Group: id, Delay: time.Hour}, nil)
			r.awaitTries("running", "reserve charge ship")
			r.await("waiting", ledger.Retrying)
			_, err := r.ledger.CancelGroup(r.t.Context(), id)
			r.must(err)
			for id, tries := range map[string]string{"running": shipUndoneToo, "waiting": shipUndoneToo, "delayed": ""} {
				equal(r.t, "the cause", r.want(id, ledger.Cancelled, tries).Error, "its group was cancelled")
			}
		},
		"not a cancel with --skip-undo": func(r *scriptRig, _ string) {
			r.start(lateack.Message{ID: "left running"}, plan{"ship": hanging})
			r.start(lateack.Message{ID: "left waiting"}, plan{"ship": backOff})
			r.awaitTries("left running", "reserve charge ship")
			r.await("left waiting", ledger.Retrying)
			r.command("consumer cancel --skip-undo", "left running", "left waiting")
			r.want("left running", ledger.Cancelled, "reserve charge ship")
			r.want("left waiting", ledger.Cancelled, "reserve charge ship")
		},
		"not a death": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id}, plan{"ship": inTurn(dying)})
			r.want(id, ledger.Dead, "reserve charge ship")
			r.replay(id)
			r.want(id, ledger.Done, "reserve charge ship ship")
		},
		"a discard": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id}, plan{"ship": dying})
			r.await(id, ledger.Dead)
			wantText(r.t, "the output", r.command("consumer dead discard", id), "discarded 1 dead letter")
			equal(r.t, "the cause", r.want(id, ledger.Cancelled, allUndone).Error, "discarded: broken")
		},
		"not a discard with --skip-undo": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id}, plan{"ship": dying})
			r.await(id, ledger.Dead)
			r.command("consumer dead discard --skip-undo", id)
			r.want(id, ledger.Cancelled, "reserve charge ship")
		},
		"a refusal after a loop": func(r *scriptRig, id string) {
			goBack := func(context.Context, *anyCast) error { return lateack.Goto("reserve") }
			r.start(lateack.Message{ID: id}, plan{"charge": inTurn(goBack), "ship": refusing})
			r.want(id, ledger.Failed, "reserve charge "+allUndone)
		},
		"a refusal after a replay from an earlier stage": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id}, plan{"ship": inTurn(backOff, dying), "reserve": inTurn(succeed, refusing)})
			r.retryNow(id)
			r.await(id, ledger.Dead)
			_, err := r.ledger.Replay(r.t.Context(), ledger.Filter{IDs: []string{id}}, ledger.ReplayOptions{From: "reserve"})
			r.must(err)
			r.want(id, ledger.Failed, "reserve charge ship ship reserve -ship? -charge -reserve")
		},
	})
}

func TestAnUndoUnderWay(t *testing.T) {
	newOrderRig(t).each(map[string]func(*scriptRig, string){
		"it dies, and a replay goes on undoing": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id, Deadline: time.Now().Add(time.Hour)}, plan{"ship": refusing, "-reserve": inTurn(refusing, dying)})
			letter := r.want(id, ledger.Dead, allUndone)
			equal(r.t, "the cause", letter.Error, "its undo cannot finish: refused\nThe cast was about to end as failed: refused")
			wantText(r.t, "show", strings.Join(strings.Fields(r.command("consumer show", id)), " "), "state dead undoing reserve")

			r.expireDeadline(id)
			r.replay(id)
			r.want(id, ledger.Dead, allUndone+" -reserve")
			wantText(r.t, "the replay's output", r.command("consumer dead replay --from ship", id), "A replay goes on undoing, and runs no stage")
			c := r.want(id, ledger.Failed, allUndone+" -reserve -reserve")
			equal(r.t, "its ending", c.Stage+": "+c.Error, "ship: refused")
		},
		"a replay takes the endings of its first wave for success": func(r *scriptRig, id string) {
			letters := numbered("letter-", 7, lateack.Message{Group: id})
			for _, m := range letters {
				r.start(m, plan{"ship": refusing, "-reserve": inTurn(dying)})
			}
			for _, m := range letters {
				r.await(m.ID, ledger.Dead)
			}
			// The pause after each letter lets the wave end before it is judged.
			_, err := r.ledger.Replay(r.t.Context(), ledger.Filter{Group: id}, ledger.ReplayOptions{Rate: 10})
			r.must(err)
			for _, m := range letters {
				r.want(m.ID, ledger.Failed, allUndone+" -reserve")
			}
		},
		"a discard leaves the rest": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id}, plan{"ship": refusing, "-charge": dying})
			r.await(id, ledger.Dead)
			_, err := r.ledger.Discard(r.t.Context(), ledger.Filter{IDs: []string{id}})
			r.must(err)
			r.want(id, ledger.Cancelled, "reserve charge ship -charge")
		},
		"a cancel changes nothing": func(r *scriptRig, id string) {
			wait, open := gated()
			r.start(lateack.Message{ID: id}, plan{"ship": refusing, "-charge": inTurn(backOff), "-reserve": wait})
			r.await(id, ledger.Retrying)
			wantText(r.t, "the output", r.command("consumer cancel", id), "is undoing its stages already")
			r.retryNow(id)
			r.awaitTries(id, "reserve charge ship -charge -charge -reserve")
			_, err := r.ledger.WithoutUndo().Cancel(r.t.Context(), r.queue, id)
			r.must(err)
			open()
			r.want(id, ledger.Failed, "reserve charge ship -charge -charge -reserve")
		},
		"callers, joins and keys wait for it": func(r *scriptRig, id string) {
			r.plan(id, plan{"ship": refusing, "-reserve": inTurn(backOff)})
			triedByTheAnswer := make(chan string, 1)
			go func() {
				_, err := r.pub.Call(r.t.Context(), lateack.Message{ID: id, Key: "k"})
				triedByTheAnswer <- fmt.Sprint(r.tries(id), "; ", err)
			}()
			r.await(id, ledger.Retrying)
			r.cast(lateack.Message{ID: "same key", Key: "k"}, lateack.Message{ID: "join", After: []string{id}})
			r.want("same key", ledger.Held, "")
			r.want("join", ledger.Held, "")

			r.retryNow(id)
			equal(r.t, "the caller", <-triedByTheAnswer, allUndone+" -reserve; the cast is failed at stage ship: refused")
			r.await("same key", ledger.Done)
			r.want("join", ledger.Cancelled, "")
		},
		"it waits for a key that the cast had given up": func(r *scriptRig, id string) {
			wait, open := gated()
			r.start(lateack.Message{ID: id, Key: "shared"}, plan{"ship": backOff})
			r.await(id, ledger.Retrying)
			r.start(lateack.Message{ID: "holder", Key: "shared"}, plan{"reserve": wait})
			r.awaitTries("holder", "reserve")
			r.cancel(id)
			r.want(id, ledger.Held, "reserve charge ship")
			open()
			r.want(id, ledger.Cancelled, shipUndoneToo)
		},
		"it sees its predecessors' results": func(r *scriptRig, id string) {
			needsThem := func(ctx context.Context, c *anyCast) error {
				if c.After["earlier"] == nil {
					return dying(ctx, c)
				}
				return nil
			}
			r.cast(lateack.Message{ID: "earlier"})
			r.start(lateack.Message{ID: id, After: []string{"earlier"}}, plan{"ship": backOff, "-reserve": needsThem})
			r.await(id, ledger.Retrying)
			r.cancel(id)
			r.want(id, ledger.Cancelled, shipUndoneToo)
		},
	})
}

func TestATransactionalUndoCommitsOnce(t *testing.T) {
	r := newScriptRig(t)
	r.exec(`create table refunds (id text)`)
	stages := r.stages("charge", "ship")
	stages[0].Undo = &anyStage{RunTx: func(ctx context.Context, tx pgx.Tx, c *anyCast) error {
		_, err := tx.Exec(ctx, `insert into refunds values ($1)`, c.ID)
		c.Emit(lateack.Message{})
		return errors.Join(err, r.script.step(ctx, c))
	}}
	r.consume(2, lateack.NewPipeline("order", stages...))
	r.start(lateack.Message{ID: "a"}, plan{"ship": refusing, "-charge": inTurn(backOff, dying)})
	r.retryNow("a")
	r.await("a", ledger.Dead)
	r.replay("a")
	r.want("a", ledger.Failed, "charge ship -charge -charge -charge")
	equal(t, "refunds", r.number(`select count(*) from refunds`), 1)
	equal(t, "follow-ups", r.count(ledger.Filter{Parent: "a"}), 1)
}

func TestACancelledCastWhoseUndoTheLedgerRefusesGivesUpItsSlot(t *testing.T) {
	r := newScriptRig(t)
	r.consume(1, lateack.NewPipeline("order", r.stages("charge", "ship")...))
	allow := r.refuseUndos()
	r.start(lateack.Message{ID: "a"}, plan{"ship": hanging})
	r.awaitTries("a", "charge ship")
	r.cancel("a")
	r.cast(lateack.Message{ID: "b"})
	r.await("b", ledger.Done)
	allow()
	r.want("a", ledger.Cancelled, "charge ship -ship? -charge")
}

func TestADeployUnderCastsThatHaveSomethingToUndo(t *testing.T) {
	r := newScriptRig(t)
	before := r.stages("reserve", "notify", "charge", "book", "ship")
	before[3].Undo = nil
	stop := r.consume(4, lateack.NewPipeline("order", before...))
	r.start(lateack.Message{ID: "waiting"}, plan{"ship": backOff})
	r.start(lateack.Message{ID: "at a removed undo"}, plan{"charge": refusing, "-notify": backOff})
	r.await("waiting", ledger.Retrying)
	r.await("at a removed undo", ledger.Retrying)
	stop()
	r.cancel("waiting")
	equal(t, "with no consumer, the cancelled cast is", r.get("waiting").State, ledger.Queued)

	// This removes notify, renames charge, gives book an undo, and moves the stages.
	after := r.stages("ship", "pay", "book", "reserve")
	after[1].Was = []string{"charge"}
	cfg := r.config(4, lateack.NewPipeline("order", after...))
	cfg.Queues[0].UnknownWait = time.Millisecond
	r.run(cfg)
	c := r.want("waiting", ledger.Cancelled, "reserve notify charge book ship -ship? -book -pay -reserve")
	wantText(t, "its history", fmt.Sprint(c.History), "the stage has been removed, so nothing of it is undone")
	r.retryNow("at a removed undo")
	letter := r.want("at a removed undo", ledger.Dead, "reserve notify charge -notify")
	wantText(t, "the cause", letter.Error, `its undo cannot finish: this consumer has no undo for the stage "notify"`)
}

func TestOnDeadLearnsTheEndingAndAReplayWarnsOfItsFollowUps(t *testing.T) {
	r := newScriptRig(t)
	order := lateack.NewPipeline("order", r.stages("charge", "ship")...)
	order.OnDead = func(c *anyCast, cause error) error {
		c.Emit(lateack.Message{ID: fmt.Sprintf("%s is %s after %s: %v", c.ID, c.Ending, r.tries(c.ID), cause), Method: "alert"})
		return nil
	}
	r.consume(2, order, lateack.NewPipeline("alert", stage("send", succeed)))
	r.start(lateack.Message{ID: "a", Method: "order"}, plan{"ship": refusing})
	r.start(lateack.Message{ID: "b", Method: "order"}, plan{"ship": inTurn(dying)})
	r.await("a is failed after charge ship -charge: refused", ledger.Done)
	r.await("b is dead after charge ship: broken", ledger.Done)
	wantText(t, "the replay's output", r.command("consumer dead replay", "b"), "on_dead has already sent its follow-ups for 1 letter")
	r.await("b", ledger.Done)
}
