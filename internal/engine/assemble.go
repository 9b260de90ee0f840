package engine

import (
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lateack/lateack/internal/admission"
	"github.com/lateack/lateack/internal/delivery"
	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/intake"
	"github.com/lateack/lateack/internal/maintenance"
	"github.com/lateack/lateack/internal/runner"
)

// assemble makes the intake, the handlers and the background work for the queues.
func (e *Engine) assemble(queues []*ledgerQueue) {
	gate := admission.NewGate()
	relay := &maintenance.Relay{Session: e.session, Broker: e.broker, Dialects: map[string]dialect.Server{}, Log: e.cfg.Log}
	sweeper := &maintenance.Sweeper{Session: e.session, Broker: e.broker, Lease: e.cfg.Lease, Retention: e.cfg.Retention, Log: e.cfg.Log}
	e.relays = append(e.relays, relay.Run)
	e.sweep = sweeper.Run

	for _, q := range queues {
		log := e.cfg.Log.With(zap.String("queue", q.name))
		handler := e.newHandler(q, gate, log)
		source := &intake.Queue{
			Name:      q.name,
			Home:      q.home,
			Sources:   q.sources,
			Handle:    handler.Handle,
			Resume:    handler.Resume,
			Resumable: e.session.Resumable(q.name),
			Broker:    e.broker,
			Log:       log,
		}
		if q.name == q.configured.Name {
			source.Bindings = q.configured.Bindings
		}
		pool := e.poolFor(q.configured)
		pool.Queues = append(pool.Queues, source)

		sweeper.Queues = append(sweeper.Queues, maintenance.SweptQueue{Name: q.name, Home: q.home, Consuming: source.Consuming})
		if server := q.configured.Dialect; server != nil {
			relay.Dialects[q.name] = server
			heartbeats := &maintenance.CallHeartbeats{Queue: q.name, Dialect: server, Session: e.session, Broker: e.broker}
			e.relays = append(e.relays, heartbeats.Run)
		}
	}
}

// poolFor returns the slots of a configured queue, making them the first time.
func (e *Engine) poolFor(q *Queue) *intake.Pool {
	for _, pool := range e.pools {
		if pool.Name == q.Name {
			return pool
		}
	}
	pool := &intake.Pool{Name: q.Name, Slots: q.Slots}
	e.pools = append(e.pools, pool)
	return pool
}

func (e *Engine) newHandler(q *ledgerQueue, gate *admission.Gate, log *zap.Logger) *delivery.Handler {
	settings := q.configured
	return &delivery.Handler{
		Queue:     &runner.Queue{Name: q.name, DeadLetterExchange: settings.DeadLetterExchange, Trace: e.cfg.Trace, Log: sampled(log)},
		Home:      q.home,
		Router:    delivery.NewRouter(settings.Pipelines, settings.Dialect),
		Dialect:   settings.Dialect,
		RequireID: settings.RequireID,
		Admission: admission.Policy{
			JoinWait:         settings.JoinWait,
			UnknownWait:      settings.UnknownWait,
			FailUnknownCalls: settings.Dialect != nil && settings.Dialect.Policy().FailUnknownCalls,
		},
		Gate:     gate,
		Broker:   e.broker,
		Session:  e.session,
		Shutdown: &e.shutdown,
	}
}

// sampled keeps a failing dependency from flooding the log: past 100 lines of one
// kind in 10 seconds, one in 1,000 is written. The ledger has them all.
func sampled(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, 10*time.Second, 100, 1000)
	}))
}
