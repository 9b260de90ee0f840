// Command orders serves lateack.yaml, as the consumer command would, and takes five
// orders to five different endings. Run it from the repository's root.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/servers"
	"github.com/lateack/lateack/internal/yaml/config"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "orders:", err)
		os.Exit(1)
	}
}

func run() error {
	scratch, err := os.MkdirTemp("", "orders-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	queue := "orders-" + strings.ToLower(rand.Text()[:6])
	cfg, err := load(queue, scratch)
	if err != nil {
		return err
	}
	consumer, err := lateack.NewConsumer(cfg)
	if err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	consumerEnded := make(chan error, 1)
	go func() {
		consumerEnded <- consumer.Run(ctx)
		stop()
	}()
	err = tellStory(ctx, cfg, queue)
	stop()
	return errors.Join(err, <-consumerEnded, servers.DeleteQueues(cfg.BrokerURL, queue))
}

// load reads the file, for a queue of this run's own.
func load(queue, scratch string) (lateack.Config, error) {
	python, err := servers.Python("sqlite3")
	if err != nil {
		return lateack.Config{}, err
	}
	runtime, err := filepath.Abs("workers/python")
	err = errors.Join(err,
		os.Setenv("QUEUE", queue),
		os.Setenv("PYTHON", python),
		os.Setenv("PYTHONPATH", runtime),
		os.Setenv("PYTHONDONTWRITEBYTECODE", "1"),
		os.Setenv("SHOP_DB", filepath.Join(scratch, "shop.db")))
	if err != nil {
		return lateack.Config{}, err
	}
	cfg, err := config.Load("examples/orders/lateack.yaml")
	cfg.BrokerURL = os.Getenv("AMQP_URL")
	cfg.DatabaseURL = os.Getenv("DATABASE_URL")
	return cfg, err
}
