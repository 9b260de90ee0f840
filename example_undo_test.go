package lateack_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

// A cast that is refused undoes its earlier stages, and only then ends.
func ExampleStage_undo() {
	charge := lateack.Stage[Order]{
		Name: "charge",
		Run: func(_ context.Context, c *lateack.Cast[Order]) error {
			fmt.Println("charge", c.Data.Cents) // under c.IdempotencyKey()
			return nil
		},
		Undo: &lateack.Stage[Order]{Run: func(_ context.Context, c *lateack.Cast[Order]) error {
			fmt.Println("refund", c.Data.Cents) // whatever was charged under c.Undo.IdempotencyKey
			return nil
		}},
	}
	ship := orderStage{Name: "ship", Run: func(context.Context, *orderCast) error { return lateack.Fail(errors.New("out of stock")) }}
	app := start(lateack.NewPipeline("order.place", charge, ship))
	defer app.stop()

	_, err := app.Call(ctx, lateack.Message{Data: Order{Cents: 500}})
	fmt.Println(err)
	// Output:
	// charge 500
	// refund 500
	// the cast is failed at stage ship: out of stock
}

// A stage waits for a signal, whose data becomes its output.
func ExamplePublisher_Signal() {
	approval := lateack.Stage[Order]{Name: "approval", Await: lateack.Await{Signal: "approved", Timeout: 72 * time.Hour}}
	app := start(lateack.NewPipeline("order.place", approval, orderStage{Name: "ship", Run: func(_ context.Context, c *orderCast) error {
		fmt.Printf("approved by %s\n", c.Outputs["approval"])
		return nil
	}}))
	defer app.stop()

	must(app.Cast(ctx, lateack.Message{ID: "order-1", Data: Order{}}))
	fmt.Println("it waits for", app.await("order-1", ledger.Held).WaitingFor)
	must(app.Signal(ctx, lateack.Signal{ID: "order-1", Name: "approved", Data: "finance"}))
	app.await("order-1", ledger.Done)
	// Output:
	// it waits for the signal approved
	// approved by "finance"
}

// Every consumer has the schedules, and each tick is cast once.
func ExampleSchedule() {
	ticks := make(chan any, 100)
	reconcile := lateack.NewPipeline("reconcile", lateack.Stage[any]{Name: "run", Run: func(_ context.Context, c *lateack.Cast[any]) error {
		ticks <- c.Meta["schedule"]
		return nil
	}})
	app := startWith(func(cfg *lateack.Config, queue string) {
		cfg.Schedules = []lateack.Schedule{
			{Name: "leap-day", Cron: "0 2 29 2 *", Zone: "Europe/Berlin", Queue: queue, Method: "reconcile"},
			{Name: "often", Every: time.Second, Queue: queue, Method: "reconcile"},
		}
	}, reconcile)
	defer app.stop()

	fmt.Println(<-ticks)
	// Output: often
}

// A long stage saves its place, and its next try goes on from there.
func ExampleCast_Checkpoint() {
	type Import struct{ Done, Pages int }
	stumbled := false
	importPage := func(_ context.Context, page int) error {
		if page == 2 && !stumbled {
			stumbled = true
			return errors.New("connection reset")
		}
		fmt.Println("page", page)
		return nil
	}
	run := func(ctx context.Context, c *lateack.Cast[Import]) error {
		for c.Data.Done < c.Data.Pages {
			if err := importPage(ctx, c.Data.Done); err != nil {
				return err
			}
			c.Data.Done++
			if err := c.Checkpoint(); err != nil {
				return err
			}
		}
		return nil
	}
	dry := lateack.DryRun{
		Pipeline: lateack.NewPipeline("import", lateack.Stage[Import]{Name: "import", Run: run}),
		Message:  lateack.Message{Data: Import{Pages: 3}},
	}
	for try, err := range dry.Tries(ctx) {
		must(err)
		fmt.Println(try.State)
	}
	// Output:
	// page 0
	// page 1
	// retrying
	// page 2
	// done
}

// Wrap runs around every try of every stage and undo.
func ExampleTrace_wrap() {
	pay := lateack.NewPipeline("order.pay", orderStage{Name: "charge", Run: func(_ context.Context, c *orderCast) error {
		if c.Data.Receipt == "" {
			c.Data.Receipt = "pending"
			return lateack.Snooze(time.Millisecond)
		}
		return lateack.Fail(errors.New("the card was declined"))
	}})
	app := startWith(func(cfg *lateack.Config, _ string) {
		cfg.Trace.Wrap = func(ctx context.Context, e lateack.Event, try func(context.Context) error) error {
			err := try(ctx)
			if lateack.OutcomeOf(err).Failed() { // not for a Snooze, a Goto or a Finish
				fmt.Println("report:", e.Stage, err)
			}
			return err
		}
	}, pay)
	defer app.stop()

	must(app.Cast(ctx, lateack.Message{ID: "order-1", Data: Order{}}))
	app.await("order-1", ledger.Failed)
	// Output: report: charge the card was declined
}
