package cli

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"slices"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/yaml/config"
	"github.com/lateack/lateack/ledger"
	"github.com/lateack/lateack/telemetry"
)

func runCommand(s servers) *cobra.Command {
	c := &cobra.Command{
		Use:   "run",
		Short: "Migrate the ledger, declare the queues and consume",
		Long: `Migrate the ledger, declare the queues and consume, waiting for a server that is away.

SIGTERM, SIGHUP or Ctrl-C stops intake, lets running stages commit, returns the rest to
the broker and exits 0. The drain timeout, or a second signal, cancels the stages
that are still running; another consumer resumes them.`,
		Example: "  consumer run --config lateack.yaml\n  consumer run --config lateack.yaml --listen 127.0.0.1:8080",
		Args:    noArgs,
	}
	load, level, w := configFlag(c, s.Config), "info", siteFlags(c, "")
	if s.Logger == nil {
		c.Flags().StringVar(&level, "log-level", level, "the least `level` to log: debug, info, warn or error")
		complete(c, "log-level", "debug", "info", "warn", "error")
	}
	c.RunE = func(*cobra.Command, []string) error {
		least, err := zapcore.ParseLevel(level)
		if err != nil || least > zapcore.ErrorLevel {
			return usagef("--log-level is %q; it must be debug, info, warn or error", level)
		}
		cfg, err := load()
		switch {
		case err != nil:
			return err
		case cfg.BrokerURL == "":
			return errNoBroker
		case cfg.DatabaseURL == "" && cfg.Pool == nil:
			return errNoDatabase
		}
		cfg.Logger = cmp.Or(cfg.Logger, newLogger(least))
		return s.run(c.Context(), cfg, w)
	}
	return c
}

func (s servers) run(ctx context.Context, cfg lateack.Config, w *site) error {
	flush, err := exportTraces(ctx, &cfg)
	if err != nil {
		return err
	}
	defer flush()
	if w.isWanted() {
		if err := telemetry.Metrics(&cfg.Trace, w.registry); err != nil {
			return err
		}
	}
	consumer, err := lateack.NewConsumer(cfg)
	if err != nil {
		return usageError{err}
	}
	if w.isWanted() {
		l, err := s.openLedger()
		if err != nil {
			return err
		}
		defer l.Close()
		address, stop, err := w.open(s, l, func(context.Context) error { return consumer.Ready() })
		if err != nil {
			return err
		}
		defer stop()
		cfg.Logger.Info("listening", zap.String("url", "http://"+address.String()+"/"))
	}
	return serve(ctx, consumer)
}

// serve drains at the first signal, which ends ctx, and aborts at the second. A
// third ends the process, for a handler that ignores its context.
func serve(ctx context.Context, consumer *lateack.Consumer) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, stopSignals...)
	defer signal.Stop(signals)
	done := make(chan error, 1)
	go func() { done <- consumer.Run(ctx) }()
	for range 2 {
		select {
		case err := <-done:
			return err
		case <-signals:
		}
	}
	signal.Stop(signals)
	consumer.Abort()
	return <-done
}

// configFlag gives the command --config, and returns what adds that file to own.
func configFlag(c *cobra.Command, own lateack.Config) func() (lateack.Config, error) {
	path := c.Flags().StringP("config", "c", "", "the YAML `file` of queues and pipelines (required)")
	_ = c.MarkFlagFilename("config", "yaml", "yml") // fails only for a flag that does not exist
	if len(own.Queues) == 0 {
		_ = c.MarkFlagRequired("config")
	} else {
		c.Flag("config").Usage = "a YAML `file` of further queues and pipelines"
		c.Example = "  consumer " + c.Name() + "\n" + c.Example
	}
	return func() (lateack.Config, error) {
		if *path == "" {
			return own, nil
		}
		file, err := config.Load(*path)
		if err != nil {
			return own, usageError{err}
		}
		own.Queues = slices.Concat(own.Queues, file.Queues)
		own.Schedules = slices.Concat(own.Schedules, file.Schedules)
		own.DrainTimeout = cmp.Or(file.DrainTimeout, own.DrainTimeout)
		own.Lease = cmp.Or(file.Lease, own.Lease)
		own.Retention = cmp.Or(file.Retention, own.Retention)
		own.BodyBudget = cmp.Or(file.BodyBudget, own.BodyBudget)
		return own, nil
	}
}

func migrateCommand(s servers) *cobra.Command {
	c := &cobra.Command{
		Use:   "migrate",
		Short: "Create or upgrade the ledger's tables",
		Long: `Create or upgrade the ledger's tables, in the schema lateack. It is safe to repeat,
and run does it too.`,
		Example: "  consumer migrate",
		Args:    noArgs,
	}
	p := newPrinter(c)
	c.RunE = s.withLedger(func(ctx context.Context, l *ledger.Ledger, _ []string) error {
		n, err := l.Migrate(ctx)
		return p.report("applied", n, "migration", err)
	})
	return c
}
