package main

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestAuditOfDeploys(t *testing.T) {
	releases := []release{
		{0, []stageNames{{"debit"}, {"notify"}, {"ship"}}},
		{1, []stageNames{{"ship"}, {"added"}, {"notify", "tell"}, {"debit"}}},
	}
	// Each row is a stage, and the release that committed it.
	for rows, want := range map[string][]string{
		"debit0 notify0 ship0":        nil,
		"ship1 added1 notify1 debit1": nil,
		"debit0 notify1 ship1":        nil, // the added stage is behind it
		"debit0 notify0 ship1 added1": nil, // and here ahead
		"ship1 added1 notify0 debit0": nil,
		"debit0 notify1 ship1 debit1": {committedTwice},
		"debit0 notify1":              {droppedStage},
		"debit0 notify0 ship1":        {droppedStage},
		"debit0 ship1 notify1":        {misorderedStages}, // it left the stage that it was at
		"debit0 notify1 ship1 added1": {misorderedStages},
		"ship1 added1 debit1 notify1": {misorderedStages},
		"ship0 debit0 notify0":        {droppedStage}, // it started under release 1
		"ship0 debit0 notify0 added1": nil,
		"":                            {lost},
	} {
		e := evidence{expected: map[string]expectation{"x": {evolving: true}}, releases: releases}
		for row := range strings.FieldsSeq(rows) {
			number, _ := strconv.Atoi(row[len(row)-1:])
			e.effects = append(e.effects, effect{Name: "x", Stage: row[:len(row)-1], Release: number})
		}
		wantViolations(t, rows, e, want...)
	}
}

func TestAuditFindsAKeyThatARenameChanged(t *testing.T) {
	calls := []call{{callOf("x", "debit"), "1"}, {callOf("x", "ship"), "2"}, {callOf("x", "ship"), "2"}}
	wantViolations(t, "a key for each stage", evidence{calls: calls})
	calls[2].key = "3"
	wantViolations(t, "a new key", evidence{calls: calls}, changedKey)
}

func TestEachReleaseMovesAndRenamesStagesAndKeepsThemAll(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	current := firstRelease()
	for range 20 {
		next := current.next(random)
		kept := slices.DeleteFunc(next.order(), func(stage string) bool { return !slices.Contains(current.order(), stage) })
		added := len(next.Stages) - len(kept)
		renames := len(slices.Concat(next.Stages...)) - len(slices.Concat(current.Stages...)) - added
		if len(kept) != len(current.Stages) || slices.Equal(kept, current.order()) || renames != 1 {
			t.Fatalf("%v follows %v", next, current)
		}
		current = next
	}
}
