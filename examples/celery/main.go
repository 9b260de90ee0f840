// Command celery serves lateack.yaml, as the consumer command would, while a real
// Celery caller sends tasks. Run it from the repository's root.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/servers"
	"github.com/lateack/lateack/internal/yaml/config"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "celery:", err)
		os.Exit(1)
	}
}

func run() error {
	python, err := servers.Python("celery.exceptions")
	if err != nil {
		return fmt.Errorf("%w; install python3-celery", err)
	}
	queue := "shop-" + strings.ToLower(rand.Text()[:6])
	if err := errors.Join(os.Setenv("PYTHON", python), os.Setenv("QUEUE", queue)); err != nil {
		return err
	}
	cfg, err := config.Load("examples/celery/lateack.yaml")
	if err != nil {
		return err
	}
	cfg.BrokerURL = os.Getenv("AMQP_URL")
	cfg.DatabaseURL = os.Getenv("DATABASE_URL")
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
	client := exec.CommandContext(ctx, python, "-B", "-u", "examples/celery/client.py")
	client.Stdout = os.Stdout
	client.Stderr = os.Stderr
	err = client.Run()
	stop()
	return errors.Join(err, <-consumerEnded, deleteQueues(cfg.BrokerURL, queue))
}

func deleteQueues(url, queue string) error {
	conn, err := servers.DialAMQP(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if err := servers.DeleteQueuesOn(ch, queue, "lateack."+queue); err != nil {
		return err
	}
	return ch.ExchangeDelete(queue, false, false)
}
