package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http/httptest"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

var shop = Template{
	"network":  nil,
	"volume":   nil,
	"database": {"network", "volume"},
	"cache":    {"network"},
	"web-1":    {"database", "cache"},
	"web-2":    {"database", "cache"},
	"balancer": {"web-1", "web-2"},
}

func demo(ctx context.Context) error {
	sky := newStandIn(os.Stdout)
	server := httptest.NewServer(sky)
	defer server.Close()

	// A new queue, since an interrupted run leaves its casts on the broker.
	queue := cmp.Or(os.Getenv("QUEUE"), "resources-"+rand.Text()[:6])
	consumer, err := lateack.NewConsumer(lateack.Config{
		BrokerURL: os.Getenv("AMQP_URL"), DatabaseURL: os.Getenv("DATABASE_URL"),
		Queues: []lateack.Queue{resources(queue, cloud(server.URL))},
	})
	if err != nil {
		return err
	}
	publisher, err := lateack.NewPublisher(lateack.PublisherConfig{BrokerURL: os.Getenv("AMQP_URL"), Queue: queue})
	if err != nil {
		return err
	}
	defer publisher.Close()
	book, err := ledger.Open(os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer book.Close()
	if _, err := book.Migrate(ctx); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return consumer.Run(ctx) })
	group.Go(func() error {
		defer stop()
		fmt.Println("Building the stack prod, on a flaky stand-in for a cloud.")
		if err := launch(ctx, publisher, "prod", shop); err != nil {
			return err
		}
		if err := report(ctx, book, "prod"); err != nil {
			return err
		}

		fmt.Println("\nBuilding the stack trial, and cancelling it once its database has started.")
		if err := launch(ctx, publisher, "trial", shop); err != nil {
			return err
		}
		for ctx.Err() == nil && len(sky.named("trial/database")) == 0 {
			time.Sleep(20 * time.Millisecond)
		}
		if _, err := book.CancelGroup(ctx, "trial"); err != nil {
			return err
		}
		return report(ctx, book, "trial")
	})
	return group.Wait()
}

// report waits until every resource of a shop has ended, and prints how.
func report(ctx context.Context, book *ledger.Ledger, stack string) error {
	for ; ; time.Sleep(100 * time.Millisecond) {
		endings, ended := map[ledger.State][]string{}, 0
		for c, err := range book.List(ctx, ledger.Filter{Group: stack}) {
			if err != nil {
				return err
			}
			if c.State.Ended() {
				endings[c.State] = append(endings[c.State], c.ID)
				ended++
			}
		}
		if ended < len(shop) {
			continue
		}
		for _, state := range []ledger.State{ledger.Done, ledger.Failed, ledger.Cancelled} {
			if ids := endings[state]; ids != nil {
				slices.Sort(ids)
				fmt.Printf("%d %s: %v\n", len(ids), state, ids)
			}
		}
		return nil
	}
}
