package main

import "slices"

// checkSagas holds each saga that has ended to the rule for undos: it is done with
// nothing undone, or else each of its effects is undone, the later one first.
func (f *findings) checkSagas(o outcomes) {
	called := map[string]bool{}
	for _, c := range o.calls {
		called[c.name] = true
	}
	for name, want := range o.expected {
		if !want.isSaga {
			continue
		}
		f.sagas++
		// The ledger cannot know of a call that came after the last commit that a lagging replica kept.
		callsCount := !o.rollback.rewound[name]
		isCharged := callsCount && called[name]
		isRefunded := callsCount && called[callOf(name, refundCall)]

		state := ending(o.leftovers[name].state)
		switch {
		case state == endsFailed || state == endsCancelled:
			f.checkUndone(o, name, isCharged, isRefunded)
		case state == endsDone && (isRefunded || o.wrote(name, releaseStage)):
			f.add(wronglyUndone, "%s is done, and has been undone", name)
		}
	}
}

func (f *findings) checkUndone(o outcomes, name string, isCharged, isRefunded bool) {
	isReserved := o.wrote(name, reserveStage)
	release := slices.IndexFunc(o.rows[name], func(row effect) bool { return row.Stage == releaseStage })
	switch {
	case isCharged && !isRefunded:
		f.add(notUndone, "%s was not refunded", name)
	case isReserved && release < 0:
		f.add(notUndone, "%s was not released", name)
	case release < 0: // it ended before it had any effect
	case !isReserved:
		f.add(wronglyUndone, "%s was released, and never reserved", name)
	case isRefunded && o.callerOf(o.rows[name][release].Receipt) != callOf(name, refundCall):
		f.add(wronglyUndone, "%s was released before it was refunded", name)
	default:
		f.undone++
	}
}

// callerOf returns the name that the service gave a receipt to, or "".
func (o outcomes) callerOf(receipt int) string {
	if receipt < 1 || receipt > len(o.calls) {
		return ""
	}
	return o.calls[receipt-1].name
}
