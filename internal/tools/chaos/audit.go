package main

import (
	"fmt"
	"slices"
)

// The kinds of violation.
const (
	lost             = "lost"
	committedTwice   = "committed twice"
	stuck            = "stuck"
	wronglyDead      = "wrongly dead"
	unaskedFor       = "committed unasked"
	earlyJoin        = "joins started early"
	interleaved      = "interleaved within a key"
	wrongReceipt     = "wrong saved data"
	changedKey       = "idempotency keys changed"
	droppedStage     = "stages dropped"
	misorderedStages = "stages out of order"
	wrongAnswer      = "wrong answers to callers"
	overlappingTries = "overlapping tries"
	wronglyUndone    = "wrongly undone"
	notUndone        = "effects not undone"
	limitExceeded    = "limit exceeded"
	permitsLost      = "permits lost"
	notRecovered     = "not recovered"
	crashes          = "consumer crashes"
)

var violationKinds = []string{
	lost, committedTwice, stuck, wronglyDead, unaskedFor, earlyJoin, interleaved, wrongReceipt, changedKey,
	wronglyUndone, notUndone,
	droppedStage, misorderedStages, wrongAnswer, overlappingTries, limitExceeded, permitsLost, notRecovered, crashes,
}

type findings struct {
	violations                             map[string][]string
	casts, followUps, keyed, joins, dying  int
	calls, repeatedCalls, secondTries      int
	cancelled, deadlines, expired, callers int
	limited, mostAtOnce                    int // committed calls under the limit
	redeployed                             int // casts whose stages were committed by more than one release
	sagas, undone                          int
	excused                                int // casts that a lagging replica lost, and joins that wait for them
}

func (f *findings) add(kind, format string, args ...any) {
	f.violations[kind] = append(f.violations[kind], fmt.Sprintf(format, args...))
}

type stageOf struct{ name, stage string }

// audit compares what was confirmed with what was committed and called.
func audit(e evidence) findings {
	f := findings{violations: map[string][]string{}, calls: len(e.calls), secondTries: len(e.seconds)}
	o := newOutcomes(e)
	f.checkEffects(o)
	f.checkEndings(o)
	f.checkDeploys(o)
	f.checkSagas(o)
	f.checkAnswers(o)
	f.checkCalls(o)
	f.checkSecondTries(o)
	f.checkLimit(o)
	for _, details := range f.violations {
		slices.Sort(details)
	}
	return f
}

// checkEffects reads the business table in order.
func (f *findings) checkEffects(o outcomes) {
	written, holders := map[stageOf]int{}, map[string]string{}
	for _, row := range o.effects {
		want, known := o.expected[row.Name]
		at := stageOf{row.Name, row.Stage}
		written[at]++

		orphans := o.orphans(row.Name)
		askedFor := known && o.mayFinish(row.Name) && o.isDue(row.Name)
		if want.parent != "" && !want.undoes && written[stageOf{want.parent, "record"}] == 0 {
			askedFor = false
		}
		if want.isSaga && row.Stage != "record" { // checkSagas judges it
			askedFor = true
		}
		if !askedFor && written[at] > orphans {
			f.add(unaskedFor, "%s", row.Name)
		}
		if written[at] == orphans+2 {
			f.add(committedTwice, "%s, stage %s", row.Name, row.Stage)
		}
		for _, before := range want.after {
			if written[stageOf{before, "record"}] == 0 || !slices.Contains(row.Saw, before) {
				f.add(earlyJoin, "%s ran %s without %s", row.Name, row.Stage, before)
			}
		}
		if want.key != "" {
			if holder := holders[want.key]; holder != "" && holder != row.Name {
				f.add(interleaved, "%s ran %s while %s had the key %s", row.Name, row.Stage, holder, want.key)
			}
			if holders[want.key] = row.Name; row.Stage == "record" {
				delete(holders, want.key)
			}
		}
		if row.Stage == "record" && (row.Receipt < 1 || row.Receipt > len(o.calls) || o.calls[row.Receipt-1].name != row.Name) {
			f.add(wrongReceipt, "%s has the receipt %d, which the service never gave it", row.Name, row.Receipt)
		}
	}
}

func (f *findings) checkCalls(o outcomes) {
	keysOf := map[string][]string{}
	for _, c := range o.calls {
		keys := keysOf[c.name]
		if len(keys) > 0 {
			f.repeatedCalls++
		}
		if slices.Contains(keys, c.key) {
			continue
		}
		if len(keys) > o.orphans(c.name) {
			f.add(changedKey, "%s", c.name)
		}
		keysOf[c.name] = append(keys, c.key)
	}
}

func (f *findings) checkSecondTries(o outcomes) {
	for _, try := range o.seconds {
		if try.firstLived {
			f.add(overlappingTries, "%s was tried again while its first try's worker lived", try.name)
		}
	}
}
