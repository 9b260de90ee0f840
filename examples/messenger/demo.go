package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/servers"
	"github.com/lateack/lateack/ledger"
)

const castsPerHire = 9

// demo runs from the root of the repository, where ./dev starts it.
func demo(ctx context.Context) error {
	const hires = 10
	network := newStandIn()
	server := httptest.NewServer(network)
	defer server.Close()

	self, err := os.Executable()
	if err != nil {
		return err
	}
	node, err := servers.Find("node")
	if err != nil {
		return fmt.Errorf("the signer needs Node.js: %w", err)
	}
	book, err := ledger.Open(os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer book.Close()
	if _, err := book.Migrate(ctx); err != nil {
		return err
	}
	// A new queue, since an interrupted run leaves its casts on the broker.
	queue := cmp.Or(os.Getenv("QUEUE"), "messages-"+rand.Text()[:6])
	fmt.Printf("Sending %d messages to a flaky stand-in for the ao network.\n", hires)
	if err := send(ctx, os.Getenv("AMQP_URL"), queue, hires); err != nil {
		return err
	}

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	consumer := exec.CommandContext(ctx, self, "run", "--config", "examples/messenger/lateack.yaml", "--log-level", "error")
	consumer.Env = append(os.Environ(), "QUEUE="+queue, "AO_URL="+server.URL, "NODE="+node)
	consumer.Stderr = os.Stderr
	exited := make(chan struct{})
	go func() {
		stop(errors.Join(errors.New("the consumer has stopped"), consumer.Run()))
		close(exited)
	}()
	done := map[string]int{}
	for err == nil && done["message"]+done["spawn"]+done["assign"] < hires*castsPerHire {
		time.Sleep(100 * time.Millisecond)
		done, err = countDone(ctx, book, queue)
	}
	err = cmp.Or(context.Cause(ctx), err)
	stop(nil)
	<-exited
	if err != nil {
		return err
	}

	server.Close()
	fmt.Printf("They fanned out to %d messages, %d spawns and %d assignments.\n", done["message"], done["spawn"], done["assign"])
	fmt.Printf("%d writes were repeated after a lost answer, and counted as success.\n", network.repeats)
	transfers, err := network.audit()
	if err == nil {
		fmt.Printf("Each of %d transfers has one debit notice and one credit notice.\n", transfers)
	}
	return err
}

// send casts the same message n times. Equal casts are still n casts.
func send(ctx context.Context, brokerURL, queue string, n int) error {
	publisher, err := lateack.NewPublisher(lateack.PublisherConfig{BrokerURL: brokerURL, Queue: queue})
	if err != nil {
		return err
	}
	defer publisher.Close()
	return publisher.CastMany(ctx, slices.Repeat([]lateack.Message{{Method: "message", Data: hire}}, n))
}

// countDone counts the casts that are done by method. A dead letter is an error.
func countDone(ctx context.Context, book *ledger.Ledger, queue string) (map[string]int, error) {
	done := map[string]int{}
	for c, err := range book.List(ctx, ledger.Filter{Queue: queue}) {
		switch {
		case err != nil:
			return nil, err
		case c.State == ledger.Dead:
			return nil, fmt.Errorf("a cast died at %s: %s", c.Stage, c.Error)
		case c.State == ledger.Done:
			done[c.Method]++
		}
	}
	return done, nil
}
