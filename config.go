package lateack

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"
)

// Config configures a [Consumer]. BrokerURL, a database and one queue are required.
type Config struct {
	// BrokerURL is an amqp:// or amqps:// URL. Its query may set heartbeat (in
	// seconds), cacertfile, certfile, keyfile, server_name_indication and
	// auth_mechanism=external.
	BrokerURL string
	// BrokerTLS replaces the TLS settings in an amqps:// URL.
	BrokerTLS *tls.Config

	// DatabaseURL is the Postgres database that holds the ledger.
	DatabaseURL string
	// Pool lends its connections to transactional stages, and must reach the same
	// database. With no DatabaseURL its settings are used for the ledger too. By
	// default the consumer keeps a pool of its own, of at most 16 connections.
	Pool *pgxpool.Pool

	// Dial opens the TCP connections to both servers, other than those of Pool.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	Queues []Queue

	// DrainTimeout is how long running stages get to finish at shutdown before
	// their contexts end. The default is 25 seconds.
	DrainTimeout time.Duration
	// Lease is how long a silent consumer keeps its claims. The default is 10
	// seconds, the least 1 second.
	Lease time.Duration
	// Retention is how long ended casts are kept, and so how long a duplicate is
	// recognised. The default is 7 days. Dead letters stay until someone acts.
	Retention time.Duration

	// Logger defaults to zap's global logger.
	Logger *zap.Logger
	Trace  Trace
}

// Queue is one RabbitMQ queue and the pipelines that serve it. A missing queue
// is declared as a quorum queue; an existing one is used as it is.
type Queue struct {
	Name string
	// Slots is how many casts of this queue the process runs at once, and so the
	// prefetch. The default is 16, the most 2,000.
	Slots     int
	Pipelines []AnyPipeline
	Bindings  []Binding
	// Dialect makes the queue serve the callers of another RPC library.
	Dialect Dialect

	// RequireID makes a dead letter of a message with no id, which would
	// otherwise be given one.
	RequireID bool
	// DeadLetterExchange is an existing exchange that gets a copy of each dead
	// letter, with stage headers and the queue's name as routing key.
	DeadLetterExchange string

	// UnknownWait is how long a cast with an unknown method or stage waits for a
	// deploy that knows it, before it is a dead letter. The default is 15 minutes.
	UnknownWait time.Duration
	// JoinWait is how long a cast waits for a predecessor that the ledger has
	// never seen, before it is a dead letter. The default is 24 hours.
	JoinWait time.Duration
}

// Binding routes an exchange's messages to a queue.
type Binding struct {
	Exchange string
	// Kind is the type that a missing exchange is declared with, as durable:
	// topic (the default), direct or fanout.
	Kind       string
	RoutingKey string
}

const maxSlots = 2000 // a quorum queue grants no larger prefetch

func (c Config) withDefaults() Config {
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 25*time.Second)
	c.Lease = cmp.Or(c.Lease, 10*time.Second)
	c.Retention = cmp.Or(c.Retention, 7*24*time.Hour)
	c.Logger = cmp.Or(c.Logger, zap.L())
	return c
}

func (c Config) check() error {
	switch {
	case c.BrokerURL == "":
		return errors.New("Config.BrokerURL is empty")
	case c.DatabaseURL == "" && c.Pool == nil:
		return errors.New("Config needs a DatabaseURL or a Pool")
	case len(c.Queues) == 0:
		return errors.New("Config.Queues is empty")
	case c.DrainTimeout < 0 || c.Retention < 0:
		return errors.New("Config.DrainTimeout and Config.Retention cannot be negative")
	case c.Lease < time.Second:
		return errors.New("Config.Lease must be at least 1s")
	}
	return nil
}

func (q Queue) withDefaults() Queue {
	q.Slots = cmp.Or(q.Slots, 16)
	q.UnknownWait = cmp.Or(q.UnknownWait, 15*time.Minute)
	q.JoinWait = cmp.Or(q.JoinWait, 24*time.Hour)
	return q
}

func (q Queue) check() error {
	switch {
	case q.Slots < 1 || q.Slots > maxSlots:
		return fmt.Errorf("its Slots is %d; it must be from 1 to %d", q.Slots, maxSlots)
	case len(q.Pipelines) == 0:
		return errors.New("it has no pipelines")
	case q.UnknownWait < 0 || q.JoinWait < 0:
		return errors.New("its UnknownWait and JoinWait cannot be negative")
	}
	errs := []error{
		checkQueueName(q.Name),
		checkName("its DeadLetterExchange", q.DeadLetterExchange, MaxNameSize),
	}
	for _, b := range q.Bindings {
		errs = append(errs,
			requireName("a binding's Exchange", b.Exchange, MaxNameSize),
			checkName("a binding's RoutingKey", b.RoutingKey, MaxNameSize))
		switch b.Kind {
		case "", "topic", "direct", "fanout":
		default:
			errs = append(errs, fmt.Errorf("a binding's Kind is %q; it must be topic, direct or fanout", b.Kind))
		}
	}
	return errors.Join(errs...)
}
