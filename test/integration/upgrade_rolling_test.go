//go:build unix

package integration_test

import (
	"fmt"
	"testing"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
)

// Two old consumers work through a stream from an old publisher, and a new
// consumer starts beside them. The stream does not stop for the upgrade.
func TestUpgradeUnderLoad(t *testing.T) {
	const enoughWork = 30 // commits of transactional stages
	r := upgradeNewRig(t)
	olds := []*testenv.Process{r.startOld("old-1"), r.startOld("old-2")}
	for _, old := range olds {
		r.awaitReady(old)
	}
	stream := &upgradeStream{r: r, publisher: r.startOldPublisher(r.DatabaseURL), predecessors: map[string][]string{}}
	commitsBy := func(consumer string) int {
		return r.number(`select count(*) from effects where consumer = $1`, consumer)
	}
	stream.sendUntil("both old consumers to do some work", func() bool {
		return commitsBy("old-1") >= enoughWork && commitsBy("old-2") >= enoughWork
	})

	// Each of these stays in a stage of an old consumer until the new one is at
	// work, so there is always an old transition that comes after the migration.
	for _, stage := range []string{"first", "middle", "last"} {
		id := "straddles-" + stage
		script := upgradeScript{Trouble: "straddle", TroubleAt: stage, EmitAt: stage}
		stream.send(upgradeByBroker, lateack.Message{ID: id, Key: id, Data: script})
		r.awaitTry(id, stage)
		stream.send(upgradeByCastTx, lateack.Message{ID: "shares-the-key-of-" + id, Key: id})
		stream.send(upgradeBySQL, lateack.Message{ID: "joins-" + id, After: []string{id}})
	}
	before := r.listOld()

	current := r.startNew()
	stream.sendUntil("the new consumer to do some work", func() bool {
		return r.isReady(current) && commitsBy("new") >= enoughWork
	})
	for _, old := range olds {
		r.terminate(old)
	}
	stream.sendUntil("the old consumers to exit", func() bool { return olds[0].Exited() && olds[1].Exited() })
	for _, old := range olds {
		// It has stopped by itself if the migration left it unable to work.
		status := old.Wait()
		if status != 0 && status != upgradeExitNewerSchema {
			t.Errorf("an old consumer exited with status %d: %s", status, old.Stderr())
		}
	}
	stream.sendRound()

	total := len(stream.predecessors) + len(stream.parents)
	r.awaitEnded(total)
	r.drain(current)
	after := r.listNew()
	equal(t, "the number of casts", len(after), total)
	for id, predecessors := range stream.predecessors {
		r.checkDone(after, id, predecessors...)
	}
	for _, id := range stream.parents {
		r.checkFollowUp(after, id)
	}
	r.checkStages()
	r.checkHistoriesKept(before, after)
}

// An upgradeStream sends casts and remembers what should come of them.
type upgradeStream struct {
	r            *upgradeRig
	publisher    *upgradePublisher
	rounds       int
	predecessors map[string][]string // has every cast that was sent
	parents      []string            // the casts that emit a follow-up
}

func (s *upgradeStream) send(route upgradeRoute, m lateack.Message) {
	s.r.t.Helper()
	s.publisher.send(route, m)
	s.predecessors[m.ID] = m.After
	script, _ := m.Data.(upgradeScript)
	if script.EmitAt != "" {
		s.parents = append(s.parents, m.ID)
	}
}

// sendRound sends one cast of each kind. Each kind takes another route in the next round.
func (s *upgradeStream) sendRound() {
	s.r.t.Helper()
	s.rounds++
	id := func(kind string) string { return fmt.Sprint(kind, "-", s.rounds) }
	key := fmt.Sprint("key-", s.rounds%4)
	routes := []upgradeRoute{upgradeByBroker, upgradeByCastTx, upgradeBySQL}
	for i, m := range []lateack.Message{
		{ID: id("keyed"), Key: key},
		{ID: id("join"), After: []string{id("keyed"), id("parent")}}, // one is sent before it, and one after
		{ID: id("keyed-retry"), Key: key, Data: upgradeScript{FailOnceAt: "middle"}},
		{ID: id("parent"), Data: upgradeScript{EmitAt: "last", FailOnceAt: "last"}},
	} {
		s.send(routes[(s.rounds+i)%len(routes)], m)
	}
}

// sendUntil keeps the stream going while it waits.
func (s *upgradeStream) sendUntil(what string, done func() bool) {
	s.r.t.Helper()
	testenv.Eventually(s.r.t, what, func() bool {
		s.sendRound()
		return done()
	})
}
