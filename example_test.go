package lateack_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

type Order struct {
	Cents   int    `json:"cents"`
	Receipt string `json:"receipt,omitempty"`
}

type (
	orderStage = lateack.Stage[Order]
	orderCast  = lateack.Cast[Order]
)

// A consumer of one pipeline, and a publisher that calls it. The other examples
// leave this set-up to a helper, start.
func Example() {
	brokerURL, databaseURL, queue, remove := scratch()
	defer remove()

	pay := lateack.NewPipeline("order.pay",
		lateack.Stage[Order]{Name: "charge", Run: func(_ context.Context, c *lateack.Cast[Order]) error {
			c.Data.Receipt = "receipt for " + c.ID // saved before the next stage starts
			return nil
		}},
		lateack.Stage[Order]{Name: "answer", Run: func(_ context.Context, c *lateack.Cast[Order]) error {
			c.SetResult(c.Data.Receipt)
			return nil
		}})
	consumer, err := lateack.NewConsumer(lateack.Config{
		BrokerURL: brokerURL, DatabaseURL: databaseURL,
		Queues: []lateack.Queue{{Name: queue, Slots: 8, Pipelines: []lateack.AnyPipeline{pay}}},
	})
	must(err)
	publisher, err := lateack.NewPublisher(lateack.PublisherConfig{BrokerURL: brokerURL, Queue: queue})
	must(err)
	defer publisher.Close()

	running, drain := context.WithCancel(ctx)
	go func() {
		defer drain()
		result, err := publisher.Call(ctx, lateack.Message{ID: "order-1", Method: "order.pay", Data: Order{Cents: 500}})
		fmt.Println(string(result), err)
	}()
	must(consumer.Run(running))
	// Output: "receipt for order-1" <nil>
}

// The SQL of a failed try is rolled back, and a second copy of the cast does nothing.
func ExampleStage_transactional() {
	app := start(lateack.NewPipeline("order.pay", orderStage{
		Name: "record", Retry: lateack.Retry{Initial: time.Millisecond},
		RunTx: func(ctx context.Context, tx pgx.Tx, c *orderCast) error {
			if _, err := tx.Exec(ctx, `insert into payments values ($1)`, c.Data.Cents); err != nil || c.Attempt > 1 {
				return err
			}
			return errors.New("a failure after the insert")
		},
	}))
	defer app.stop()
	_, err := app.db.Exec(ctx, `create table payments (cents int)`)
	must(err)

	for range 2 {
		_, err = app.Call(ctx, lateack.Message{ID: "order-1", Data: Order{Cents: 500}})
		must(err)
	}
	var paid int
	must(app.db.QueryRow(ctx, `select sum(cents) from payments`).Scan(&paid))
	fmt.Println(paid)
	// Output: 500
}

// A retry resumes at the stage that failed.
func ExampleRetry() {
	pay := lateack.NewPipeline("order.pay",
		orderStage{Name: "reserve", Run: func(context.Context, *orderCast) error {
			fmt.Println("reserve")
			return nil
		}},
		orderStage{Name: "charge", Run: func(_ context.Context, c *orderCast) error {
			fmt.Println("charge, attempt", c.Attempt)
			return errors.New("the bank is down")
		}})
	pay.Retry = lateack.Retry{Attempts: 2, Initial: 10 * time.Millisecond}
	app := start(pay)
	defer app.stop()

	_, err := app.Call(ctx, lateack.Message{Data: Order{}})
	fmt.Println(err)
	// Output:
	// reserve
	// charge, attempt 1
	// charge, attempt 2
	// the cast is dead at stage charge: the bank is down
}

// A dead letter waits in the ledger until it is replayed, here with mended data.
func ExamplePermanent() {
	app := start(lateack.NewPipeline("order.pay", orderStage{Name: "charge", Run: func(_ context.Context, c *orderCast) error {
		if c.Data.Cents <= 0 {
			return lateack.Permanent(errors.New("no amount"))
		}
		return nil
	}}))
	defer app.stop()

	must(app.Cast(ctx, lateack.Message{ID: "order-1", Data: Order{}}))
	letter := app.await("order-1", ledger.Dead)
	fmt.Println(letter.Stage, letter.Error)

	_, err := app.ledger.Replay(ctx, ledger.Filter{Queue: app.queue, IDs: []string{letter.ID}}, ledger.ReplayOptions{Data: []byte(`{"cents": 500}`)})
	must(err)
	fmt.Println(app.await("order-1", ledger.Done).State)
	// Output:
	// charge no amount
	// done
}

// Polling holds no slot between polls, and spends no attempts.
func ExampleSnooze() {
	app := start(lateack.NewPipeline("server.create", lateack.Stage[int]{Name: "poll", Run: func(_ context.Context, c *lateack.Cast[int]) error {
		c.Data++
		fmt.Println("poll", c.Data, "attempt", c.Attempt)
		if c.Data < 2 {
			return lateack.Snooze(10 * time.Millisecond)
		}
		return nil
	}}))
	defer app.stop()

	_, err := app.Call(ctx, lateack.Message{Data: 0})
	must(err)
	// Output:
	// poll 1 attempt 1
	// poll 2 attempt 1
}

// A dry run needs no servers, and skips every wait.
func ExampleGoto() {
	pay := lateack.NewPipeline("order.pay",
		orderStage{Name: "quote", Run: func(_ context.Context, c *orderCast) error { c.Data.Cents += 100; return nil }},
		orderStage{Name: "charge", Run: func(_ context.Context, c *orderCast) error {
			if c.Data.Cents < 200 {
				return lateack.Goto("quote")
			}
			return lateack.Finish()
		}},
		orderStage{Name: "skipped", Run: func(context.Context, *orderCast) error { return nil }})

	for try, err := range (lateack.DryRun{Pipeline: pay, Message: lateack.Message{Data: Order{}}}).Tries(ctx) {
		must(err)
		fmt.Println(try.Stage, try.State, string(try.Data))
	}
	// Output:
	// quote running {"cents":100}
	// charge retrying {"cents":100}
	// quote running {"cents":200}
	// charge done {"cents":200}
}

// A bad message does not hold the others back.
func ExamplePublisher_CastMany() {
	app := start(lateack.NewPipeline("order.pay", orderStage{Name: "charge", Run: func(context.Context, *orderCast) error { return nil }}))
	defer app.stop()

	err := app.CastMany(ctx, []lateack.Message{{ID: "order-1", Data: Order{}}, {ID: "order-2", Delay: -time.Second}})
	if batch, ok := errors.AsType[*lateack.BatchError](err); ok {
		fmt.Println(batch.Errs)
	}
	// Output: [<nil> the delay is negative]
}
