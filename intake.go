package lateack

import (
	"cmp"
	"context"
	"sync"

	"go.uber.org/zap"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/executor"
	"github.com/lateack/lateack/internal/outage"
)

// serve keeps a configured queue's slots supplied until ctx ends, and then waits for them.
func (c *Consumer) serve(ctx context.Context, settings Queue) {
	slots := executor.New(settings.Slots)
	defer slots.Drain()
	var feeds sync.WaitGroup
	defer feeds.Wait()

	for _, q := range c.queues {
		if q.configured != settings.Name {
			continue
		}
		feeds.Go(func() {
			q.consume(ctx, slots, q.home, homeQueue, q.declare, func() { feeds.Go(func() { q.collect(ctx) }) })
		})
		for _, s := range q.sources {
			declare := func(ctx context.Context) error {
				if err := q.broker.DeclareAs(ctx, s.Name, s.Durable, s.Args); err != nil {
					return err
				}
				return q.broker.Bind(ctx, s.Name, s.Exchange, s.RoutingKey)
			}
			feeds.Go(func() { q.consume(ctx, slots, s.Name, dialectQueue, declare, func() {}) })
		}
	}
}

// consume passes one broker queue's deliveries to the slots, subscribing again
// after every loss. It calls ifOurs once if the queue is as we declare it.
func (q *queue) consume(ctx context.Context, slots *executor.Executor, name string, source origin, declare func(context.Context) error, ifOurs func()) {
	log := q.log
	if name != q.Name {
		log = log.With(zap.String("from", name))
	}
	feed, trouble := q.broker.Feed(name, q.Slots), outage.New(log, "consuming")
	inspected, warned := source == dialectQueue && name != q.configured, false // one warning is enough
	q.valve.whileOpen(ctx, func(open context.Context) {
		err := declare(open)
		if err == nil && !inspected {
			var ours bool
			var risks []string
			if ours, risks, err = q.broker.Inspect(open, name); len(risks) > 0 && !warned {
				warned = true
				log.Warn("this queue's settings can drop casts that no consumer has claimed yet", zap.Strings("because", risks))
			}
			// Another's home queue may be deleted, and then we declare our own.
			if inspected = err == nil && (ours || source == dialectQueue); inspected && ours {
				ifOurs()
			}
		}
		if err == nil {
			subscribed := int32(0)
			err = feed.Run(open, func() {
				trouble.Over()
				subscribed = 1
				q.subscriptions.Add(1)
				log.Info("consuming", zap.Int("slots", q.Slots))
			}, func(live context.Context, d *broker.Delivery) {
				if slots.Go(live, func() { q.handle(d, source) }) != nil {
					d.Requeue()
				}
			})
			q.subscriptions.Add(-subscribed)
		}
		if err != nil {
			trouble.Wait(open, err)
		}
	})
}

func (q *queue) declare(ctx context.Context) error {
	err := q.broker.Declare(ctx, q.home)
	for _, b := range q.Bindings {
		if err == nil {
			err = q.broker.Bind(ctx, q.home, broker.Exchange{Name: b.Exchange, Kind: cmp.Or(b.Kind, "topic")}, b.RoutingKey)
		}
	}
	return err
}

// collect turns what the broker itself dead-letters into dead letters of the ledger.
func (q *queue) collect(ctx context.Context) {
	feed, trouble := q.broker.Feed(broker.DeadQueue(q.home), 16), outage.New(q.log, "collecting the broker's dead letters")
	for ctx.Err() == nil {
		err := feed.Run(ctx, trouble.Over, func(live context.Context, d *broker.Delivery) {
			if live.Err() != nil {
				d.Requeue()
				return
			}
			q.handle(d, deadQueue)
		})
		if err != nil && trouble.Wait(ctx, err) && q.consuming() {
			_, _, _ = q.broker.Inspect(ctx, q.home) // declares the dead queue again; the next Run tells if that failed
		}
	}
}
