package lateack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/lateack/lateack/internal/flow"
	"github.com/lateack/lateack/internal/runner"
	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// DryRun runs one cast through a pipeline with no broker and no ledger, by the
// same rules as a [Consumer]. Package lateacktest builds on it.
type DryRun struct {
	Pipeline AnyPipeline
	Message  Message
	// After stands in for the results of the cast's predecessors.
	After map[string]json.RawMessage
	// Signals holds the data of those that the cast has been sent, by name. A wait
	// for any other times out, or ends the run with an error if it never could.
	Signals map[string]json.RawMessage
	// Tx is lent to transactional stages, in a savepoint for each try.
	Tx pgx.Tx
}

// Try is one try of a [DryRun], and the transition that it led to.
type Try struct {
	Stage   string
	Attempt int // from 1, as in [Cast]
	// Undo is set for a try of the stage's undo.
	Undo bool
	// Err is why the try failed, if it did.
	Err error
	// State is what the cast became, and Wait how long it would wait before the next try.
	State ledger.State
	Wait  time.Duration
	// Data is the saved data after the try. Result is nil unless this try set it.
	Data, Result []byte
	// Emits holds the follow-ups that the try committed, at its checkpoints too, each with its Data as a []byte.
	Emits []Message
}

// Tries calls the real handlers, and yields each try until the cast has ended or
// is dead. An error means that the run could not go on.
//
// It skips every wait, and moves the cast's clock on by as much. If the deadline
// passes during one, the next Try is one that no handler ran. So is the ending that follows
// the last undo, which has the stage and the error that led to it. Limits do not apply.
func (r DryRun) Tries(ctx context.Context) iter.Seq2[Try, error] {
	return func(yield func(Try, error) bool) {
		cast, err := r.newCast()
		if err != nil {
			yield(Try{}, err)
			return
		}
		var undoneFor error
		for {
			try, err := r.try(ctx, cast)
			if err != nil {
				yield(Try{}, err)
				return
			}
			if undoneFor == nil && cast.Rules().IsUndoing() {
				undoneFor = try.Err
			}
			if undoneFor != nil && try.State.Ended() {
				try.Stage = cast.At.Stage
				try.Attempt = cast.At.Attempt
				try.Err = undoneFor
			}
			if !yield(try, nil) || try.State.Ended() || try.State == ledger.Dead {
				return
			}
		}
	}
}

func (r DryRun) newCast() (*runner.Cast, error) {
	if r.Pipeline == nil {
		return nil, errors.New("DryRun.Pipeline is nil")
	}
	pipeline, err := r.Pipeline.compile()
	if err != nil {
		return nil, err
	}
	draft := r.Message.draft()
	draft.Queue = cmp.Or(draft.Queue, "dry-run")
	draft.Method = pipeline.MethodFor(draft.Method)
	message, err := draft.Encode()
	if err != nil {
		return nil, err
	}
	cast := &runner.Cast{
		Queue:    &runner.Queue{Name: draft.Queue, Log: zap.L()},
		Message:  message,
		Pipeline: pipeline,
		At:       ledger.Position{Stage: pipeline.Rules.Stages[0].Name()},
		After:    r.After,
		Skipped:  draft.Delay,
	}
	return cast, cast.ResolveKey()
}

func (r DryRun) try(ctx context.Context, cast *runner.Cast) (Try, error) {
	rules := cast.Rules()
	record := &tryRecord{cast: cast, try: Try{Stage: cast.At.Stage, Attempt: cast.At.Attempt + 1, Undo: rules.Undo() != nil}}
	try := &record.try
	cast.Saver = record

	instead, err := r.withoutHandler(cast)
	switch {
	case err != nil:
		return *try, err
	case instead != nil:
		try.Err = causeOf(instead)
		record.apply(instead)
	case cast.Transactional() && r.Tx == nil:
		return *try, errors.New("the stage " + try.Stage + " is transactional, and DryRun.Tx is nil")
	default:
		var t ledger.Transition
		t, try.Err = r.runStage(ctx, cast)
		record.apply(&t)
	}
	return *try, ctx.Err()
}

// withoutHandler returns the cast's next transition if no handler has a say in it. Otherwise it returns nil.
func (r DryRun) withoutHandler(cast *runner.Cast) (*ledger.Transition, error) {
	rules := cast.Rules()
	switch {
	case cast.At.Ending != "" && rules.NextUndoStep() == flow.NothingToUndo:
		return cast.PostponedEnding(), nil
	case rules.Overdue():
		return new(cast.Expire()), nil
	}
	cast.Signal = nil
	signal := cast.AwaitedSignal()
	if signal == nil {
		return nil, nil
	}
	if data, sent := r.Signals[signal.Name]; sent {
		cast.Signal = json.RawMessage(cmp.Or(string(data), "null"))
		return nil, nil
	}
	left := rules.TimeLeft()
	switch {
	case left > 0 && (signal.Timeout == 0 || left < signal.Timeout):
		cast.Skipped += left
		return new(cast.Expire()), nil
	case signal.Timeout == 0:
		return nil, errors.New("the stage " + cast.At.Stage + " would wait for ever for the signal " + signal.Name + ", which DryRun.Signals lacks")
	}
	cast.Skipped += signal.Timeout
	return cast.SignalTimedOut(), nil
}

// causeOf returns why a transition ends the cast, or begins its undo.
func causeOf(t *ledger.Transition) error {
	cause := t.Error
	if ending, pending := (flow.Cast{At: t.Position}).PostponedEnding(); pending {
		cause = ending.Error
	}
	if cause == flow.DeadlinePassed {
		return runner.ErrDeadline
	}
	return errors.New(cause)
}

// A tryRecord gathers what one try commits.
type tryRecord struct {
	cast *runner.Cast
	try  Try
}

func (r *tryRecord) SaveCheckpoint(t ledger.Transition) error {
	r.apply(&t)
	return nil
}

func (r *tryRecord) apply(t *ledger.Transition) {
	r.cast.Apply(t)
	r.cast.Skipped += t.Wait

	r.try.State = t.State
	r.try.Wait = t.Wait
	r.try.Data = r.cast.SavedData()
	if t.Result != nil {
		r.try.Result = t.Result
	}
	for _, send := range t.Sends {
		r.try.Emits = append(r.try.Emits, emitted(send))
	}
}

// runStage returns the transition after one try, and why the try failed if it did.
func (r DryRun) runStage(ctx context.Context, cast *runner.Cast) (t ledger.Transition, err error) {
	if cast.Transactional() {
		err = pgx.BeginFunc(ctx, r.Tx, func(savepoint pgx.Tx) (err error) {
			t, err = cast.Try(ctx, savepoint)
			return err
		})
	} else {
		t, err = cast.Try(ctx, nil)
	}
	if err != nil {
		t = cast.AfterFailure(err)
	}
	return t, err
}

func emitted(send ledger.Send) Message {
	m, _ := wire.FromLedger(send.Message) // just encoded
	return Message{
		Queue: send.Queue, Exchange: m.Exchange, RoutingKey: m.RoutingKey,
		ID: m.ID, Method: m.Method, Data: m.Body, Meta: m.Meta,
		Key: m.Key, Group: m.Group, After: m.After, Delay: send.Delay, Deadline: m.Deadline, Priority: m.Priority,
	}
}
