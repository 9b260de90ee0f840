package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/ledger"
)

// patience is how long an operator's command waits for a server's first answer.
const patience = 5 * time.Second

var (
	errNoBroker   = usagef("AMQP_URL is not set; it names the broker, as in amqp://USER:PASSWORD@HOST:5672/")
	errNoDatabase = usagef("DATABASE_URL is not set; it names the ledger's Postgres, as in postgres://USER:PASSWORD@HOST:5432/NAME")
)

// servers is the program's configuration, with the environment's URLs where it has none. The
// names with LATEACK_ win, since workers inherit the environment and may have a use for the plain ones.
type servers struct{ lateack.Config }

func serversOf(cfg lateack.Config) servers {
	cfg.BrokerURL = cmp.Or(cfg.BrokerURL, os.Getenv("LATEACK_AMQP_URL"), os.Getenv("AMQP_URL"))
	if cfg.Pool == nil {
		cfg.DatabaseURL = cmp.Or(cfg.DatabaseURL, os.Getenv("LATEACK_DATABASE_URL"), os.Getenv("DATABASE_URL"))
	}
	return servers{cfg}
}

func (s servers) openLedger() (*ledger.Ledger, error) {
	if s.DatabaseURL == "" && s.Pool == nil {
		return nil, errNoDatabase
	}
	l, err := ledger.OpenWith(ledger.Database{URL: s.DatabaseURL, Pool: s.Pool, Dial: s.Dial})
	if err != nil {
		return nil, usagef("DATABASE_URL: %w", err)
	}
	return l, nil
}

func (s servers) openBroker() (*broker.Client, error) {
	if s.BrokerURL == "" {
		return nil, errNoBroker
	}
	client, err := broker.New(broker.Config{URL: s.BrokerURL, TLS: s.BrokerTLS, Dial: s.Dial})
	if err != nil {
		return nil, usagef("AMQP_URL: %w", err)
	}
	return client, nil
}

// withLedger makes the body of a command that needs the ledger. Only the first
// answer has a time limit, since a long list or replay is no outage.
func (s servers) withLedger(run func(ctx context.Context, l *ledger.Ledger, args []string) error) func(*cobra.Command, []string) error {
	return func(c *cobra.Command, args []string) error {
		l, err := s.openLedger()
		if err != nil {
			return err
		}
		defer l.Close()
		ctx := c.Context()
		if err = reach(ctx, l); err == nil {
			err = run(ctx, l, args)
		}
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			return errInterrupted
		}
		return err
	}
}

// reach fails if Postgres is away. Any answer will do, even that there is no ledger yet.
func reach(ctx context.Context, l *ledger.Ledger) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := l.Get(ctx, "", "")
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer from Postgres within %v; check DATABASE_URL", patience)
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return fmt.Errorf("cannot connect to Postgres; check DATABASE_URL: %w", err)
	}
	return nil
}
