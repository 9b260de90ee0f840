package lateack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/ledger"
)

var (
	errDeadline = errors.New("the cast's deadline passed")
	errTimeout  = errors.New("timed out")
)

// try runs stage i once and commits the transition that its outcome calls for.
func (d *delivery) try(i int) verdict {
	var (
		t    ledger.Transition
		took time.Duration
		err  error
	)
	run := func(ctx context.Context, tx pgx.Tx) (ledger.Transition, error) {
		var err error
		if t, took, err = d.transition(ctx, tx, i); err == nil {
			d.observe(d.cfg.Trace.Commit, t.State)
		}
		return t, err
	}
	if d.plan.steps[i].transactional {
		if err = d.claim.Transact(d.stages, d.writes, run); err == nil {
			return d.committed(t, nil)
		}
	} else {
		ctx, stop := d.claim.Watch(d.stages)
		_, err = run(ctx, nil)
		if stop(nil); err == nil {
			return d.committed(t, d.claim.Commit(d.writes, t))
		}
	}

	o, interrupted := outcomeOf(err), d.claim.Interrupted()
	switch {
	case interrupted != nil:
		return d.unwritten(interrupted)
	case d.stages.Err() != nil:
		return d.release()
	case errors.Is(err, ledger.ErrRerun):
		return verdict{}
	case d.overdue() && o.kind == retry:
		return d.end(ledger.Failed, fmt.Errorf("%w: %w", errDeadline, err))
	}
	return d.commit(d.failed(i, o, took))
}

// transition calls stage i and returns its transition, or why it failed.
func (d *delivery) transition(ctx context.Context, tx pgx.Tx, i int) (t ledger.Transition, took time.Duration, err error) {
	began := time.Now()
	did, err := d.call(ctx, tx, i)
	took = time.Since(began)
	if o := outcomeOf(err); o.commits() {
		t, err = d.advance(i, o, did, took)
	}
	return t, took, err
}

// call runs a handler under its timeout and the cast's deadline. An error that
// the end of its context may have caused says why that ended.
func (d *delivery) call(ctx context.Context, tx pgx.Tx, i int) (effects, error) {
	s := &d.plan.steps[i]
	if s.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, s.timeout, errTimeout)
		defer cancel()
	}
	if !d.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, d.Deadline)
		defer cancel()
	}
	trace, began := &d.cfg.Trace, time.Now()
	if trace.StageStart != nil {
		ctx = trace.StageStart(ctx, d.event(""))
	}
	did, err := s.run(ctx, tx, d.current())
	o := outcomeOf(err)
	switch cause := context.Cause(ctx); {
	case o.commits() || cause == nil:
	case errors.Is(cause, errTimeout):
		err = &timeoutError{s.timeout, err}
	default:
		err = fmt.Errorf("%w (%w)", err, cause)
	}
	for i := 0; i < len(did.emits) && trace.Emit != nil; i++ {
		trace.Emit(ctx, &did.emits[i])
	}
	if trace.StageEnd != nil {
		e := d.event("")
		if e.Duration = time.Since(began); !o.commits() {
			e.Err = d.redacted(err)
		}
		trace.StageEnd(ctx, e)
	}
	return did, err
}

type timeoutError struct {
	after time.Duration
	err   error
}

func (e *timeoutError) Error() string   { return fmt.Sprintf("timed out after %v: %v", e.after, e.err) }
func (e *timeoutError) Unwrap() []error { return []error{e.err, context.DeadlineExceeded} }

// current returns the record as of the last commit.
func (d *delivery) current() *record {
	d.stage, d.keyStage, d.attempt = d.at.Stage, d.at.Stage, d.at.Attempt+1
	if i := d.plan.index(d.at.Stage); i >= 0 {
		d.stage, d.keyStage = d.plan.steps[i].name(), d.plan.steps[i].names[0]
	}
	if d.data, d.outputs = d.claim.Data, d.claim.Outputs; d.data == nil {
		d.data = d.body
	}
	return &d.record
}

func (d *delivery) overdue() bool { return !d.Deadline.IsZero() && !time.Now().Before(d.Deadline) }

// patience is how long the cast may wait, or 0 if it has no deadline.
func (d *delivery) patience() time.Duration {
	if d.Deadline.IsZero() {
		return 0
	}
	return max(time.Until(d.Deadline), time.Millisecond)
}

// capped shortens a wait so that the cast comes back at its deadline.
func (d *delivery) capped(wait time.Duration) time.Duration {
	return min(wait, cmp.Or(d.patience(), wait))
}
