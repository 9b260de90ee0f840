package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lateack/lateack"
)

// node is a stand-in for a payment service: the story sets it to slow, up or down.
// runs gets a row whenever a handler starts, outside any transaction of lateack's.
const schema = `
	create table node (state text not null);
	insert into node values ('slow');
	create table runs (id text not null, stage text not null);
	create table paid (id text not null, amount int not null)`

type tip struct {
	Amount int `json:"amount"`
}

func tipsConfig(queue string) (lateack.Config, error) {
	db, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		return lateack.Config{}, err
	}
	started := func(ctx context.Context, c *lateack.Cast[tip]) error {
		_, err := db.Exec(ctx, `insert into runs values ($1, $2)`, c.ID, c.Stage)
		return err
	}
	send := func(ctx context.Context, c *lateack.Cast[tip]) error {
		if err := started(ctx, c); err != nil {
			return err
		}
		for ; ; time.Sleep(100 * time.Millisecond) {
			var state string
			if err := db.QueryRow(ctx, `select state from node`).Scan(&state); err != nil || state == "up" {
				return err
			} else if state == "down" {
				return errors.New("the node is down")
			}
		}
	}
	record := func(ctx context.Context, tx pgx.Tx, c *lateack.Cast[tip]) error {
		if err := started(ctx, c); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `insert into paid values ($1, $2)`, c.ID, c.Data.Amount)
		return err
	}
	tips := lateack.NewPipeline("tip.send",
		lateack.Stage[tip]{Name: "check", Run: started},
		lateack.Stage[tip]{Name: "send", Run: send, Retry: lateack.Retry{Attempts: 3, Initial: 250 * time.Millisecond}},
		lateack.Stage[tip]{Name: "record", RunTx: record})
	return lateack.Config{Queues: []lateack.Queue{{Name: queue, Slots: 2, Pipelines: []lateack.AnyPipeline{tips}}}}, nil
}
