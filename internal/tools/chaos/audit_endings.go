package main

import "slices"

// outcomes answers questions about how casts ended, once the business table has been read.
type outcomes struct {
	evidence
	rows map[string][]effect // by name, in the order written
}

func newOutcomes(e evidence) outcomes {
	o := outcomes{evidence: e, rows: map[string][]effect{}}
	for _, row := range e.effects {
		o.rows[row.Name] = append(o.rows[row.Name], row)
	}
	return o
}

func (o outcomes) wrote(name, stage string) bool {
	return slices.ContainsFunc(o.rows[name], func(row effect) bool { return row.Stage == stage })
}

// finished reports whether a cast has written its rows. An evolving cast's are left to checkDeploys.
func (o outcomes) finished(name string) bool {
	want := o.expected[name]
	if want.evolving {
		return len(o.rows[name]) > 0
	}
	return o.wrote(name, "record") && (!want.enters || o.wrote(name, "enter"))
}

// mayFinish reports whether a cast is allowed to write its rows.
func (o outcomes) mayFinish(name string) bool {
	want := o.expected[name]
	if want.ending == endsCancelled {
		return o.rollback.cancels[name] || o.rollback.groupCancels[want.group]
	}
	return want.ending == endsDone || want.ending == endsDoneOrFailed
}

// isDue reports whether a cast had to run. An undo has to only if its parent failed.
func (o outcomes) isDue(name string) bool {
	want := o.expected[name]
	return !want.undoes || o.leftovers[want.parent].state == string(endsFailed)
}

// vanished reports whether a rollback explains why there is no trace of a cast.
func (o outcomes) vanished(name string) bool {
	_, inLedger := o.leftovers[name]
	if inLedger || len(o.rows[name]) > 0 {
		return false
	}
	if parent := o.expected[name].parent; parent != "" {
		return o.vanished(parent) // a parent that runs again sends its follow-up again
	}
	return o.rollback.forgotten[name] > 0
}

// orphans is how many extra copies of a follow-up there may be. One that was sent by a commit
// that was rolled back may be on the broker all the same, with an id and a key of its own.
func (o outcomes) orphans(name string) int {
	if o.expected[name].parent == "" {
		return 0
	}
	return o.rollback.forgotten[name]
}

// stranded reports whether a join waits for a cast that vanished, or for a join that does.
func (o outcomes) stranded(name string) bool {
	if o.leftovers[name].state != "held" {
		return false
	}
	return slices.ContainsFunc(o.expected[name].after, func(before string) bool {
		return o.vanished(before) || o.stranded(before)
	})
}

// checkEndings finds the casts that are missing, and those that ended in the wrong way or not at all.
func (f *findings) checkEndings(o outcomes) {
	for name, want := range o.expected {
		if !o.isDue(name) {
			continue
		}
		f.count(want, o.leftovers[name].state)
		_, inLedger := o.leftovers[name]
		switch {
		case o.vanished(name) || o.stranded(name):
			f.excused++
		case !inLedger && !o.finished(name):
			f.add(lost, "%s", name)
		}
	}
	for name, left := range o.leftovers {
		switch state := ending(left.state); state {
		case endsDead, endsFailed, endsCancelled:
			want := o.expected[name].ending
			if state != want && (state != endsFailed || want != endsDoneOrFailed) {
				f.add(wronglyDead, "%s is %s, %q", name, left.state, left.detail)
			} else if o.mayFinish(name) && o.finished(name) { // checkEffects reports the others
				f.add(wronglyDead, "%s is %s, though its last stage committed", name, left.state)
			}
		default:
			if !o.stranded(name) {
				f.add(stuck, "%s is %s, %q", name, left.state, left.detail)
			}
		}
	}
	if o.waiting > 0 {
		f.add(stuck, "%d messages on the broker, which may include casts counted as lost", o.waiting)
	}
}

// count adds a cast to the report's totals.
func (f *findings) count(want expectation, state string) {
	for total, applies := range map[*int]bool{
		&f.casts:     want.parent == "",
		&f.followUps: want.parent != "",
		&f.keyed:     want.key != "",
		&f.joins:     len(want.after) > 0,
		&f.dying:     want.ending == endsDead,
		&f.cancelled: state == string(endsCancelled),
		&f.deadlines: want.hasDeadline,
		&f.expired:   want.hasDeadline && state == string(endsFailed),
		&f.callers:   want.hasCaller,
	} {
		if applies {
			*total++
		}
	}
}

// checkAnswers compares what each caller was told with what was committed.
func (f *findings) checkAnswers(o outcomes) {
	for name, want := range o.expected {
		if !want.hasCaller {
			continue
		}
		got, answered := o.answers[name]
		if !answered && !o.rollback.callers[name] {
			f.add(wrongAnswer, "%s got none", name)
		}
		if answered && !slices.Contains(o.trueAnswers(name), got) {
			f.add(wrongAnswer, "%s got %+v, want one of %+v", name, got, o.trueAnswers(name))
		}
	}
}

// trueAnswers has one answer, unless a rollback took back a commit that the caller may have heard of.
func (o outcomes) trueAnswers(name string) []answer {
	if ending := o.expected[name].ending; ending != endsDone {
		return []answer{{state: string(ending), stage: "record", text: refusalOf(name)}}
	}
	receipts := slices.Clone(o.rollback.receipts[name])
	for _, row := range o.rows[name] {
		receipts = append(receipts, row.Receipt)
	}
	var answers []answer
	for _, receipt := range receipts {
		answers = append(answers, answer{state: "done", text: resultOf(name, receipt)})
	}
	return answers
}
