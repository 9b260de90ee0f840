package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
)

// This file is the casts whose stages have undos: their pipeline, and their part of the workload.

const (
	sagaMethod = "saga"

	// A saga's first row and the row of its undo, and the name of the undo's call.
	reserveStage = "reserve"
	releaseStage = "release"
	refundCall   = "refund"
)

// sagaPipeline has each undo leave a trace outside the ledger. The row of the last one
// has the refund's receipt, which shows that the two ran in that order.
func (a *application) sagaPipeline() lateack.AnyPipeline {
	refund := func(ctx context.Context, c *cast) (err error) {
		c.Outputs["receipt"], err = a.post(ctx, callOf(c.Data.Name, refundCall), c)
		return err
	}
	release := func(ctx context.Context, tx pgx.Tx, c *cast) error { return a.writeAs(ctx, tx, c, releaseStage) }
	return &lateack.Pipeline[job]{Method: sagaMethod, Retry: lateack.Retry{Attempts: 1}, Stages: []stage{
		{Name: reserveStage, RunTx: a.write, Undo: &stage{RunTx: release}},
		{Name: "call", Run: a.call, Undo: &stage{Run: refund}},
		{Name: "record", RunTx: a.answer},
	}}
}

// drawSaga sends one that finishes, is refused at its last stage, or is stopped before its call has been answered.
func drawSaga(random *rand.Rand, name string) scenario {
	roll := random.IntN(5)
	// A short wait races the claim and the first stage.
	stopWithin := []time.Duration{0, 20 * time.Millisecond, time.Second}[random.IntN(3)]
	return func(ctx context.Context, r *run) error {
		switch roll {
		case 0:
			return r.send(ctx, newMessage(sagaMethod, job{Name: name}))
		case 1, 2:
			return r.send(ctx, newMessage(sagaMethod, job{Name: name, Ending: endsFailed}))
		case 3:
			r.service.gate(name)
			m := newMessage(sagaMethod, job{Name: name, Ending: endsFailed})
			m.Deadline = time.Now().Add(stopWithin)
			return r.send(ctx, m)
		}
		return r.cancelSaga(ctx, name, stopWithin)
	}
}

func (r *run) cancelSaga(ctx context.Context, name string, within time.Duration) error {
	g := r.service.gate(name)
	defer g.open()
	m := newMessage(sagaMethod, job{Name: name, Ending: endsCancelled})
	if err := r.send(ctx, m); err != nil {
		return err
	}
	select {
	case <-g.reached:
	case <-time.After(within):
	}
	return r.cancel(ctx, m)
}
