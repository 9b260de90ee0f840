package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// maxLostConnections is how many connections a stage may lose at no cost while Postgres is otherwise well.
const maxLostConnections = 5

// Transact lends a transaction to stage, and commits the transition that it
// returns in that same transaction. The stage's context is stageCtx as Watch
// returns it; ctx bounds the commit, which should outlive it.
//
// If the stage returns an error, or Postgres refuses the commit, nothing is
// written and that error is returned; but ErrRerun if an outage was the cause.
// After any error, Interrupted says whether the claim is still good.
func (c *Claim) Transact(stageCtx, ctx context.Context, stage func(context.Context, pgx.Tx) (Transition, error)) error {
	if c.givenUp {
		return ErrLost
	}
	watched, stop := c.watch(stageCtx, true)
	defer stop(nil)
	try := &txTry{claim: c, began: time.Now(), tag: fmt.Sprint(c.session.tag(), " ", c.token)}

	err := try.run(watched, ctx, stage)
	if !try.committed && try.started {
		if settled := try.settle(ctx, err); settled != nil {
			return settled
		}
	}
	if try.committed {
		c.session.away.Over()
		c.lostConnections = 0
		c.applyTransition(try.op)
		return nil
	}
	if try.costsNothing(watched, err) {
		return c.rerun(stageCtx, err)
	}
	return err
}

// A txTry is one try of a transactional stage.
type txTry struct {
	claim *Claim
	began time.Time
	tag   string // the application_name of its transaction

	started        bool // the stage was called
	op             *op  // nil unless the stage succeeded
	committed      bool
	lostConnection bool
}

// run returns nil if the transaction committed, and also if the fence refused it.
func (t *txTry) run(stageCtx, ctx context.Context, stage func(context.Context, pgx.Tx) (Transition, error)) error {
	s := t.claim.session
	conn, err := s.stages.Acquire(stageCtx)
	if err != nil {
		return err
	}
	defer conn.Release() // drops a connection that is still in a transaction
	tx, err := conn.BeginTx(stageCtx, pgx.TxOptions{BeginQuery: beginSQL + `; set local application_name = '` + t.tag + `'`})
	if err != nil {
		return err
	}

	t.started = true
	transition, err := stage(stageCtx, lentTx{tx})
	ctx, cancel := context.WithTimeout(ctx, s.timeout())
	defer cancel()
	if err == nil {
		t.op = t.claim.transitionOp(&transition)
		err = t.commit(ctx, tx)
	}
	if t.committed {
		return nil
	}
	_ = tx.Rollback(ctx) // a failure closes the connection
	t.lostConnection = conn.Conn().IsClosed()
	if unavailable(err) {
		s.stages.Reset() // the other connections may be to a demoted primary too
	}
	return err
}

// commit writes the transition in the stage's transaction, and commits that unless the fence refuses.
func (t *txTry) commit(ctx context.Context, tx pgx.Tx) error {
	b := &pgx.Batch{}
	b.Queue(sql("plan_settings"), nil) // giving up on a lock would throw the stage's work away
	g := t.claim.session.queueGroup(b, []*op{t.op})
	err := tx.SendBatch(ctx, b).Close()
	if contended(err) {
		return ErrRerun
	}
	if err != nil || !t.op.answer.applied {
		return err
	}
	if err := tx.Commit(ctx); err != nil {
		return err
	}
	t.committed = true
	g.committed()
	return nil
}

// settle finds out what became of a try that was not seen to commit, and ended
// with runErr. It returns an error only if the claim cannot go on.
func (t *txTry) settle(ctx context.Context, runErr error) error {
	s := t.claim.session
	if t.lostConnection { // the server may not know, and keep the transaction's locks
		err := s.persist(ctx, func(ctx context.Context) error {
			_, err := s.chores.Exec(ctx, sql("end_connections"), t.tag)
			return err
		})
		if err != nil {
			return err
		}
	}
	fenceRefused := runErr == nil
	if t.op == nil || !fenceRefused && !t.lostConnection {
		return nil
	}
	err := t.claim.readBack(ctx, t.op)
	t.committed = err == nil
	if err == nil || errors.Is(err, ErrRerun) {
		return nil
	}
	t.claim.interrupt(err)
	return err
}

// costsNothing reports whether a try that did not commit failed through no fault of the stage's.
func (t *txTry) costsNothing(ctx context.Context, err error) bool {
	c := t.claim
	if !t.started || err == nil || errors.Is(err, ErrRerun) {
		return true
	}
	if !t.lostConnection && !unavailable(err) {
		return false
	}
	if c.session.health.troubledSince(ctx, t.began) {
		return true
	}
	// The heartbeat saw no outage. pgx closes the connection of a query whose context
	// ends, which in a stage is its own doing. So is any other loss, if it keeps happening.
	contextEnded := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
	if t.op == nil && contextEnded || c.lostConnections >= maxLostConnections {
		return false
	}
	c.lostConnections++
	return true
}

// rerun backs off after an interrupted transaction.
func (c *Claim) rerun(ctx context.Context, err error) error {
	if err != nil && !errors.Is(err, ErrRerun) && c.Interrupted() == nil {
		c.session.away.Wait(ctx, err)
	}
	return ErrRerun
}

// A lentTx is a transaction that its borrower cannot end. Savepoints work.
type lentTx struct{ pgx.Tx }

var errLent = errors.New("lateack ends a stage's transaction: return nil to commit, or an error to roll back")

func (lentTx) Commit(context.Context) error   { return errLent }
func (lentTx) Rollback(context.Context) error { return errLent }
