package main

import (
	"fmt"
	"slices"
	"strings"
)

// checkDeploys holds the rows of each evolving cast that is done to the rule for deploys.
//
// Which release a cast started under cannot be seen from outside: a consumer may claim
// it and stop before the first stage. So one of those that could have claimed it must explain its rows.
func (f *findings) checkDeploys(o outcomes) {
	for name, want := range o.expected {
		rows := o.rows[name]
		if _, unfinished := o.leftovers[name]; !want.evolving || unfinished || len(rows) == 0 {
			continue
		}
		if slices.ContainsFunc(rows, func(row effect) bool { return row.Release != rows[0].Release }) {
			f.redeployed++
		}
		// During a deploy, the next release runs beside the one that committed the first stage.
		newest := min(rows[0].Release+1, len(o.releases)-1)
		var verdicts []string
		for _, start := range o.releases[want.oldestRelease : newest+1] {
			verdicts = append(verdicts, judgeStages(rows, start, o.releases))
		}
		switch {
		case slices.Contains(verdicts, ""):
		case slices.Contains(verdicts, droppedStage):
			f.add(droppedStage, "%s committed %s", name, describeStages(rows))
		default:
			f.add(misorderedStages, "%s committed %s", name, describeStages(rows))
		}
	}
}

// judgeStages returns the kind of violation that the rows are for a cast that started
// under a release, or "" if they are none. A cast finishes the stage that it is at, and
// then goes to the first that it owes, in the order of the release that made that commit.
// It owes the stages that it started under, and an added one that is ahead when they first meet.
func judgeStages(rows []effect, start release, releases []release) string {
	owes := map[string]bool{} // has no entry for a stage that the cast has not met
	for _, stage := range start.order() {
		owes[stage] = true
	}
	committed := map[string]bool{}
	next := start.order()[0]
	for _, row := range rows {
		if committed[row.Stage] {
			continue // checkEffects reports it
		}
		if row.Stage != next {
			return misorderedStages
		}
		committed[row.Stage] = true
		owes[row.Stage] = false

		order := releases[row.Release].order()
		for i, stage := range order {
			if _, met := owes[stage]; !met {
				owes[stage] = i > slices.Index(order, row.Stage)
			}
		}
		next = firstOwed(order, owes)
		if next == "" { // an older release may lack a stage that the cast started under
			next = firstOwed(start.order(), owes)
		}
	}
	if next != "" {
		return droppedStage
	}
	return ""
}

func firstOwed(order []string, owes map[string]bool) string {
	for _, stage := range order {
		if owes[stage] {
			return stage
		}
	}
	return ""
}

func describeStages(rows []effect) string {
	var parts []string
	for _, row := range rows {
		parts = append(parts, fmt.Sprintf("%s (release %d)", row.Stage, row.Release))
	}
	return strings.Join(parts, ", ")
}
