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

	"github.com/lateack/lateack/ledger"
)

// DryRun runs one cast through a pipeline with no broker and no ledger, by the
// same rules as a [Consumer]. Package lateacktest builds on it.
type DryRun struct {
	Pipeline AnyPipeline
	Message  Message
	// After stands in for the results of the cast's predecessors.
	After map[string]json.RawMessage
	// Tx is lent to transactional stages, in a savepoint for each try.
	Tx pgx.Tx
}

// Try is one try of a [DryRun], and the transition that it led to.
type Try struct {
	Stage   string
	Attempt int // from 1, as in [Cast]
	// Err is why the try failed, if it did.
	Err error
	// State is what the cast became, and Wait how long it would wait before the next try.
	State ledger.State
	Wait  time.Duration
	// Data is the saved data after the try. Result is nil unless this try set it.
	Data, Result []byte
	// Emits holds the follow-ups that the try committed, each with its Data as a []byte.
	Emits []Message
}

// Tries calls the real handlers, and yields each try until the cast has ended or
// is dead. It skips every wait. An error means that the run could not go on.
func (r DryRun) Tries(ctx context.Context) iter.Seq2[Try, error] {
	return func(yield func(Try, error) bool) {
		d, err := r.delivery()
		for err == nil {
			var try Try
			if try, err = r.try(ctx, d); err == nil && (!yield(try, nil) || try.State.Ended() || try.State == ledger.Dead) {
				return
			}
		}
		yield(Try{}, err)
	}
}

func (r DryRun) delivery() (*delivery, error) {
	if r.Pipeline == nil {
		return nil, errors.New("DryRun.Pipeline is nil")
	}
	p, err := r.Pipeline.plan()
	if err != nil {
		return nil, err
	}
	m := r.Message
	m.Queue, m.Method = cmp.Or(m.Queue, "dry-run"), p.method
	d := &delivery{
		queue: &queue{Queue: Queue{Name: m.Queue}, Consumer: &Consumer{}, castLog: zap.L()},
		plan:  p, claim: &ledger.Claim{}, at: ledger.Position{Stage: p.steps[0].name()},
	}
	d.record.queue, d.after = m.Queue, r.After
	if d.letter, err = m.encode(); err == nil && d.Key == "" && p.key != nil {
		d.Key, err = p.key(d.current())
	}
	return d, err
}

func (r DryRun) try(ctx context.Context, d *delivery) (try Try, err error) {
	i := d.plan.index(d.at.Stage)
	try = Try{Stage: d.at.Stage, Attempt: d.at.Attempt + 1}
	var t ledger.Transition
	run := func(tx pgx.Tx) error {
		t, _, try.Err = d.transition(ctx, tx, i)
		return try.Err
	}
	if !d.plan.steps[i].transactional {
		_ = run(nil)
	} else if r.Tx == nil {
		return try, errors.New("the stage " + try.Stage + " is transactional, and DryRun.Tx is nil")
	} else if err := pgx.BeginFunc(ctx, r.Tx, run); try.Err == nil {
		try.Err = err
	}
	if try.Err != nil {
		t = d.failed(i, outcomeOf(try.Err), 0)
	}
	d.at, d.progress = t.Position, decodeProgress(t.Progress)
	if t.Data != nil {
		d.claim.Data = t.Data
	}
	if t.Outputs != nil {
		d.claim.Outputs = t.Outputs
	}
	try.State, try.Wait, try.Data, try.Result = t.State, t.Wait, d.current().data, t.Result
	for _, s := range t.Sends {
		l, _ := letterFrom(s.Message) // just encoded
		try.Emits = append(try.Emits, Message{
			Queue: s.Queue, Exchange: l.Exchange, RoutingKey: l.RoutingKey, ID: l.id, Method: l.method, Data: l.body,
			Meta: l.Meta, Key: l.Key, Group: l.Group, After: l.After, Delay: s.Delay, Deadline: l.Deadline,
		})
	}
	return try, ctx.Err()
}
