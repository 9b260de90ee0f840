package lateack

import (
	"context"
	"fmt"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/engine"
)

// Consumer runs pipelines on queues. Any number of consumers, in any number of
// processes, may serve a queue: they coordinate through the broker and the ledger.
type Consumer struct {
	engine *engine.Engine
}

// NewConsumer checks the configuration and the pipelines. It does not connect.
func NewConsumer(cfg Config) (*Consumer, error) {
	cfg = cfg.withDefaults()
	if err := cfg.check(); err != nil {
		return nil, err
	}
	settings := engine.Config{
		Broker:       broker.Config{URL: cfg.BrokerURL, TLS: cfg.BrokerTLS, Dial: cfg.Dial},
		DatabaseURL:  cfg.DatabaseURL,
		Pool:         cfg.Pool,
		DrainTimeout: cfg.DrainTimeout,
		Lease:        cfg.Lease,
		Retention:    cfg.Retention,
		BodyBudget:   cfg.BodyBudget,
		Log:          cfg.Logger,
		Trace:        cfg.Trace.forRunner(),
	}
	for _, q := range cfg.Queues {
		compiled, err := q.compile()
		if err != nil {
			return nil, fmt.Errorf("queue %q: %w", q.Name, err)
		}
		settings.Queues = append(settings.Queues, compiled)
	}
	var err error
	settings.Schedules, err = compileSchedules(cfg.Schedules, settings.Queues)
	if err != nil {
		return nil, err
	}
	e, err := engine.New(settings)
	if err != nil {
		return nil, err
	}
	return &Consumer{engine: e}, nil
}

// Run migrates the ledger, declares the queues and consumes until ctx ends. It
// waits out the absence of either server, at the start or later. But if a server
// refuses it from the start, as for a wrong password, a missing right or too old a
// version, it returns that error. Call it once.
//
// When ctx ends it stops taking deliveries, lets running stages commit, gives the
// rest back to the broker, and returns nil. After Config.DrainTimeout it goes on
// as [Consumer.Abort] says. Stages' contexts carry the values of ctx.
//
// If a later release migrates the ledger past this one, Run stops in the same way
// and returns [github.com/lateack/lateack/ledger.ErrNewerSchema].
func (c *Consumer) Run(ctx context.Context) error { return c.engine.Run(ctx) }

// Abort makes Run stop without waiting for running stages: their contexts end,
// and their casts are released at no cost in attempts. Run returns within a few
// seconds, even if a handler has not. Abort does not wait for it.
func (c *Consumer) Abort() { c.engine.Abort() }

// Ready returns nil if the consumer is in touch with the ledger, is subscribed to each
// of its queues that is not paused, and has no queue that something in Postgres has
// brought to a standstill. Otherwise it says what is wrong.
func (c *Consumer) Ready() error { return c.engine.Ready() }
