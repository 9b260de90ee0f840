// Package admission is what a claimed cast may have to wait for before a try: its
// predecessors, its start time, a deploy, its key, and its turn as a suspect of crashes.
package admission

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lateack/lateack/internal/runner"
	"github.com/lateack/lateack/ledger"
)

// Policy is a queue's settings for admission.
type Policy struct {
	// JoinWait is how long a cast waits for a predecessor that the ledger has never seen.
	JoinWait time.Duration
	// UnknownWait is how long a cast waits for a deploy that knows its method and stage.
	UnknownWait time.Duration
	// FailUnknownCalls answers a call with an unknown method at once.
	FailUnknownCalls bool
}

// Refusal returns the transition for a cast that can never run as it is, or nil.
func Refusal(cast *runner.Cast) *ledger.Transition {
	rules := cast.Rules()
	if problem := rules.Progress().Problem; problem != "" {
		return new(cast.Die(errors.New(problem)))
	}
	if cause, guilty := rules.Quarantine(); guilty {
		return new(cast.Die(errors.New(cause)))
	}
	if rules.Overdue() {
		return new(cast.Expire())
	}
	return nil
}

// Admit returns nil and no error if the cast may run its stages now. Otherwise it
// returns the transition to commit in their place, or the ledger's error, which is
// [ledger.ErrHeld] if the cast now waits there. unrouted is why the cast has no pipeline, if it has none.
//
// The key comes last, so that no cast excludes others while it waits for something else.
func (p Policy) Admit(ctx context.Context, claim *ledger.Claim, cast *runner.Cast, unrouted error) (*ledger.Transition, error) {
	err := p.join(ctx, claim, cast)
	if errors.Is(err, ledger.ErrUnmet) || errors.Is(err, ledger.ErrRefused) {
		return new(cast.Die(err)), nil
	}
	if err != nil {
		return nil, err
	}

	rules := cast.Rules()
	switch {
	case cast.Message.NotBefore.After(rules.Now):
		return new(rules.Delay(cast.Message.NotBefore)), nil
	case unrouted != nil && p.FailUnknownCalls && claim.Reply != "":
		return new(cast.Fail(unrouted)), nil
	case unrouted != nil:
		return new(cast.AwaitDeploy(unrouted, p.UnknownWait)), nil
	case rules.Pipeline.Index(cast.At.Stage) < 0:
		unknown := fmt.Errorf("unknown stage %q of the method %s", cast.At.Stage, cast.Message.Method)
		return new(cast.AwaitDeploy(unknown, p.UnknownWait)), nil
	}
	cast.At = rules.Deployed()

	if err := cast.ResolveKey(); err != nil {
		return new(cast.Die(fmt.Errorf("its key: %w", err))), nil
	}
	if cast.Message.Key == "" || claim.HasKey {
		return nil, nil
	}
	return nil, claim.TakeKey(ctx, cast.Message.Key, cast.Rules().TimeLeft())
}

// join fetches the predecessors' results into the cast, or leaves it held until there are some.
func (p Policy) join(ctx context.Context, claim *ledger.Claim, cast *runner.Cast) error {
	if len(cast.Message.After) == 0 {
		return nil
	}
	rules := cast.Rules()
	progress := rules.Progress()
	if progress.JoinUntil.IsZero() {
		untilStart := max(cast.Message.NotBefore.Sub(rules.Now), 0)
		progress.JoinUntil = rules.Now.Add(untilStart + p.JoinWait)
	}
	results, err := claim.Join(ctx, ledger.Join{
		After:    cast.Message.After,
		Patience: rules.TimeLeft(),
		Grace:    max(progress.JoinUntil.Sub(rules.Now), 0),
		Progress: progress.Encode(),
	})
	cast.After = results
	return err
}
