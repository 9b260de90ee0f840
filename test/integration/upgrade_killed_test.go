//go:build unix

package integration_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// An old consumer is killed with casts in every state, and a new one finishes them.
func TestUpgradeFinishesWhatAKilledReleaseLeft(t *testing.T) {
	s := &upgradeScene{upgradeRig: upgradeNewRig(t)}
	old := s.startOld("old")
	s.awaitReady(old)
	s.publisher = s.startOldPublisher(s.DatabaseURL)
	s.leaveEnded()
	s.leaveWaiting()
	s.leaveKeyLine()
	s.leaveRunning()
	old.Kill()
	s.leaveUnclaimed()
	before := s.listOld()
	s.checkScene(before)

	current := s.startNew()
	s.awaitReady(current)
	s.checkStillWaiting(before)
	s.releaseWaiting()
	s.awaitEnded(len(before) + len(upgradeLateCasts) + 1) // and the follow-up of running-first
	equal(t, "the exit status of the old caller", s.caller.Wait(), 0)
	s.drain(current)

	after := s.listNew()
	s.checkEndings(before, after)
	s.checkHistoriesKept(before, after)
	s.checkStages()
	s.checkResumed(before)
	equal(t, "the old caller's answer", strings.TrimSpace(s.caller.Stdout()), string(after["called"].Result))
	equal(t, "the order in which the key's line ran",
		s.text(`select string_agg(id, ' ' order by serial) from effects where key = 'line' and stage = 'last'`),
		"running-middle line-c line-a line-b unclaimed-in-line")
}

// upgradeLateCasts are sent by the test, but reach the ledger only after the upgrade.
var upgradeLateCasts = []string{"unclaimed", "unclaimed-in-line", "group-latecomer", "unsent"}

// An upgradeScene is the casts that the old release leaves behind.
type upgradeScene struct {
	*upgradeRig
	publisher *upgradePublisher
	caller    *testenv.Process
	ended     []lateack.Message // of the casts that ended before the upgrade
}

// upgradeShortWait is short enough to wait out. If it ends before the kill, the
// old consumer only makes the cast wait again.
const upgradeShortWait = 2 * time.Second

func upgradeTrouble(trouble, stage string, wait time.Duration) upgradeScript {
	return upgradeScript{Trouble: trouble, TroubleAt: stage, Wait: wait}
}

func (s *upgradeScene) leaveEnded() {
	s.ended = []lateack.Message{
		{ID: "done", Key: "free", Group: "kept"},
		{ID: "failed", Data: upgradeTrouble("fail", "last", 0)},
		{ID: "cancelled", Data: upgradeTrouble("retry", "middle", time.Hour)},
		{ID: "group-member", Group: "dropped", Data: upgradeTrouble("retry", "middle", time.Hour)},
	}
	s.publisher.send(upgradeByBroker, s.ended...)
	s.awaitOld(ledger.Done, "done")
	s.awaitOld(ledger.Failed, "failed")
	s.awaitOld(ledger.Retrying, "cancelled", "group-member")
	s.runOld("cancel", "cancelled")
	s.runOld("cancel", "cancelled-early")
	s.runOld("cancel-group", "dropped")
}

// leaveWaiting leaves casts that do not go on within the test unless someone acts.
func (s *upgradeScene) leaveWaiting() {
	called := upgradeComplete(lateack.Message{ID: "called", Data: upgradeTrouble("retry", "middle", time.Hour)})
	s.caller = s.command(s.oldProgram, "call", s.asJSON(called)).Start()
	s.publisher.send(upgradeByBroker,
		lateack.Message{ID: "dead", Data: upgradeTrouble("die", "last", 0)},
		lateack.Message{ID: "retrying-long", Data: upgradeTrouble("retry", "last", time.Hour), Deadline: time.Now().Add(24 * time.Hour)},
		lateack.Message{ID: "snoozed-long", Data: upgradeTrouble("snooze", "middle", time.Hour)},
		lateack.Message{ID: "delayed-long", Delay: time.Hour},
		lateack.Message{ID: "join", After: upgradeJoinPredecessors})
	s.awaitOld(ledger.Dead, "dead")
	s.awaitOld(ledger.Retrying, "retrying-long", "called")
	s.awaitOld(ledger.Queued, "snoozed-long", "delayed-long")
	s.awaitOld(ledger.Held, "join")
}

