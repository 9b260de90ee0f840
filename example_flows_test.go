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

// show is a pipeline that prints its cast's id.
func show(method string) *lateack.Pipeline[any] {
	return lateack.NewPipeline(method, lateack.Stage[any]{Name: "show", Run: func(_ context.Context, c *lateack.Cast[any]) error {
		fmt.Println(c.Method, c.ID)
		return nil
	}})
}

// A follow-up is sent if and only if its stage commits.
func ExampleCast_Emit() {
	app := start(show("order.ship"), lateack.NewPipeline("order.pay", orderStage{Name: "charge", Run: func(_ context.Context, c *orderCast) error {
		c.Emit(lateack.Message{Method: "order.ship", ID: "parcel-of-" + c.ID})
		return nil
	}}))
	defer app.stop()

	must(app.Cast(ctx, lateack.Message{Method: "order.pay", ID: "order-1", Data: Order{}}))
	fmt.Println("parent:", app.await("parcel-of-order-1", ledger.Done).Parent)
	// Output:
	// order.ship parcel-of-order-1
	// parent: order-1
}

// The row and its cast commit together.
func ExamplePublisher_CastTx() {
	app := start(show("order.pay"))
	defer app.stop()

	must(pgx.BeginFunc(ctx, app.db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `create table orders as select 'order-1' as id`); err != nil {
			return err
		}
		return app.CastTx(ctx, tx, lateack.Message{ID: "order-1"})
	}))
	app.await("order-1", ledger.Done)
	// Output: order.pay order-1
}

// Casts that share a key never overlap, on this consumer or any other.
func ExamplePipeline_key() {
	pay := lateack.NewPipeline("order.pay",
		orderStage{Name: "read", Run: func(context.Context, *orderCast) error { fmt.Println("read the balance"); return nil }},
		orderStage{Name: "write", Run: func(context.Context, *orderCast) error { fmt.Println("write it"); return nil }})
	pay.Key = func(c *orderCast) (string, error) { return fmt.Sprint(c.Meta["account"]), nil }
	app := start(pay)
	defer app.stop()

	account := map[string]any{"account": 7}
	must(app.CastMany(ctx, []lateack.Message{{ID: "a", Meta: account}, {ID: "b", Meta: account}}))
	app.await("a", ledger.Done)
	app.await("b", ledger.Done)
	// Output:
	// read the balance
	// write it
	// read the balance
	// write it
}

// A follow-up that commits with a death or a failure can tell someone. To take back what a stage did, give that an Undo.
func ExamplePipeline_onDead() {
	pay := lateack.NewPipeline("order.pay", orderStage{Name: "charge", Run: func(context.Context, *orderCast) error {
		return lateack.Fail(errors.New("the card was declined"))
	}})
	pay.OnDead = func(c *orderCast, _ error) error {
		c.Emit(lateack.Message{Method: "alert", ID: c.ID + "-is-" + string(c.Ending)})
		return nil
	}
	app := start(pay, show("alert"))
	defer app.stop()

	must(app.Cast(ctx, lateack.Message{Method: "order.pay", ID: "order-1"}))
	app.await("order-1-is-failed", ledger.Done)
	// Output: alert order-1-is-failed
}

// A join starts when its predecessors are done, and reads their results.
func ExampleMessage_join() {
	app := start(lateack.NewPipeline("square", lateack.Stage[int]{Name: "square", Run: func(_ context.Context, c *lateack.Cast[int]) error {
		c.SetResult(c.Data * c.Data)
		return nil
	}}), lateack.NewPipeline("report", lateack.Stage[any]{Name: "print", Run: func(_ context.Context, c *lateack.Cast[any]) error {
		fmt.Printf("%s and %s\n", c.After["a"], c.After["b"])
		return nil
	}}))
	defer app.stop()

	must(app.CastMany(ctx, []lateack.Message{
		{Method: "report", ID: "report", After: []string{"a", "b"}},
		{Method: "square", ID: "a", Data: 3},
		{Method: "square", ID: "b", Data: 4},
	}))
	app.await("report", ledger.Done)
	// Output: 9 and 16
}

// A deadline ends a cast even while it waits.
func ExampleMessage_deadline() {
	app := start(show("remind"))
	defer app.stop()

	_, err := app.Call(ctx, lateack.Message{Delay: time.Hour, Deadline: time.Now().Add(50 * time.Millisecond)})
	fmt.Println(err)
	// Output: the cast is failed at stage show: the cast's deadline passed
}

// A group's casts are cancelled together, wherever they are.
func ExampleMessage_group() {
	app := start(show("remind"))
	defer app.stop()

	must(app.Cast(ctx, lateack.Message{ID: "next-week", Group: "trial-7", Delay: 7 * 24 * time.Hour}))
	_, err := app.ledger.CancelGroup(ctx, "trial-7")
	must(err)
	fmt.Println(app.await("next-week", ledger.Cancelled).Error)
	// Output: its group was cancelled
}

// Was lets casts that are under way resume at a renamed stage, with the idempotency key that they had.
func ExampleStage_rename() {
	key := func(s lateack.Stage[any]) (key string) {
		s.Run = func(_ context.Context, c *lateack.Cast[any]) error { key = c.IdempotencyKey(); return nil }
		dry := lateack.DryRun{Pipeline: lateack.NewPipeline("order.pay", s), Message: lateack.Message{Queue: "orders", ID: "order-1"}}
		for _, err := range dry.Tries(ctx) {
			must(err)
		}
		return key
	}
	before := key(lateack.Stage[any]{Name: "pay"})
	fmt.Println(key(lateack.Stage[any]{Name: "charge"}) == before)
	fmt.Println(key(lateack.Stage[any]{Name: "charge", Was: []string{"pay"}}) == before)
	// Output:
	// false
	// true
}
