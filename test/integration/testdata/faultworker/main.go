// Faultworker is a consumer for tests to kill, freeze and cut off. It prints each
// start of a stage, and any attempt that it spends makes a dead letter.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/lateack/lateack"
)

var (
	name  = flag.String("name", "", "what to write beside each effect")
	queue = flag.String("queue", "", "the queue to consume")
	gates = flag.String("gates", "", "the folder in which a file of this worker's name lets its stages go on")
	lease = flag.Duration("lease", 0, "the lease")
)

// An order is a cast's data.
type order struct {
	Hold, Crash string // the stage that waits for the gate, and the one that kills the process
	Napped      bool
}

type cast = lateack.Cast[order]

func obey(ctx context.Context, c *cast) error {
	fmt.Println("start", c.ID, c.Stage)
	if c.Data.Crash == c.Stage {
		os.Exit(70)
	}
	for c.Data.Hold == c.Stage {
		if _, err := os.Stat(filepath.Join(*gates, *name)); err == nil {
			break
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

// record keeps its row of the table effects locked while it waits.
func record(ctx context.Context, tx pgx.Tx, c *cast) error {
	if _, err := tx.Exec(ctx, `insert into effects as e values ($1, $2, $3, 1)
		on conflict (id, stage) do update set times = e.times + 1`, c.ID, c.Stage, *name); err != nil {
		return err
	}
	return obey(ctx, c)
}

// nap sends the cast through a delay queue once.
func nap(_ context.Context, c *cast) error {
	if c.Data.Napped {
		return nil
	}
	c.Data.Napped = true
	return lateack.Snooze(time.Millisecond)
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	p := lateack.NewPipeline("m",
		lateack.Stage[order]{Name: "first", RunTx: record},
		lateack.Stage[order]{Name: "plain", Run: obey},
		lateack.Stage[order]{Name: "tx", RunTx: record},
		lateack.Stage[order]{Name: "nap", Run: nap})
	p.Retry.Attempts = 1
	outsideStages := func(c *cast) {
		if c.Data.Crash == "Key and OnDead" {
			os.Exit(70)
		}
	}
	p.Key = func(c *cast) (string, error) { outsideStages(c); return "", nil }
	p.OnDead = func(c *cast, _ error) error { outsideStages(c); return nil }
	consumer, err := lateack.NewConsumer(lateack.Config{
		BrokerURL: os.Getenv("AMQP_URL"), DatabaseURL: os.Getenv("DATABASE_URL"),
		Lease: *lease, DrainTimeout: time.Second, Logger: zap.Must(zap.NewDevelopment(zap.IncreaseLevel(zap.InfoLevel), zap.AddStacktrace(zap.FatalLevel))),
		Queues: []lateack.Queue{{Name: *queue, Slots: 4, Pipelines: []lateack.AnyPipeline{p}}},
		Trace:  lateack.Trace{Committed: func(e lateack.Event) { fmt.Println("committed", e.ID, e.Stage, e.State) }},
	})
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for consumer.Ready() != nil {
			time.Sleep(10 * time.Millisecond)
		}
		fmt.Println("ready")
	}()
	fmt.Println("running")
	if err := consumer.Run(ctx); err != nil {
		log.Fatal(err)
	}
}
