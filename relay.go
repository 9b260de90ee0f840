package lateack

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
		if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 && ctx.Err() == nil {
			rowTrouble.Failed(fmt.Errorf("%s of the queue %s: %w", rows[i].ID, rows[i].Queue, errs[i])) // the ledger backs off row by row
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
	var messages []broker.Message
	var of []int // each message's row
	for i, row := range rows {
		if row.Reply != "" {
			for _, to := range decodeCallers(row.Reply) {
				if !to.timesOut(row.State, row.Position) {
					messages, of = append(messages, c.queueNamed(row.Queue).reply(to, row.ID, row.State, row.Position, row.Body)), append(of, i)
				}
			}
			continue
		}
		l, _ := letterFrom(row.Message) // if it is unreadable, the consumer that claims it says so
		m := l.wire(row.Home)
		if row.State != "" {
			setStageHeaders(m.Headers, row.Position)
		}
		messages, of = append(messages, m), append(of, i)
	}
	errs := make([]error, len(rows))
	for n, err := range c.broker.Publish(ctx, brokerPatience, messages...) {
		errs[of[n]] = cmp.Or(errs[of[n]], err)
	}
	return errs
}
