package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
)

const schema = `create table if not exists tips (
	id        text primary key,
	sender    text not null,
	recipient text not null,
	amount    numeric(39) not null check (amount > 0),
	block     text,
	received  boolean not null default false
)`

// Tip is the data of both pipelines. Stages fill in Work and Block.
type Tip struct {
	ID, From, To string
	Amount       string // in decimal, since it takes 128 bits
	Work, Block  string
}

type (
	cast  = lateack.Cast[Tip]
	stage = lateack.Stage[Tip]
)

// submit stores a tip and casts it. Both happen if tx commits, and neither if not.
func submit(ctx context.Context, tx pgx.Tx, publisher *lateack.Publisher, tip Tip) error {
	_, err := tx.Exec(ctx, `insert into tips values ($1, $2, $3, $4)`, tip.ID, tip.From, tip.To, tip.Amount)
	if err != nil {
		return err
	}
	return publisher.CastTx(ctx, tx, lateack.Message{ID: tip.ID, Method: "tip.send", Key: tip.From, Data: tip})
}

// tips returns the queue that pays tips. Work is good for one frontier only, so
// each cast has the key of the account whose frontier it moves.
func tips(queue string, node nano) lateack.Queue {
	send := lateack.NewPipeline("tip.send",
		stage{Name: "work", Timeout: time.Minute, Run: func(ctx context.Context, c *cast) (err error) {
			c.Data.Work, err = node.work(ctx, c.Data.From)
			return err
		}},
		stage{Name: "send", Timeout: 30 * time.Second, Run: func(ctx context.Context, c *cast) (err error) {
			c.Data.Block, err = node.send(ctx, c.Data, c.IdempotencyKey())
			switch {
			case errors.Is(err, errInvalidWork):
				// The frontier has moved, perhaps by an earlier try of this very
				// send. If so, new work and the same key bring back its block.
				return lateack.Goto("work")
			case errors.Is(err, errInsufficient):
				return lateack.Fail(err)
			}
			return err
		}},
		stage{Name: "record", RunTx: func(ctx context.Context, tx pgx.Tx, c *cast) error {
			c.Emit(lateack.Message{Method: "tip.receive", Key: c.Data.To, Data: c.Data})
			_, err := tx.Exec(ctx, `update tips set block = $1 where id = $2`, c.Data.Block, c.Data.ID)
			return err
		}},
	)
	receive := lateack.NewPipeline("tip.receive",
		stage{Name: "work", Timeout: time.Minute, Run: func(ctx context.Context, c *cast) (err error) {
			c.Data.Work, err = node.work(ctx, c.Data.To)
			return err
		}},
		stage{Name: "receive", Timeout: 30 * time.Second, Run: func(ctx context.Context, c *cast) error {
			err := node.receive(ctx, c.Data)
			switch {
			case errors.Is(err, errInvalidWork):
				return lateack.Goto("work")
			case errors.Is(err, errUnreceivable): // an earlier try received it
				return nil
			}
			return err
		}},
		stage{Name: "record", RunTx: func(ctx context.Context, tx pgx.Tx, c *cast) error {
			_, err := tx.Exec(ctx, `update tips set received = true where id = $1`, c.Data.ID)
			return err
		}},
	)
	send.Retry = lateack.Retry{Initial: 100 * time.Millisecond, Max: time.Second}
	receive.Retry = send.Retry
	return lateack.Queue{Name: queue, Pipelines: []lateack.AnyPipeline{send, receive}}
}
