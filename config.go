package lateack

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"
)

// Config configures a [Consumer]. BrokerURL, a database and one queue are required.
type Config struct {
	// BrokerURL is an amqp:// or amqps:// URL. Its query may set heartbeat (in
	// seconds), cacertfile, certfile, keyfile, server_name_indication and
	// auth_mechanism=external. It may name several nodes, with commas between the hosts.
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

	Queues    []Queue
	Schedules []Schedule

	// DrainTimeout is how long running stages get to finish at shutdown before
	// their contexts end. The default is 25 seconds.
	DrainTimeout time.Duration
	// Lease is how long a silent consumer keeps its claims. The default is 10
	// seconds, the least 1 second.
	Lease time.Duration
	// Retention is how long ended casts are kept, and so how long a duplicate is
	// recognised. The default is 7 days. Dead letters stay until someone acts.
	Retention time.Duration
	// BodyBudget, if positive, bounds the bytes of message bodies that the process
	// works on at once, over all its queues. A delivery beyond it waits in a
	// temporary file. The default is no bound but the slots.
	BodyBudget int64

	// Logger defaults to zap's global logger.
	Logger *zap.Logger
	Trace  Trace
}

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
	case c.BodyBudget < 0:
		return errors.New("Config.BodyBudget cannot be negative")
	case c.Lease < time.Second:
		return errors.New("Config.Lease must be at least 1s")
	}
	return nil
}
