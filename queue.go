package lateack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/executor"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/ledger"
)

// A queue keeps one queue's slots supplied with deliveries.
type queue struct {
	Queue
	*Consumer
	log        *zap.Logger
	plans      map[string]*plan
	valve      valve
	subscribed atomic.Bool
}

func newQueue(c *Consumer, settings Queue) (*queue, error) {
	q := &queue{Queue: settings, Consumer: c, log: c.log.With(zap.String("queue", settings.Name)), plans: map[string]*plan{}}
	for _, pipeline := range settings.Pipelines {
		if pipeline == nil {
			return nil, errors.New("a pipeline is nil")
		}
		p, err := pipeline.plan()
		if err != nil {
			return nil, err
		}
		if q.plans[p.method] != nil {
			return nil, fmt.Errorf("two pipelines have the method %q", p.method)
		}
		q.plans[p.method] = p
	}
	return q, settings.check()
}

// planFor returns a method's pipeline, or nil.
func (q *queue) planFor(method string) *plan {
	if method == "" && len(q.plans) == 1 {
		for _, only := range q.plans {
			return only
		}
	}
	return q.plans[method]
}

func (q *queue) served() ledger.Served {
	s := ledger.Served{Slots: q.Slots, Pipelines: map[string][]string{}}
	for method, p := range q.plans {
		for _, step := range p.steps {
			s.Pipelines[method] = append(s.Pipelines[method], step.name())
		}
	}
	return s
}

// serve consumes until ctx ends, and then waits for the deliveries in its slots.
func (q *queue) serve(ctx context.Context) {
	slots := executor.New(q.Slots)
	defer slots.Drain()
	var collector sync.WaitGroup
	defer collector.Wait()

	feed, trouble := q.broker.Feed(q.Name, q.Slots), outage.New(q.log, "consuming")
	for inspected := false; ; {
		open, stop, err := q.valve.await(ctx, q.log)
		if err != nil {
			return
		}
		if err = q.declare(open); err == nil && !inspected {
			var ours bool
			if ours, err = q.inspect(open); ours && err == nil {
				collector.Go(func() { q.collect(ctx) })
			}
			inspected = err == nil
		}
		if err == nil {
			err = feed.Run(open, func() {
				trouble.Over()
				q.subscribed.Store(true)
				q.log.Info("consuming", zap.Int("slots", q.Slots))
			}, func(live context.Context, d *broker.Delivery) {
				if slots.Go(live, func() { q.handle(d, "") }) != nil {
					d.Requeue()
				}
			})
			q.subscribed.Store(false)
		}
		if err != nil {
			trouble.Wait(open, err)
		}
		stop()
	}
}

func (q *queue) declare(ctx context.Context) error {
	err := q.broker.Declare(ctx, q.Name)
	for _, b := range q.Bindings {
		if err == nil {
			err = q.broker.Bind(ctx, q.Name, broker.Exchange{Name: b.Exchange, Kind: cmp.Or(b.Kind, "topic")}, b.RoutingKey)
		}
	}
	return err
}

func (q *queue) inspect(ctx context.Context) (ours bool, err error) {
	ours, risks, err := q.broker.Inspect(ctx, q.Name)
	if len(risks) > 0 {
		q.log.Warn("someone else declared this queue, and it can drop casts that no consumer has claimed yet", zap.Strings("because", risks))
	}
	return ours, err
}

// collect turns what the broker itself dead-letters into dead letters of the ledger.
func (q *queue) collect(ctx context.Context) {
	feed, trouble := q.broker.Feed(broker.DeadQueue(q.Name), 16), outage.New(q.log, "collecting the broker's dead letters")
	for ctx.Err() == nil {
		err := feed.Run(ctx, trouble.Over, func(live context.Context, d *broker.Delivery) {
			if live.Err() != nil {
				d.Requeue()
				return
			}
			q.handle(d, fmt.Sprint("RabbitMQ dead-lettered the message; its reason: ", cmp.Or[any](d.Headers["x-first-death-reason"], "none given")))
		})
		if err != nil && trouble.Wait(ctx, err) && q.subscribed.Load() {
			_, _, _ = q.broker.Inspect(ctx, q.Name) // declares the dead queue again; the next Run tells if that failed
		}
	}
}

// A valve is closed while an operator has paused the queue.
type valve struct {
	mu     sync.Mutex
	opened chan struct{} // nil while open
	stop   context.CancelFunc
}

func (v *valve) set(closed bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if closed && v.opened == nil {
		if v.opened = make(chan struct{}); v.stop != nil {
			v.stop()
		}
	} else if !closed && v.opened != nil {
		close(v.opened)
		v.opened = nil
	}
}

func (v *valve) closed() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.opened != nil
}

// await waits until the valve is open, and returns a context that ends when it closes.
func (v *valve) await(ctx context.Context, log *zap.Logger) (context.Context, context.CancelFunc, error) {
	for ctx.Err() == nil {
		v.mu.Lock()
		opened := v.opened
		if opened == nil {
			defer v.mu.Unlock()
			ctx, v.stop = context.WithCancel(ctx)
			return ctx, v.stop, nil
		}
		v.mu.Unlock()
		log.Info("paused")
		select {
		case <-opened:
		case <-ctx.Done():
		}
	}
	return nil, nil, ctx.Err()
}
