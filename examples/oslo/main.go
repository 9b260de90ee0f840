// Command oslo serves lateack.yaml, as the consumer command would, with an oslo.messaging
// server as its worker, while a client casts and calls. Run it from the repository's root.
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
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/servers"
	"github.com/lateack/lateack/internal/yaml/config"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "oslo:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	python, err := servers.Python("oslo_messaging")
	if err != nil {
		return fmt.Errorf("%w; install python3-oslo.messaging", err)
	}
	stacks, err := os.MkdirTemp("", "stacks-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stacks)
	topic := "engine-" + strings.ToLower(rand.Text()[:6])
	transportURL := strings.Replace(os.Getenv("AMQP_URL"), "amqp", "lateack", 1)
	for name, value := range map[string]string{"STACKS": stacks, "TOPIC": topic, "PYTHON": python, "TRANSPORT_URL": transportURL} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	cfg, err := config.Load("examples/oslo/lateack.yaml")
	if err != nil {
		return err
	}
	cfg.BrokerURL, cfg.DatabaseURL = os.Getenv("AMQP_URL"), os.Getenv("DATABASE_URL")
	consumer, err := lateack.NewConsumer(cfg)
	if err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	ended := make(chan error, 1)
	go func() { ended <- consumer.Run(ctx); cancel() }()
	defer func() { cancel(); err = errors.Join(err, <-ended, deleteQueues(cfg.BrokerURL, topic)) }()
	for consumer.Ready() != nil {
		time.Sleep(50 * time.Millisecond)
		if ctx.Err() != nil {
			return consumer.Ready()
		}
	}
	client := exec.CommandContext(ctx, python, "-B", "examples/oslo/client.py")
	client.Stdout, client.Stderr = os.Stdout, os.Stderr
	return client.Run()
}

func deleteQueues(url, topic string) error {
	conn, err := servers.DialAMQP(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	for name := range strings.FieldsSeq("T T.engine-1 T_fanout_engine-1 lateack.T lateack.T.dead lateack.T.engine-1 lateack.T.engine-1.dead") {
		if err == nil {
			_, err = ch.QueueDelete(strings.Replace(name, "T", topic, 1), false, false, false)
		}
	}
	return err
}
