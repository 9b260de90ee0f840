package runner

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/internal/flow"
	"github.com/lateack/lateack/ledger"
)

// Transactional reports whether the current stage needs a transaction.
func (c *Cast) Transactional() bool { return c.handler().Transactional }

func (c *Cast) handler() *Handler {
	return &c.Pipeline.Handlers[c.Pipeline.Rules.Index(c.At.Stage)]
}

// Try runs the current stage once, and returns the transition that commits its
// work. If it fails, or that transition cannot be committed with its
// transaction, pass the error to [Cast.AfterFailure].
func (c *Cast) Try(ctx context.Context, tx pgx.Tx) (ledger.Transition, error) {
	in := c.input()
	began := time.Now()
	effects, err := c.call(ctx, tx, in)
	c.lastTryTook = time.Since(began)

	try := c.describeTry(err)
	if !try.Outcome.Commits() {
		return ledger.Transition{}, err
	}
	t, ruleErr := c.Rules().AfterSuccess(try)
	if ruleErr != nil {
		return t, flow.PermanentError(ruleErr)
	}
	sends, emitErr := c.followUps(effects.Emits, in.OldestStageName, c.At.Visit)
	if emitErr != nil {
		return t, flow.PermanentError(emitErr)
	}
	t.Data = effects.Data
	t.Outputs = effects.Outputs
	t.Result = effects.Result
	t.Sends = sends
	return c.withFinalSends(t, err), nil
}

// LastTryTook is how long the latest try took.
func (c *Cast) LastTryTook() time.Duration { return c.lastTryTook }

// AfterFailure returns the transition for a try that failed with err.
func (c *Cast) AfterFailure(err error) ledger.Transition {
	try := c.describeTry(err)
	rules := c.Rules()
	if try.Outcome.Kind == flow.TryAgain && rules.Overdue() {
		err = fmt.Errorf("%w: %w", ErrDeadline, err)
	}
	return c.withFinalSends(rules.AfterFailure(try), err)
}

func (c *Cast) describeTry(err error) flow.Try {
	try := flow.Try{Outcome: flow.OutcomeOf(err), Took: c.lastTryTook}
	if err != nil {
		try.Cause = c.CauseOf(err)
		try.Jitter = rand.Float64()
	}
	return try
}

var errTimeout = errors.New("timed out")

// call runs the handler under its timeout and the cast's deadline, and traces it.
func (c *Cast) call(ctx context.Context, tx pgx.Tx, in *Input) (Effects, error) {
	handler := c.handler()
	if handler.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, handler.Timeout, errTimeout)
		defer cancel()
	}
	if !c.Message.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, c.Message.Deadline.Add(-c.Skipped))
		defer cancel()
	}
	trace := &c.Queue.Trace
	began := time.Now()
	if trace.StageStart != nil {
		ctx = trace.StageStart(ctx, c.event())
	}

	effects, err := handler.Run(ctx, tx, in)
	failed := !flow.OutcomeOf(err).Commits()
	if failed {
		err = withContextCause(ctx, err, handler.Timeout)
	}

	if trace.Emit != nil {
		for i := range effects.Emits {
			trace.Emit(ctx, &effects.Emits[i])
		}
	}
	if trace.StageEnd != nil {
		event := c.event()
		event.Duration = time.Since(began)
		if failed {
			event.Err = c.Message.RedactError(err)
		}
		trace.StageEnd(ctx, event)
	}
	return effects, err
}

// withContextCause adds why a try's context ended, if it did. A handler's own
// error would say no more than "context canceled".
func withContextCause(ctx context.Context, err error, timeout time.Duration) error {
	cause := context.Cause(ctx)
	switch {
	case cause == nil:
		return err
	case errors.Is(cause, errTimeout):
		return &timeoutError{after: timeout, err: err}
	}
	return fmt.Errorf("%w (%w)", err, cause)
}

type timeoutError struct {
	after time.Duration
	err   error
}

func (e *timeoutError) Error() string   { return fmt.Sprintf("timed out after %v: %v", e.after, e.err) }
func (e *timeoutError) Unwrap() []error { return []error{e.err, context.DeadlineExceeded} }
