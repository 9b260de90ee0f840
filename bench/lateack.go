package main

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
)

func drainLateack(ctx context.Context, t *turn) error {
	return t.drainPipeline(ctx, t.pipeline(t.jobs), 0)
}

// drainPipeline drains a backlog into a ledger that has some done casts already.
func (t *turn) drainPipeline(ctx context.Context, p lateack.AnyPipeline, before int) error {
	if err := t.preload(ctx); err != nil {
		return err
	}
	return t.drainAndRecord(ctx, t.consumer().serving(p, &t.tally), before)
}

// drainAndRecord times a consumer on a backlog that has been loaded, and checks the ledger.
func (t *turn) drainAndRecord(ctx context.Context, serve func(context.Context) error, before int) error {
	if err := t.drain(ctx, serve); err != nil {
		return err
	}
	if err := t.expectDone(ctx, before+t.jobs); err != nil {
		return err
	}
	t.recordRate(t.tally.read())
	return nil
}

func (t *turn) expectDone(ctx context.Context, casts int) error {
	return cmp.Or(t.expect(ctx, casts, "lateack.ended where state = 'done'"), t.expectPayments(ctx), t.expectQueue(ctx, 0))
}

// A consumer is all that a process needs to know to serve a turn's queue.
type consumer struct {
	AMQPURL, DatabaseURL, Queue string
	Load                        load
}

func (t *turn) consumer() consumer { return consumer{t.amqpURL, t.databaseURL, t.queue, t.load} }

// serving runs lateack with its default settings, but for the slots and the soak's retention.
func (c consumer) serving(p lateack.AnyPipeline, count *tally) func(context.Context) error {
	return c.servingQueue(lateack.Queue{Name: c.Queue, Slots: c.Load.Slots, Pipelines: []lateack.AnyPipeline{p}}, count)
}

func (c consumer) servingQueue(q lateack.Queue, count *tally) func(context.Context) error {
	return func(ctx context.Context) error {
		running, err := lateack.NewConsumer(lateack.Config{
			BrokerURL: c.AMQPURL, DatabaseURL: c.DatabaseURL, Retention: c.Load.Retention,
			Queues: []lateack.Queue{q},
			Trace: lateack.Trace{Committed: func(e lateack.Event) {
				if count.begin(); e.State == "done" {
					count.finish(e.ID)
				}
			}},
		})
		if err != nil {
			return err
		}
		return running.Run(ctx)
	}
}

var errFlaky = errors.New("a failure that the benchmark asked for")

// pipeline returns the load's stages. Chains stop short of the number jobs.
func (l load) pipeline(jobs int) lateack.AnyPipeline {
	p := lateack.NewPipeline[order](method)
	for _, name := range l.stageNames() {
		p.Stages = append(p.Stages, lateack.Stage[order]{Name: name, Run: func(_ context.Context, c *lateack.Cast[order]) error {
			time.Sleep(l.Sleep)
			if l.Change {
				c.Data.Amount++
			}
			if l.FailOneIn > 0 && rand.N(l.FailOneIn) == 0 {
				return errFlaky
			}
			if next := c.Data.N + 1; l.Chain > 0 && next%l.Chain != 0 && next < jobs {
				c.Emit(lateack.Message{Method: method, Data: l.order(next)})
			}
			return nil
		}})
	}
	if l.Insert {
		last := &p.Stages[l.Stages-1]
		last.Run, last.RunTx = nil, func(ctx context.Context, tx pgx.Tx, c *lateack.Cast[order]) error {
			return c.Data.insert(ctx, tx)
		}
	}
	if l.FailOneIn > 0 { // with the default backoff the clock would measure the unluckiest cast's wait
		p.Retry = lateack.Retry{Initial: 10 * time.Millisecond, Max: 10 * time.Millisecond}
	}
	return p
}
