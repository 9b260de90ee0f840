package lateack

import (
	"cmp"
	"context"
	"time"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/ledger"
)

// relay publishes the outbox until ctx ends. Every consumer does.
func (c *Consumer) relay(ctx context.Context) {
	trouble, rowTrouble := outage.New(c.log, "relaying the outbox"), outage.New(c.log, "publishing from the outbox")
	publish := func(rows []ledger.Outgoing) []error {
		errs := c.publishOutgoing(ctx, rows)
		if err := cmp.Or(errs...); err != nil && ctx.Err() == nil {
			rowTrouble.Failed(err) // the ledger backs off row by row
		} else if len(rows) > 0 {
			rowTrouble.Over()
		}
		return errs
	}
	for ctx.Err() == nil {
		var next time.Duration
		err := c.broker.Connect(ctx) // or rows would back off for the broker's absence
		if err == nil {
			next, err = c.session.Relay(ctx, publish)
		}
		if err != nil {
			trouble.Wait(ctx, err)
			continue
		}
		trouble.Over()
		select {
		case <-c.session.OutboxReady():
		case <-time.After(next):
		case <-ctx.Done():
		}
	}
}

func (c *Consumer) publishOutgoing(ctx context.Context, rows []ledger.Outgoing) []error {
	messages := make([]broker.Message, len(rows))
	for i, row := range rows {
		if row.Reply != "" {
			messages[i] = c.queueNamed(row.Queue).reply(row.Reply, row.ID, row.State, row.Position, row.Body)
			continue
		}
		l, _ := letterFrom(row.Message) // if it is unreadable, the consumer that claims it says so
		if messages[i] = l.wire(row.Home); row.State != "" {
			setStageHeaders(messages[i].Headers, row.Position)
		}
	}
	if len(messages) == 0 {
		return nil
	}
	return c.broker.Publish(ctx, brokerPatience, messages...)
}
