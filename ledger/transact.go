package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// maxBreaks is how many connections a stage may lose at no cost while Postgres is otherwise well.
const maxBreaks = 5

// Transact lends a transaction to stage, and commits the transition that it
// returns in that same transaction. The stage's context is stageCtx as Watch
// returns it; ctx bounds the commit, which should outlive it.
//
// If the stage returns an error, or Postgres refuses the commit, nothing is
// written and that error is returned; but ErrRerun if an outage was the cause.
// After any error, Interrupted says whether the claim is still good.
func (c *Claim) Transact(stageCtx, ctx context.Context, stage func(context.Context, pgx.Tx) (Transition, error)) error {
	s, began := c.s, time.Now()
	watched, stop := c.watch(stageCtx, true)
	defer stop(nil)
	tag := fmt.Sprint(s.tag(), " ", c.token)

	conn, err := s.stages.Acquire(watched)
	if err != nil {
		return c.rerun(stageCtx, err)
	}
	defer conn.Release() // drops a connection that is still in a transaction
	tx, err := conn.BeginTx(watched, pgx.TxOptions{BeginQuery: beginSQL + `; set local application_name = '` + tag + `'`})
	if err != nil {
		return c.rerun(stageCtx, err)
	}

	t, err := stage(watched, lentTx{tx})
	final, cancel := context.WithTimeout(ctx, s.timeout())
	defer cancel()
	var o *op
	if err == nil {
		o = c.moveOp(&t)
		b := &pgx.Batch{}
		b.Queue(`select ` + planSettings)
		s.queueOps(b, []*op{o})
		if err = tx.SendBatch(final, b).Close(); err == nil && o.applied {
			if err = tx.Commit(final); err == nil {
				s.away.Over()
				c.breaks = 0
				c.moved(o)
				return nil
			}
		} else if contended(err) {
			err = ErrRerun
		}
	}
	_ = tx.Rollback(final) // a failure closes the connection
	broken := conn.Conn().IsClosed()
	if unavailable(err) {
		s.stages.Reset() // the others may be a demoted primary's too
	}
	conn.Release()

	if broken { // the server may not know, and keep the transaction's locks
		if err := s.persist(ctx, func(ctx context.Context) error {
			_, err := s.chores.Exec(ctx, `select pg_terminate_backend(pid) from pg_stat_activity
				where application_name = $1 and usename = current_user`, tag)
			return err
		}); err != nil {
			return err
		}
	}
	if o != nil && (err == nil || broken) {
		if verdict := c.readBack(ctx, o); verdict == nil {
			c.moved(o)
			return nil
		} else if !errors.Is(verdict, ErrRerun) {
			c.interrupt(verdict)
			return verdict
		}
	}
	suspect := broken || unavailable(err)
	if err == nil || errors.Is(err, ErrRerun) || suspect && s.health.troubledSince(watched, began) {
		return c.rerun(stageCtx, err)
	}
	// The heartbeat saw no outage. pgx closes the connection of a query whose context ends, which
	// in a stage is its own doing. So is any other loss, if it keeps happening.
	ownDoing := o == nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled))
	if suspect && !ownDoing && c.breaks < maxBreaks {
		c.breaks++
		return c.rerun(stageCtx, err)
	}
	return err
}

// rerun backs off after an interrupted transaction.
func (c *Claim) rerun(ctx context.Context, err error) error {
	if err != nil && !errors.Is(err, ErrRerun) && c.Interrupted() == nil {
		c.s.away.Wait(ctx, err)
	}
	return ErrRerun
}

// A lentTx is a transaction that its borrower cannot end. Savepoints work.
type lentTx struct{ pgx.Tx }

var errLent = errors.New("lateack ends a stage's transaction: return nil to commit, or an error to roll back")

func (lentTx) Commit(context.Context) error   { return errLent }
func (lentTx) Rollback(context.Context) error { return errLent }
