package runner

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/lateack/lateack/internal/flow"
	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// ErrDeadline is the cause that OnDead gets for a cast whose deadline has passed.
var ErrDeadline = errors.New(flow.DeadlinePassed)

// Die returns the transition that makes the cast a dead letter.
func (c *Cast) Die(cause error) ledger.Transition {
	return c.withFinalSends(c.Rules().Die(c.CauseOf(cause)), cause)
}

// Fail returns the transition that ends the cast as failed.
func (c *Cast) Fail(cause error) ledger.Transition {
	return c.withFinalSends(c.Rules().Fail(c.CauseOf(cause)), cause)
}

// Expire returns the transition for a cast whose deadline passed between its tries.
func (c *Cast) Expire() ledger.Transition {
	return c.withFinalSends(c.Rules().Expire(""), ErrDeadline)
}

// AwaitDeploy returns the transition for a cast that this consumer cannot run.
func (c *Cast) AwaitDeploy(cause error, limit time.Duration) ledger.Transition {
	return c.withFinalSends(c.Rules().AwaitDeploy(c.CauseOf(cause), limit), cause)
}

// withFinalSends adds what goes out with a death or a failure: the follow-ups of
// OnDead, and the copy for the dead-letter exchange. It leaves other transitions as they are.
func (c *Cast) withFinalSends(t ledger.Transition, cause error) ledger.Transition {
	if t.State != ledger.Dead && t.State != ledger.Failed {
		return t
	}
	sends, err := c.callOnDead(&t, cause)
	if err != nil {
		c.Logger().Error("OnDead sent nothing", zap.Error(c.Message.RedactError(err)))
	}
	if len(sends) > 0 {
		t.Sends = append(t.Sends, sends...)
		t.Mourned = true
	}
	if t.State == ledger.Dead && c.Queue.DeadLetterExchange != "" {
		t.Sends = append(t.Sends, c.Message.DeadLetterCopy(c.Queue.DeadLetterExchange, c.Queue.Name, t.Position))
	}
	return t
}

// callOnDead shows OnDead the cast as t will leave it, and returns its follow-ups.
func (c *Cast) callOnDead(t *ledger.Transition, cause error) ([]ledger.Send, error) {
	rules := c.Rules()
	switch {
	case c.Pipeline == nil || c.Pipeline.OnDead == nil || t.Mourned:
		return nil, nil
	case rules.Progress().Problem != "": // a message that never was a cast has nothing to undo
		return nil, nil
	case rules.OnDeadKills():
		return nil, errors.New("it killed the process")
	}
	in := c.input()
	in.Attempt = t.Attempt
	if t.Data != nil {
		in.Data = t.Data
	}
	if t.Outputs != nil {
		in.Outputs = t.Outputs
	}
	emits, err := c.Pipeline.OnDead(in, c.Message.RedactError(cause))
	if err != nil {
		return nil, err
	}
	return c.followUps(emits, "", 0)
}

// followUps encodes what a handler emitted. stage and visit go into the default ids.
func (c *Cast) followUps(emits []wire.Draft, stage string, visit int) ([]ledger.Send, error) {
	var sends []ledger.Send
	for i, draft := range emits {
		draft.Queue = cmp.Or(draft.Queue, c.Queue.Name)
		draft.Group = cmp.Or(draft.Group, c.Message.Group)
		if draft.ID == "" {
			draft.ID = wire.FollowUpID(c.Queue.Name, c.Message.ID, stage, visit, i)
		}
		send, err := draft.ForOutbox(&c.Message)
		if err != nil {
			return nil, fmt.Errorf("follow-up %d: %w", i+1, err)
		}
		sends = append(sends, send)
	}
	return sends, nil
}
