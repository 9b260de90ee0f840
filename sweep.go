package lateack

import (
	"context"
	"errors"
	"time"

	"github.com/lateack/lateack/internal/outage"
)

// sweep does the ledger's upkeep until ctx ends.
func (c *Consumer) sweep(ctx context.Context) {
	trouble := outage.New(c.log, "sweeping the ledger")
	for outage.Sleep(ctx, min(c.cfg.Lease/4, 5*time.Second)) {
		if !c.session.Healthy() {
			continue
		}
		if err := c.sweepOnce(ctx); err == nil {
			trouble.Over()
		} else if ctx.Err() == nil {
			trouble.Failed(err)
		}
	}
}

func (c *Consumer) sweepOnce(ctx context.Context) error {
	errs := []error{c.session.Reconcile(ctx)}
	for _, q := range c.queues {
		errs = append(errs, q.resendLost(ctx), q.prune(ctx))
	}
	return errors.Join(errs...)
}

// resendLost covers for a broker that dropped its copy of a cast that the ledger
// has. Behind a backlog an overdue cast is most likely just waiting its turn.
func (q *queue) resendLost(ctx context.Context) error {
	if !q.consuming() {
		return nil
	}
	ready, err := q.broker.Backlog(ctx, q.home)
	if err != nil {
		return err
	}
	overdue, limit := q.cfg.Lease, 1000
	if ready > 0 {
		overdue, limit = time.Hour, 100
	}
	_, err = q.session.ResendOverdue(ctx, q.Name, overdue, limit)
	return err
}

// prune works for a second at most, so that the other chores get their turn.
func (q *queue) prune(ctx context.Context) error {
	for began := time.Now(); time.Since(began) < time.Second; {
		if more, err := q.session.Prune(ctx, q.Name, q.cfg.Retention); err != nil || !more {
			return err
		}
	}
	return nil
}
