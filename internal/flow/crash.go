package flow

import (
	"fmt"

	"github.com/lateack/lateack/ledger"
)

// A crash counts against every cast that the process had claimed. To find the
// one at fault, repeat suspects first run one at a time, and then with nothing
// else running. Only a cast that is then seen to kill its process is quarantined.
const (
	crashesToBeSuspect = 2
	crashesToRunAlone  = 3
	maxDeathsAlone     = 2
)

// Isolation is how far a cast's tries are kept apart from others.
type Isolation int

// The degrees of isolation.
const (
	WithOthers Isolation = iota
	ApartFromSuspects
	Alone
)

// IsolationAfter returns the isolation for a cast whose owners have died so many times.
func IsolationAfter(crashes int) Isolation {
	switch {
	case crashes >= crashesToRunAlone:
		return Alone
	case crashes >= crashesToBeSuspect:
		return ApartFromSuspects
	}
	return WithOthers
}

// MarkAlone charges the cast with a death before it runs alone, since a dead
// process can write nothing. The cast's next transition, made from the unmarked
// position, takes the charge back.
func (c Cast) MarkAlone() ledger.Transition {
	progress := c.Progress()
	progress.DeathsAlone++
	c.At.Progress = progress.Encode()
	return ledger.Transition{State: ledger.Running, Position: c.At, Event: EventResumed, Detail: "alone, as a suspect of crashes"}
}

// Quarantine returns why the cast is to be a dead letter, if it has been seen to kill its process.
func (c Cast) Quarantine() (cause string, guilty bool) {
	if c.Progress().DeathsAlone < maxDeathsAlone {
		return "", false
	}
	return fmt.Sprintf("quarantined: its process died %d times, the last %d while it ran alone", c.At.Crashes, maxDeathsAlone), true
}

// OnDeadKills reports that the process died even while it was quarantining the
// cast, when the only code of the user's that ran was OnDead.
func (c Cast) OnDeadKills() bool { return c.Progress().DeathsAlone > maxDeathsAlone }
