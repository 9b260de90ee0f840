// Minimal is the README's program: it charges an order, then records the receipt.
package main

import (
	"context"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/cli"
)

type Order struct {
	Cents   int    `json:"cents"`
	Receipt string `json:"receipt"`
}

func main() {
	pay := lateack.NewPipeline("order.pay",
		lateack.Stage[Order]{Name: "charge", Run: func(_ context.Context, c *lateack.Cast[Order]) error {
			c.Data.Receipt = "paid-" + c.IdempotencyKey() // call your payment service with this key
			return nil
		}},
		lateack.Stage[Order]{Name: "record", RunTx: func(ctx context.Context, tx pgx.Tx, c *lateack.Cast[Order]) error {
			_, err := tx.Exec(ctx, `insert into receipts values ($1, $2)`, c.ID, c.Data.Receipt) // exactly once
			return err
		}},
	)
	os.Exit(cli.Consumer(lateack.Config{
		Queues: []lateack.Queue{{Name: "orders", Slots: 8, Pipelines: []lateack.AnyPipeline{pay}}},
	}))
}
