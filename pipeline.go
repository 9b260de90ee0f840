package lateack

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/internal/flow"
	"github.com/lateack/lateack/internal/payload"
	"github.com/lateack/lateack/internal/runner"
	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// AnyMethod is the Method of a pipeline that serves every method which no other
// pipeline of its queue does. Its stages see the message's own method.
const AnyMethod = ledger.AnyMethod

// Pipeline is the stages that one method runs, in order. T is the cast's data,
// decoded from JSON, after any compression or charset that its message declares.
// With T = []byte it is the raw body.
type Pipeline[T any] struct {
	// Method selects the pipeline. A message that names no method runs on a
	// queue's only pipeline.
	Method string
	Stages []Stage[T]
	// Retry applies to every stage, except where the stage sets its own fields.
	Retry Retry

	// Key computes the key of a cast whose message has none. One cast a key runs
	// at a time across all consumers of a queue. An empty key excludes nothing;
	// an error makes a dead letter.
	Key func(*Cast[T]) (string, error)
	// Ordered makes a cast keep its key while it waits for a retry or snoozes, so
	// that casts finish in the order in which they asked for the key. A dead
	// letter gives up its key all the same.
	Ordered bool

	// OnDead is called when a cast is about to die or fail, with its saved data.
	// What it emits is committed with that transition, once a cast even if a
	// replay dies again. It may be called more than once, so it should only emit.
	// It is not called for a message that cannot be read or decoded.
	//
	// If it returns an error, nothing is emitted, and a cast that was about to fail
	// is a dead letter instead. Replaying that calls OnDead again, and no stage.
	OnDead func(c *Cast[T], cause error) error
}

// Stage is one named step of a pipeline. It has either Run or RunTx, whose
// return value decides what follows: nil, an error, or one of [Finish],
// [Snooze], [Goto], [RetryAfter], [Permanent] and [Fail].
type Stage[T any] struct {
	// Name is how the ledger knows the stage, so stages may be added and
	// reordered while casts are in flight.
	Name string
	// Was lists the stage's earlier names, oldest first. Casts waiting at one of
	// them resume here, and the idempotency key stays what it was.
	Was []string

	// Run runs at least once: a crash before the commit runs it again.
	Run func(ctx context.Context, c *Cast[T]) error
	// RunTx runs in the transaction that records the transition, so its SQL takes
	// effect exactly once. The transaction is READ COMMITTED, and refuses Commit
	// and Rollback.
	RunTx func(ctx context.Context, tx pgx.Tx, c *Cast[T]) error

	// Timeout ends the context of each try. The default is none. A handler keeps
	// its slot until it returns.
	Timeout time.Duration
	Retry   Retry
}

// NewPipeline returns the pipeline that runs the stages for a method.
func NewPipeline[T any](method string, stages ...Stage[T]) *Pipeline[T] {
	return &Pipeline[T]{Method: method, Stages: stages}
}

// AnyPipeline is a *[Pipeline] of any data type.
type AnyPipeline interface {
	compile() (*runner.Pipeline, error)
}

// compile checks the pipeline, and erases its data type.
func (p *Pipeline[T]) compile() (*runner.Pipeline, error) {
	if err := wire.RequireName("a pipeline's Method", p.Method); err != nil {
		return nil, err
	}
	if len(p.Stages) == 0 {
		return nil, fmt.Errorf("pipeline %q has no stages", p.Method)
	}
	compiled := &runner.Pipeline{Method: p.Method, Takes: payload.AppetiteOf[T](), Rules: flow.Pipeline{Ordered: p.Ordered}}
	for i, stage := range p.Stages {
		rules := flow.Stage{
			Names: append(slices.Clone(stage.Was), stage.Name),
			Retry: flow.Retry(stage.Retry).Or(flow.Retry(p.Retry)),
		}
		if err := stage.check(rules, &compiled.Rules); err != nil {
			return nil, fmt.Errorf("pipeline %q, stage %d: %w", p.Method, i+1, err)
		}
		compiled.Rules.Stages = append(compiled.Rules.Stages, rules)
		compiled.Handlers = append(compiled.Handlers, stage.handler())
	}
	if p.Key != nil {
		compiled.Key = compileKey(p.Key)
	}
	if p.OnDead != nil {
		compiled.OnDead = compileOnDead(p.OnDead)
	}
	return compiled, nil
}

func compileKey[T any](keyOf func(*Cast[T]) (string, error)) func(*runner.Input) (string, error) {
	return func(in *runner.Input) (string, error) {
		var key string
		_, err := callWithCast(in, func(c *Cast[T]) (err error) {
			key, err = keyOf(c)
			return err
		})
		return key, err
	}
}

func compileOnDead[T any](onDead func(*Cast[T], error) error) func(*runner.Input, error) ([]wire.Draft, error) {
	return func(in *runner.Input, cause error) ([]wire.Draft, error) {
		effects, err := callWithCast(in, func(c *Cast[T]) error { return onDead(c, cause) })
		return effects.Emits, err
	}
}

// check reports what is wrong with a stage that has these rules and follows the earlier stages.
func (s Stage[T]) check(rules flow.Stage, earlier *flow.Pipeline) error {
	for _, name := range rules.Names {
		if err := wire.RequireName("its name", name); err != nil {
			return err
		}
		if earlier.Index(name) >= 0 {
			return fmt.Errorf("the name %q is taken by an earlier stage", name)
		}
	}
	switch {
	case (s.Run == nil) == (s.RunTx == nil):
		return fmt.Errorf("%q needs exactly one of Run and RunTx", s.Name)
	case s.Timeout < 0:
		return fmt.Errorf("%q has a negative Timeout", s.Name)
	}
	return rules.Retry.Check()
}

func (s Stage[T]) handler() runner.Handler {
	run := func(ctx context.Context, tx pgx.Tx, in *runner.Input) (runner.Effects, error) {
		return callWithCast(in, func(c *Cast[T]) error {
			if s.RunTx != nil {
				return s.RunTx(ctx, tx, c)
			}
			return s.Run(ctx, c)
		})
	}
	return runner.Handler{Run: run, Transactional: s.RunTx != nil, Timeout: s.Timeout}
}
