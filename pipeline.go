package lateack

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// Pipeline is the stages that one method runs, in order. T is the cast's data,
// decoded from JSON; with T = []byte it is the raw body.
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
	// An error is logged, and nothing is emitted. It is not called for a message
	// that cannot be read or decoded.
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
	plan() (*plan, error)
}

// A plan is a checked pipeline with its data type erased.
type plan struct {
	method  string
	steps   []step
	ordered bool
	key     func(*record) (string, error)           // nil if the pipeline computes none
	onDead  func(*record, error) ([]Message, error) // nil likewise
}

type step struct {
	names         []string // oldest first; the last is current
	timeout       time.Duration
	retry         Retry
	transactional bool
	run           func(context.Context, pgx.Tx, *record) (effects, error)
}

func (s *step) name() string { return s.names[len(s.names)-1] }

// index finds a stage by any of its names, or returns -1. No name means the first.
func (p *plan) index(stage string) int {
	if stage == "" {
		return 0
	}
	return slices.IndexFunc(p.steps, func(s step) bool { return slices.Contains(s.names, stage) })
}

func (p *Pipeline[T]) plan() (*plan, error) {
	if err := requireName("a pipeline's Method", p.Method, MaxNameSize); err != nil {
		return nil, err
	}
	if len(p.Stages) == 0 {
		return nil, fmt.Errorf("pipeline %q has no stages", p.Method)
	}
	out := &plan{method: p.Method, ordered: p.Ordered}
	for i, stage := range p.Stages {
		s, err := stage.step(out, p.Retry)
		if err != nil {
			return nil, fmt.Errorf("pipeline %q, stage %d: %w", p.Method, i+1, err)
		}
		out.steps = append(out.steps, s)
	}
	if key := p.Key; key != nil {
		out.key = func(r *record) (k string, err error) {
			_, err = visit(r, func(c *Cast[T]) (err error) { k, err = key(c); return err })
			return k, errors.Join(err, checkName("the key", k, MaxNameSize))
		}
	}
	if onDead := p.OnDead; onDead != nil {
		out.onDead = func(r *record, cause error) ([]Message, error) {
			did, err := visit(r, func(c *Cast[T]) error { return onDead(c, cause) })
			return did.emits, err
		}
	}
	return out, nil
}

func (s Stage[T]) step(earlier *plan, retry Retry) (step, error) {
	out := step{
		names:         append(slices.Clone(s.Was), s.Name),
		timeout:       s.Timeout,
		retry:         s.Retry.or(retry),
		transactional: s.RunTx != nil,
	}
	for _, name := range out.names {
		if err := requireName("its name", name, MaxNameSize); err != nil {
			return out, err
		}
		if earlier.index(name) >= 0 {
			return out, fmt.Errorf("the name %q is taken by an earlier stage", name)
		}
	}
	switch {
	case (s.Run == nil) == (s.RunTx == nil):
		return out, fmt.Errorf("%q needs exactly one of Run and RunTx", s.Name)
	case s.Timeout < 0:
		return out, fmt.Errorf("%q has a negative Timeout", s.Name)
	}
	out.run = func(ctx context.Context, tx pgx.Tx, r *record) (effects, error) {
		return visit(r, func(c *Cast[T]) error {
			if s.RunTx != nil {
				return s.RunTx(ctx, tx, c)
			}
			return s.Run(ctx, c)
		})
	}
	return out, out.retry.check()
}
