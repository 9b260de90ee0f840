package main

import "testing"

// flowsRun adds to cleanRun a cancelled cast, a deadline of each kind, and two callers.
func flowsRun() evidence {
	e := cleanRun()
	e.rollback = newRollback()
	e.expected["revoked"] = expectation{ending: endsCancelled, group: "g"}
	e.leftovers["revoked"] = leftover{state: "cancelled"}

	for name, end := range map[string]ending{"met": endsDone, "missed": endsFailed, "close": endsDoneOrFailed} {
		e.expected[name] = expectation{ending: end, hasDeadline: true}
		e.expected[undoOf(name)] = expectation{parent: name, undoes: true}
	}
	e.finish("met")
	e.finish("close")
	e.leftovers["missed"] = leftover{state: "failed"}
	e.finish(undoOf("missed"))

	e.expected["asked"] = expectation{hasCaller: true}
	e.finish("asked")
	e.expected["refused"] = expectation{hasCaller: true, ending: endsFailed}
	e.leftovers["refused"] = leftover{state: "failed"}
	e.answers = map[string]answer{
		"asked":   {state: "done", text: resultOf("asked", len(e.calls))},
		"refused": {state: "failed", stage: "record", text: refusalOf("refused")},
	}
	return e
}

// expire makes a cast fail, with its undo, in place of finishing.
func (e *evidence) expire(name string) {
	e.erase(name)
	e.leftovers[name] = leftover{state: "failed"}
	e.finish(undoOf(name))
}

func (e *evidence) ignoreCancel() {
	e.erase("revoked")
	e.finish("revoked")
}

func TestAuditOfCancelsDeadlinesAndCalls(t *testing.T) {
	check := func(name string, change func(*evidence), want ...string) {
		t.Helper()
		e := flowsRun()
		change(&e)
		wantViolations(t, name, e, want...)
	}
	check("clean", func(*evidence) {})

	check("cancel ignored", (*evidence).ignoreCancel, unaskedFor)
	check("cancelled, yet committed", func(e *evidence) { e.finish("revoked") }, unaskedFor)
	check("cancelled cast gone", func(e *evidence) { e.erase("revoked") }, lost)
	check("cancelled cast dead", func(e *evidence) { e.leftovers["revoked"] = leftover{state: "dead"} }, wronglyDead)
	check("cancelled cast waits", func(e *evidence) { e.leftovers["revoked"] = leftover{state: "queued"} }, stuck)

	check("close deadline missed", func(e *evidence) { e.expire("close") })
	check("far deadline missed", func(e *evidence) { e.expire("met") }, wronglyDead)
	check("deadline ignored", func(e *evidence) {
		e.erase("missed", undoOf("missed"))
		e.finish("missed")
	}, unaskedFor)
	check("no undo", func(e *evidence) { e.erase(undoOf("missed")) }, lost)
	check("undo twice", func(e *evidence) { e.finish(undoOf("missed")) }, committedTwice)
	check("undo of a success", func(e *evidence) { e.finish(undoOf("close")) }, unaskedFor)
	check("committed and undone", func(e *evidence) {
		e.expire("close")
		e.finish("close")
	}, wronglyDead)

	check("no answer", func(e *evidence) { delete(e.answers, "asked") }, wrongAnswer)
	check("another try's result", func(e *evidence) { e.answers["asked"] = answer{state: "done", text: resultOf("asked", 1)} }, wrongAnswer)
	check("error for a success", func(e *evidence) { e.answers["asked"] = e.answers["refused"] }, wrongAnswer)
	check("result for a refusal", func(e *evidence) { e.answers["refused"] = e.answers["asked"] }, wrongAnswer)
	check("another's cause", func(e *evidence) {
		e.answers["refused"] = answer{state: "failed", stage: "record", text: refusalOf("asked")}
	}, wrongAnswer)
	check("refusal not rolled back", func(e *evidence) { e.finish("refused") }, unaskedFor)
}
