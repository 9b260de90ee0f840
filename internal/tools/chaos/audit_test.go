package main

import (
	"maps"
	"slices"
	"testing"
)

// cleanRun has a and b on one key, a's follow-up, a join after b, and a poison cast.
func cleanRun() evidence {
	return evidence{
		expected: map[string]expectation{
			"a": {enters: true, key: "k"}, "b": {enters: true, key: "k"}, "child": {parent: "a"},
			"join": {after: []string{"b"}}, "poison": {dies: true},
		},
		calls: []call{{"a", "1"}, {"a", "1"}, {"b", "2"}, {"join", "3"}, {"child", "4"}},
		effects: []effect{
			{"a", "enter", 0, nil}, {"a", "record", 2, nil}, {"b", "enter", 0, nil}, {"b", "record", 3, nil},
			{"join", "record", 4, []string{"b"}}, {"child", "record", 5, nil},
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
		"new key":          {changedKey, func(e *evidence) { e.calls[1].key = "9" }},
	} {
		e := cleanRun()
		test.spoil(&e)
		found := audit(e)
		if got := slices.Collect(maps.Keys(found.violations)); !slices.Equal(got, []string{test.want}) {
			t.Errorf("%s: found %v, want only %s", name, found.violations, test.want)
		}
		if !(&report{run: &run{}, findings: found}).failed() {
			t.Errorf("%s: the run passes", name)
		}
	}
}
