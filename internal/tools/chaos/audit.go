package main

import (
	"fmt"
	"slices"
)

// The kinds of violation.
const (
	lost           = "lost"
	committedTwice = "committed twice"
	stuck          = "stuck"
	wronglyDead    = "wrongly dead"
	unaskedFor     = "committed unasked"
	earlyJoin      = "joins started early"
	interleaved    = "interleaved within a key"
	wrongReceipt   = "wrong saved data"
	changedKey     = "idempotency keys changed"
	notRecovered   = "not recovered"
	crashes        = "consumer crashes"
)

var violationKinds = []string{
	lost, committedTwice, stuck, wronglyDead, unaskedFor, earlyJoin, interleaved, wrongReceipt, changedKey, notRecovered, crashes,
}

type findings struct {
	violations                            map[string][]string
	casts, followUps, keyed, joins, dying int
	calls, repeatedCalls                  int
}

func (f *findings) add(kind, format string, args ...any) {
	f.violations[kind] = append(f.violations[kind], fmt.Sprintf(format, args...))
}

type stageOf struct{ name, stage string }

// audit compares what was confirmed with what was committed and called.
func audit(e evidence) findings {
	f := findings{violations: map[string][]string{}, calls: len(e.calls)}
	written := f.checkEffects(e)
	f.checkEndings(e, written)
	f.checkCalls(e.calls)
	for _, details := range f.violations {
		slices.Sort(details)
	}
	return f
}

// checkEffects reads the business table in order, and counts each stage's rows.
func (f *findings) checkEffects(e evidence) map[stageOf]int {
	written, holders := map[stageOf]int{}, map[string]string{}
	for _, row := range e.effects {
		want, known := e.expected[row.Name]
		if !known || want.dies || want.parent != "" && written[stageOf{want.parent, "record"}] == 0 {
			f.add(unaskedFor, "%s", row.Name)
		}
		at := stageOf{row.Name, row.Stage}
		if written[at]++; written[at] == 2 {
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
		if row.Stage == "record" && (row.Receipt < 1 || row.Receipt > len(e.calls) || e.calls[row.Receipt-1].name != row.Name) {
			f.add(wrongReceipt, "%s has the receipt %d, which the service never gave it", row.Name, row.Receipt)
		}
	}
	return written
}

func (f *findings) checkEndings(e evidence, written map[stageOf]int) {
	count := func(n *int, applies bool) {
		if applies {
			*n++
		}
	}
	for name, want := range e.expected {
		count(&f.casts, want.parent == "")
		count(&f.followUps, want.parent != "")
		count(&f.keyed, want.key != "")
		count(&f.joins, len(want.after) > 0)
		count(&f.dying, want.dies)
		done := written[stageOf{name, "record"}] > 0 && (!want.enters || written[stageOf{name, "enter"}] > 0)
		if _, left := e.leftovers[name]; !done && !left {
			f.add(lost, "%s", name)
		}
	}
	for name, left := range e.leftovers {
		switch left.state {
		case "dead", "failed", "cancelled":
			if left.state != "dead" || !e.expected[name].dies {
				f.add(wronglyDead, "%s is %s, %q", name, left.state, left.detail)
			}
		default:
			f.add(stuck, "%s is %s, %q", name, left.state, left.detail)
		}
	}
	if e.waiting > 0 {
		f.add(stuck, "%d messages on the broker, which may include casts counted as lost", e.waiting)
	}
}

func (f *findings) checkCalls(calls []call) {
	keyOf := map[string]string{}
	for _, c := range calls {
		key, repeated := keyOf[c.name]
		if keyOf[c.name] = c.key; !repeated {
			continue
		}
		if f.repeatedCalls++; key != c.key {
			f.add(changedKey, "%s", c.name)
		}
	}
}
