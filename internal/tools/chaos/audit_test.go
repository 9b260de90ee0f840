package main

import (
	"maps"
	"slices"
	"testing"
)

func recorded(name string, receipt int) effect {
	return effect{Name: name, Stage: "record", Receipt: receipt}
}

// finish adds a cast's call, and the row of its last stage.
func (e *evidence) finish(name string) {
	e.calls = append(e.calls, call{name, "key of " + name})
	e.effects = append(e.effects, recorded(name, len(e.calls)))
}

// erase removes a cast's rows, and what the ledger says of it.
func (e *evidence) erase(names ...string) {
	for _, name := range names {
		e.effects = slices.DeleteFunc(e.effects, func(row effect) bool { return row.Name == name })
		delete(e.leftovers, name)
	}
}

// wantViolations fails the test unless the audit finds just these kinds, given in alphabetical order.
func wantViolations(t *testing.T, name string, e evidence, want ...string) {
	t.Helper()
	found := audit(e)
	if got := slices.Sorted(maps.Keys(found.violations)); !slices.Equal(got, want) {
		t.Errorf("%s: found %v, want %q", name, found.violations, want)
	}
	if failed := (&report{run: &run{}, findings: found}).failed(); failed != (len(want) > 0) {
		t.Errorf("%s: the run's failing is %v", name, failed)
	}
}

// cleanRun has a and b on one key, a's follow-up, a join after b, and a poison cast.
func cleanRun() evidence {
	return evidence{
		expected: map[string]expectation{
			"a": {enters: true, key: "k"}, "b": {enters: true, key: "k"}, "child": {parent: "a"},
			"join": {after: []string{"b"}}, "poison": {ending: endsDead},
		},
		calls: []call{{"a", "1"}, {"a", "1"}, {"b", "2"}, {"join", "3"}, {"child", "4"}},
		effects: []effect{
			{Name: "a", Stage: "enter"}, recorded("a", 2), {Name: "b", Stage: "enter"}, recorded("b", 3),
			{Name: "join", Stage: "record", Receipt: 4, Saw: []string{"b"}}, recorded("child", 5),
		},
		leftovers: map[string]leftover{"poison": {state: "dead"}},
	}
}

func TestAuditPassesACleanRun(t *testing.T) {
	if f := audit(cleanRun()); len(f.violations) > 0 || f.casts != 4 || f.followUps != 1 || f.repeatedCalls != 1 {
		t.Errorf("%+v", f)
	}
}

func TestAuditFindsEachViolation(t *testing.T) {
	swap := func(i int) func(*evidence) {
		return func(e *evidence) { e.effects[i], e.effects[i+1] = e.effects[i+1], e.effects[i] }
	}
	unfinished := func(state string) func(*evidence) {
		return func(e *evidence) { e.effects, e.leftovers["child"] = e.effects[:5], leftover{state: state} }
	}
	for name, test := range map[string]struct {
		want  string
		spoil func(*evidence)
	}{
		"no follow-up":     {lost, func(e *evidence) { e.effects = e.effects[:5] }},
		"skipped stage":    {lost, func(e *evidence) { e.effects = e.effects[1:] }},
		"no dead letter":   {lost, func(e *evidence) { clear(e.leftovers) }},
		"follow-up twice":  {committedTwice, func(e *evidence) { e.effects = append(e.effects, e.effects[5]) }},
		"held":             {stuck, unfinished("held")},
		"on the broker":    {stuck, func(e *evidence) { e.waiting = 1 }},
		"dead":             {wronglyDead, unfinished("dead")},
		"never published":  {unaskedFor, func(e *evidence) { delete(e.expected, "child") }},
		"before parent":    {unaskedFor, func(e *evidence) { e.effects = slices.Concat(e.effects[5:], e.effects[:5]) }},
		"join too soon":    {earlyJoin, swap(3)},
		"join sees none":   {earlyJoin, func(e *evidence) { e.effects[4].Saw = nil }},
		"key shared":       {interleaved, swap(1)},
		"another's answer": {wrongReceipt, func(e *evidence) { e.effects[1].Receipt = 3 }},
		"tries overlap":    {overlappingTries, func(e *evidence) { e.seconds = []secondTry{{"a", true}} }},
		"new key":          {changedKey, func(e *evidence) { e.calls[1].key = "9" }},
	} {
		e := cleanRun()
		test.spoil(&e)
		wantViolations(t, name, e, test.want)
	}
}
