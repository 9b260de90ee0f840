package main

import (
	"fmt"
	"testing"
)

func TestARollbackExcusesOnlyWhatItTookBack(t *testing.T) {
	type rows = map[string]castRow
	check := func(name string, written, kept snapshot, change func(*evidence), want ...string) {
		t.Helper()
		e := flowsRun()
		e.rollback.add(written, kept)
		change(&e)
		wantViolations(t, name, e, want...)
	}
	having := func(ids ...string) snapshot {
		s := snapshot{casts: rows{}}
		for _, id := range ids {
			s.casts[id] = castRow{}
		}
		return s
	}
	erase := func(names ...string) func(*evidence) {
		return func(e *evidence) { e.erase(names...) }
	}
	repeat := func(name string, times int) func(*evidence) {
		return func(e *evidence) {
			for range times {
				e.calls = append(e.calls, call{name, fmt.Sprint("new key ", len(e.calls))})
				e.effects = append(e.effects, recorded(name, len(e.calls)))
			}
		}
	}
	none := having()

	check("forgotten", having("met"), none, erase("met"))
	check("forgotten, and run again", having("met"), none, erase())
	check("another is lost", having("met"), none, erase("close"), lost)
	check("the replica had it", having("met"), having("met"), erase("met"), lost)
	check("half run", having("a"), none, func(e *evidence) { e.effects = e.effects[1:] }, lost)
	check("forgotten, and dead", having("met"), none, func(e *evidence) {
		e.erase("met")
		e.leftovers["met"] = leftover{state: "dead"}
	}, wronglyDead)
	check("forgotten, and twice", having("met"), none, func(e *evidence) { e.finish("met") }, committedTwice)

	check("with its follow-up", having("a"), none, erase("a", "child"))
	check("its follow-up outlives it", having("a", "child@1"), none, erase("a"))
	check("a follow-up that it never sent", having("a"), none, erase("a"), unaskedFor)
	check("follow-up not sent again", having("a", "child@1"), none, erase("child"), lost)
	check("follow-up once more", having("child@1"), none, repeat("child", 1))
	check("follow-up twice more", having("child@1"), none, repeat("child", 2), committedTwice, changedKey)
	check("forgotten, and a new key", having("met"), none, func(e *evidence) { e.calls = append(e.calls, call{"met", "new"}) }, changedKey)

	holdJoin := func(gone ...string) func(*evidence) {
		return func(e *evidence) {
			e.erase(append(gone, "join")...)
			e.leftovers["join"] = leftover{state: "held"}
		}
	}
	check("a join waits for it", having("b"), none, holdJoin("b"))
	check("a join waits though it ran again", having("b"), none, holdJoin(), stuck)

	cancelled := snapshot{casts: rows{"revoked": {cancelled: true}}}
	group := snapshot{cancelledGroups: map[string]bool{"g": true}}
	check("cancel lost", cancelled, having("revoked"), (*evidence).ignoreCancel)
	check("cancel kept", cancelled, cancelled, (*evidence).ignoreCancel, unaskedFor)
	check("group's cancel lost", group, none, (*evidence).ignoreCancel)
	check("group's cancel kept", group, group, (*evidence).ignoreCancel, unaskedFor)

	called := snapshot{casts: rows{"asked": {callers: "somewhere"}}}
	unanswered := func(e *evidence) { delete(e.answers, "asked") }
	check("caller lost", called, having("asked"), unanswered)
	check("caller kept", called, called, unanswered, wrongAnswer)

	committed := snapshot{effects: map[int64]effect{7: recorded("asked", 99)}}
	told := func(receipt int) func(*evidence) {
		return func(e *evidence) { e.answers["asked"] = answer{state: "done", text: resultOf("asked", receipt)} }
	}
	check("told of a lost commit", committed, none, told(99))
	check("told of no commit", committed, none, told(98), wrongAnswer)
}
