package flow

import (
	"encoding/json"
	"time"
)

// Progress is the rules' bookkeeping for a cast, which is empty unless something
// has gone wrong. Its JSON is ledger.Position.Progress, and part of the stored format.
type Progress struct {
	// Spent is how much of the current stage's Retry.For is used.
	Spent time.Duration `json:"spent,omitempty"`
	// Loops holds the used budget of each stage that has sent the cast back with
	// Goto, until the cast gets past that stage.
	Loops map[string]Budget `json:"loops,omitempty"`
	// WaitedForDeploy is how long the cast has waited for a consumer that knows its method and stage.
	WaitedForDeploy time.Duration `json:"unknown,omitempty"`
	// PassedOn counts the times in a row that the cast came to a consumer that left it for another.
	PassedOn  int       `json:"passed_on,omitempty"`
	Suspicion Suspicion `json:"suspicion,omitzero"`
	// JoinUntil is when to stop waiting for a predecessor that the ledger has never seen.
	JoinUntil time.Time `json:"give_up,omitzero"`
	// SignalUntil is when the current stage stops waiting for its signal.
	SignalUntil time.Time `json:"signal_until,omitzero"`
	// Problem is why the message cannot run as it came.
	Problem string `json:"problem,omitempty"`
}

// Budget is what a stage has used of its retry policy.
type Budget struct {
	Attempt int           `json:"attempt"`
	Spent   time.Duration `json:"spent"`
}

// Encode returns the progress as the ledger keeps it: "" if there is none.
func (p Progress) Encode() string {
	empty := p.Spent == 0 && len(p.Loops) == 0 && p.WaitedForDeploy == 0 &&
		p.PassedOn == 0 && p.Suspicion == Suspicion{} && p.JoinUntil.IsZero() && p.SignalUntil.IsZero() && p.Problem == ""
	if empty {
		return ""
	}
	text, _ := json.Marshal(p) // every field encodes
	return string(text)
}

// DecodeProgress is the reverse of [Progress.Encode].
func DecodeProgress(text string) Progress {
	if text == "" {
		return Progress{}
	}
	var p Progress
	_ = json.Unmarshal([]byte(text), &p) // written by Encode
	return p
}