// The old ledger has seen the first two of these, and not the others.
var upgradeJoinPredecessors = []string{"done", "dead", "unclaimed", "unsent"}

// leaveKeyLine puts three casts in line behind a running one, in an order that is not their ids'.
func (s *upgradeScene) leaveKeyLine() {
	s.publisher.send(upgradeByBroker, lateack.Message{ID: "running-middle", Key: "line", Data: upgradeTrouble("hang", "middle", 0)})
	s.awaitTry("running-middle", "middle")
	for _, id := range []string{"line-c", "line-a", "line-b"} {
		s.publisher.send(upgradeByBroker, lateack.Message{ID: id, Key: "line"})
		s.awaitOld(ledger.Held, id)
	}
}

// leaveRunning starts the short waits, and then fills every slot with a stage
// that hangs. From then on no other cast can move, however late the kill comes.
func (s *upgradeScene) leaveRunning() {
	s.publisher.send(upgradeByBroker,
		lateack.Message{ID: "retrying", Data: upgradeTrouble("retry", "middle", upgradeShortWait)},
		lateack.Message{ID: "snoozed", Data: upgradeTrouble("snooze", "middle", upgradeShortWait)},
		// On a slow machine the delay may end before the kill. The snooze then keeps the cast queued.
		lateack.Message{ID: "delayed", Delay: upgradeShortWait, Data: upgradeTrouble("snooze", "middle", upgradeShortWait)})
	s.awaitOld(ledger.Retrying, "retrying")
	s.awaitOld(ledger.Queued, "snoozed", "delayed")

	hanging := []struct{ id, hangAt, emitAt string }{
		{"running-first", "first", "first"}, // its follow-up is lost with the transaction, and emitted again
		{"running-last", "last", ""},
		{"running-spare-1", "middle", ""},
		{"running-spare-2", "middle", ""},
		{"running-parent", "middle", "first"}, // it takes the last slot, so its follow-up stays queued
	}
	equal(s.t, "the slots that hang, with running-middle's", len(hanging)+1, upgradeSlots)
	for _, cast := range hanging {
		script := upgradeScript{Trouble: "hang", TroubleAt: cast.hangAt, EmitAt: cast.emitAt}
		s.publisher.send(upgradeByBroker, lateack.Message{ID: cast.id, Data: script})
		s.awaitTry(cast.id, cast.hangAt)
	}
}

// leaveUnclaimed sends casts while no consumer runs, so they stay in the outbox or on the broker.
func (s *upgradeScene) leaveUnclaimed() {
	s.publisher.send(upgradeByCastTx, lateack.Message{ID: "by-cast-tx", Key: "free", After: []string{"done"}})
	s.publisher.send(upgradeBySQL, lateack.Message{ID: "by-sql", Key: "free", Group: "kept"})
	// These duplicates are ahead of "unclaimed", so they have been delivered by the time that it ends.
	s.publisher.send(upgradeByBroker, s.ended...)
	s.publisher.send(upgradeByBroker,
		lateack.Message{ID: "cancelled-early"},
		lateack.Message{ID: "group-latecomer", Group: "dropped"},
		lateack.Message{ID: "unclaimed-in-line", Key: "line"},
		lateack.Message{ID: "unclaimed"})
}

// checkScene makes sure that the test covers the states that it means to.
func (s *upgradeScene) checkScene(before upgradeCasts) {
	want := map[ledger.State][]string{
		ledger.Done:      {"done"},
		ledger.Failed:    {"failed"},
		ledger.Cancelled: {"cancelled", "cancelled-early", "group-member"},
		ledger.Dead:      {"dead"},
		ledger.Retrying:  {"retrying", "retrying-long", "called"},
		ledger.Queued:    {"snoozed", "snoozed-long", "delayed", "delayed-long", "by-cast-tx", "by-sql"},
		ledger.Held:      {"join", "line-a", "line-b", "line-c"},
		ledger.Running:   {"running-first", "running-middle", "running-last", "running-parent"},
	}
	for state, ids := range want {
		for _, id := range ids {
			equal(s.t, "the state of "+id+" before the upgrade", before[id].State, state)
		}
	}
	for _, stage := range []string{"first", "middle", "last"} {
		equal(s.t, "the stage of running-"+stage+" before the upgrade", before["running-"+stage].Stage, stage)
	}
	if s.t.Failed() {
		s.t.FailNow()
	}
}

