package main

import (
	"strings"
	"testing"
)

// sagaRun adds to cleanRun a saga that has had some of these steps: reserve, charge, record, refund, release.
func sagaRun(end ending, steps string) evidence {
	const name = "saga"
	e := cleanRun()
	e.rollback = newRollback()
	e.expected[name] = expectation{ending: end, isSaga: true}
	if end != endsDone {
		e.leftovers[name] = leftover{state: string(end)}
	}
	for step := range strings.FieldsSeq(steps) {
		switch step {
		case "charge":
			e.calls = append(e.calls, call{name, "key"})
		case refundCall:
			e.calls = append(e.calls, call{callOf(name, refundCall), "the undo's key"})
		default:
			e.effects = append(e.effects, effect{Name: name, Stage: step, Receipt: len(e.calls)})
		}
	}
	return e
}

func TestAuditOfSagas(t *testing.T) {
	for _, test := range []struct {
		end         ending
		steps, want string
	}{
		{endsDone, "reserve charge record", ""},
		{endsFailed, "reserve charge refund release", ""},
		{endsCancelled, "reserve charge charge refund refund release", ""},
		{endsCancelled, "reserve release", ""},
		{endsCancelled, "", ""},
		{endsDone, "reserve charge record refund", wronglyUndone},
		{endsDone, "reserve charge record release", wronglyUndone},
		{endsFailed, "reserve charge release refund", wronglyUndone},
		{endsFailed, "release", wronglyUndone},
		{endsFailed, "reserve charge release", notUndone},
		{endsCancelled, "reserve charge refund", notUndone},
		{endsFailed, "reserve charge refund release release", committedTwice},
		{endsFailed, "reserve charge record refund release", unaskedFor},
	} {
		var want []string
		if test.want != "" {
			want = append(want, test.want)
		}
		wantViolations(t, string(test.end)+" after "+test.steps, sagaRun(test.end, test.steps), want...)
	}
}

func TestARollbackExcusesASagasCallsButNotItsRows(t *testing.T) {
	for steps, want := range map[string][]string{"reserve charge release": nil, "reserve charge": {notUndone}} {
		e := sagaRun(endsCancelled, steps)
		e.rollback.add(snapshot{casts: map[string]castRow{"saga": {position: "running call 1"}}},
			snapshot{casts: map[string]castRow{"saga": {position: "running reserve 0"}}})
		wantViolations(t, steps, e, want...)
	}
}
