package lateack

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/ledger"
)

// Consumer runs pipelines on queues. Any number of consumers, in any number of
// processes, may serve a queue: they coordinate through the broker and the ledger.
type Consumer struct {
	cfg     Config
	log     *zap.Logger
	queues  []*queue
	broker  *broker.Client
	session *ledger.Session
	gate    gate

	started atomic.Bool
	aborted chan struct{}
	abort   func()
	// Shutdown ends these in order: intake, then the stages' contexts, then the
	// writes that record how they ended.
	intake, stages, writes             context.Context
	stopIntake, stopStages, stopWrites context.CancelCauseFunc
}

// abortGrace is how long cancelled stages get to return and release their claims.
const abortGrace = 2 * time.Second

var errShutdown = errors.New("the consumer is shutting down")

// NewConsumer checks the configuration and the pipelines. It does not connect.
func NewConsumer(cfg Config) (*Consumer, error) {
	cfg = cfg.withDefaults()
	if err := cfg.check(); err != nil {
		return nil, err
	}
	c := &Consumer{cfg: cfg, log: cfg.Logger, gate: newGate(), aborted: make(chan struct{})}
	c.abort = sync.OnceFunc(func() { close(c.aborted) })
	c.intake, c.stopIntake = context.WithCancelCause(context.Background())
	c.writes, c.stopWrites = context.WithCancelCause(context.Background())

	var err error
	if c.broker, err = broker.New(broker.Config{URL: cfg.BrokerURL, TLS: cfg.BrokerTLS, Dial: cfg.Dial}); err != nil {
		return nil, err
	}
	served := map[string]ledger.Served{}
	for _, settings := range cfg.Queues {
		queues, err := newQueues(c, settings.withDefaults())
		for _, q := range queues {
			if _, twice := served[q.Name]; twice {
				err = fmt.Errorf("%s is listed twice", q.Name)
			}
			c.queues, served[q.Name] = append(c.queues, q), q.served()
		}
		if err != nil {
			return nil, fmt.Errorf("queue %q: %w", settings.Name, err)
		}
	}
	c.session, err = ledger.NewSession(ledger.SessionConfig{
		URL: cfg.DatabaseURL, Pool: cfg.Pool, Dial: cfg.Dial, Lease: cfg.Lease, Queues: served, Logger: c.log,
		OnNewerSchema: c.stopIntake,
		OnPause: func(paused []string) {
			for _, q := range c.queues {
				if shut := slices.Contains(paused, q.Name) || slices.Contains(paused, q.configured); q.valve.set(shut) && shut {
					q.log.Info("paused")
				}
			}
		},
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Run migrates the ledger, declares the queues and consumes until ctx ends. It
// waits out the absence of either server, at the start or later. Call it once.
//
// When ctx ends it stops taking deliveries, lets running stages commit, gives the
// rest back to the broker, and returns nil. After Config.DrainTimeout it goes on
// as [Consumer.Abort] says. Stages' contexts carry the values of ctx.
//
// If a later release migrates the ledger past this one, Run stops in the same way
// and returns [ledger.ErrNewerSchema].
func (c *Consumer) Run(ctx context.Context) error {
	if c.started.Swap(true) {
		return errors.New("a consumer can run only once")
	}
	defer context.AfterFunc(ctx, func() { c.stopIntake(errShutdown) })()
	c.stages, c.stopStages = context.WithCancelCause(context.WithoutCancel(ctx))
	defer c.stopStages(errShutdown)
	defer c.broker.Close()
	defer c.session.Close()

	if err := c.session.Start(c.intake); c.intake.Err() != nil {
		return c.outdated()
	} else if err != nil {
		return err
	}
	var serving, chores sync.WaitGroup
	for _, settings := range c.cfg.Queues {
		serving.Go(func() { c.serve(c.intake, settings.withDefaults()) })
	}
	for _, q := range c.queues {
		if q.Dialect != nil {
			chores.Go(func() { q.reassure(c.writes) })
		}
	}
	chores.Go(func() { c.relay(c.writes) })
	chores.Go(func() { c.sweep(c.intake) })

	<-c.intake.Done()
	c.drain(&serving)
	c.stopWrites(errShutdown)
	chores.Wait()
	return c.outdated()
}

// outdated returns why intake stopped, if that was a newer schema.
func (c *Consumer) outdated() error {
	if err := context.Cause(c.intake); errors.Is(err, ledger.ErrNewerSchema) {
		return err
	}
	return nil
}

func (c *Consumer) drain(serving *sync.WaitGroup) {
	c.log.Info("draining", zap.Duration("timeout", c.cfg.DrainTimeout))
	drained := make(chan struct{})
	go func() { serving.Wait(); close(drained) }()
	select {
	case <-drained:
		c.log.Info("drained")
		return
	case <-time.After(c.cfg.DrainTimeout):
	case <-c.aborted:
	}
	c.log.Warn("cancelling the running stages; their casts go back to the broker")
	c.stopStages(errShutdown)
	select {
	case <-drained:
	case <-time.After(abortGrace):
		c.log.Warn("not waiting for a stage that ignores its context, or for a server that is away")
	}
}

// Abort makes Run stop without waiting for running stages: their contexts end,
// and their casts are released at no cost in attempts. Run returns within a few
// seconds, even if a handler has not. Abort does not wait for it.
func (c *Consumer) Abort() {
	c.stopIntake(errShutdown)
	c.abort()
}

// Ready returns nil if the consumer is in touch with the ledger and subscribed to
// each of its queues that is not paused. Otherwise it says what is missing.
func (c *Consumer) Ready() error {
	if c.intake.Err() != nil {
		return errShutdown
	}
	if !c.session.Healthy() {
		return errors.New("not in touch with Postgres")
	}
	for _, q := range c.queues {
		if paused, _ := q.valve.state(); !paused && !q.consuming() {
			return fmt.Errorf("not subscribed to the queue %s", q.Name)
		}
	}
	return nil
}
