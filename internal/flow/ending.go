package flow

import (
	"encoding/json"

	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// An ending erases a cast's data, so it must not commit without its consequences. If
// those cannot be had, the cast becomes a dead letter that remembers how it was to end.

// pendingEnding is ledger.Position.Ending. Its JSON is part of the stored format.
type pendingEnding struct {
	State   ledger.State `json:"state"`
	Cause   string       `json:"cause"`
	Expired bool         `json:"expired,omitempty"`
}

// Postpone turns an ending into a death, for a reason. After a replay, [Cast.PostponedEnding] gives the ending back.
func Postpone(ending ledger.Transition, reason string) ledger.Transition {
	text, _ := json.Marshal(pendingEnding{State: ending.State, Cause: ending.Error, Expired: ending.Expired}) // every field encodes
	t := ending
	t.State = ledger.Dead
	t.Ending = string(text)
	t.Expired = false
	t.Error = wire.ClipCause(reason + "\nThe cast was about to end as " + string(ending.State) + ": " + ending.Error)
	t.Detail = wire.Summary(t.Error)
	return t
}

// PostponedEnding returns the ending that the cast is waiting to make, if there is one.
func (c Cast) PostponedEnding() (t ledger.Transition, ok bool) {
	if c.At.Ending == "" {
		return t, false
	}
	var pending pendingEnding
	_ = json.Unmarshal([]byte(c.At.Ending), &pending) // written by Postpone
	c.At.Expired = pending.Expired
	return c.withCause(pending.State, pending.Cause), true
}