// checkStillWaiting lets the new consumer do what it can unaided, and sees that
// it has left the other casts as they were.
func (s *upgradeScene) checkStillWaiting(before upgradeCasts) {
	for _, id := range []string{"unclaimed", "unclaimed-in-line", "retrying", "snoozed", "delayed"} {
		s.await(id, ledger.Done)
	}
	now := s.listNew()
	for _, id := range []string{"dead", "retrying-long", "called", "snoozed-long", "delayed-long"} {
		got, want := now[id], before[id]
		got.WaitingFor, want.WaitingFor = "", "" // a release may word this differently
		equal(s.t, id+" after the upgrade", s.asJSON(got), s.asJSON(want))
	}
	equal(s.t, "the state of the join, with two predecessors to go", now["join"].State, ledger.Held)
}

// releaseWaiting does what an operator would. Nothing shortens a snooze or a
// delay, so it cancels the long ones.
func (s *upgradeScene) releaseWaiting() {
	ctx := s.t.Context()
	retried, err := s.ledger.Retry(ctx, ledger.Filter{Queue: s.queue, IDs: []string{"retrying-long", "called"}})
	s.must(err)
	equal(s.t, "casts retried", retried, 2)
	cancelled, err := s.ledger.Cancel(ctx, s.queue, "snoozed-long", "delayed-long")
	s.must(err)
	equal(s.t, "casts cancelled", cancelled, 2)
	replayed, err := s.ledger.Replay(ctx, ledger.Filter{Queue: s.queue}, ledger.ReplayOptions{})
	s.must(err)
	equal(s.t, "letters replayed", replayed.Sent, 1)

	s.await("dead", ledger.Done)
	s.await("join", ledger.Held) // for the predecessor that has yet to be sent
	s.publisher.send(upgradeByBroker, lateack.Message{ID: "unsent"})
}

func (s *upgradeScene) checkEndings(before, after upgradeCasts) {
	predecessors := map[string][]string{"join": upgradeJoinPredecessors, "by-cast-tx": {"done"}}
	cancelledLater := []string{"snoozed-long", "delayed-long", "group-latecomer"}
	for id, cast := range after {
		switch {
		case before[id].State.Ended():
			equal(s.t, id+", which ended before the upgrade", s.asJSON(cast), s.asJSON(before[id]))
			equal(s.t, "the stages of "+id+" that its duplicate ran", s.stagesTriedByNew(id), "")
		case slices.Contains(cancelledLater, id):
			equal(s.t, "the state of "+id, cast.State, ledger.Cancelled)
			equal(s.t, "the stages of "+id+" that the new consumer ran", s.stagesTriedByNew(id), "")
		default:
			s.checkDone(after, id, predecessors[id]...)
		}
	}
	s.checkFollowUp(after, "running-first")
	s.checkFollowUp(after, "running-parent")
	equal(s.t, "the number of casts", len(after), len(before)+len(upgradeLateCasts)+1)
}

// checkResumed sees that the new consumer took each started cast up at the stage
// that had not committed, and not before it was due. Both releases have tried
// those stages, so checkStages has compared their idempotency keys.
func (s *upgradeScene) checkResumed(before upgradeCasts) {
	for id, want := range map[string]string{
		"running-first": "first middle last", "running-middle": "middle last", "running-last": "last",
		"retrying": "middle last", "snoozed": "middle last", "called": "middle last",
		"retrying-long": "last", "dead": "last",
	} {
		equal(s.t, "the stages of "+id+" that the new consumer ran", s.stagesTriedByNew(id), want)
	}
	for _, id := range []string{"retrying", "snoozed", "delayed"} {
		early := s.number(`select count(*) from tries where id = $1 and consumer = 'new' and at < $2`, id, before[id].DueAt)
		equal(s.t, "tries of "+id+" before it was due", early, 0)
	}
}

// stagesTriedByNew lists each stage once, since a stall may cost a try its lease.
func (s *upgradeScene) stagesTriedByNew(id string) string {
	return s.text(`
		select string_agg(stage, ' ' order by began)
		from (select stage, min(at) as began from tries where id = $1 and consumer = 'new' group by stage) tried`, id)
}
