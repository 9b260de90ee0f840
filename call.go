package lateack

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/lateack/lateack/ledger"
)

// CallError is what [Publisher.Call] returns for a cast that did not end as done.
type CallError struct {
	// State is failed, cancelled or dead. It is "unanswered" for a cast that is done,
	// but whose result is too large for the broker.
	State ledger.State `json:"state"`
	Stage string       `json:"stage"`
	Cause string       `json:"error"`
}

func (e *CallError) Error() string {
	if e.Stage == "" {
		return fmt.Sprintf("the cast is %s: %s", e.State, e.Cause)
	}
	return fmt.Sprintf("the cast is %s at stage %s: %s", e.State, e.Stage, e.Cause)
}

// Call casts a message, waits until it has ended or is dead, and returns its
// result or a *[CallError]. It waits through retries, crashes and reconnections.
//
// When ctx ends the cast goes on. Calling again with the same ID and data waits
// for the same cast, or returns what it has already come to.
func (p *Publisher) Call(ctx context.Context, m Message) (json.RawMessage, error) {
	answer, err := p.sender.Call(ctx, p.draft(m))
	if err != nil {
		return nil, err
	}
	if answer.State != ledger.Done {
		return nil, &CallError{State: answer.State, Stage: answer.Stage, Cause: answer.Cause}
	}
	return answer.ResultOrNull(), nil
}
