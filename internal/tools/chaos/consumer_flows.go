package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
)

// This file is the part of the application that deploys, failovers, cancels, deadlines and calls act on.

const (
	cancelledMethod  = "revocable"
	deadlineMethod   = "timed"
	answeringMethod  = "answering"
	straddlingMethod = "straddling"
)

// undoOf names the follow-up that OnDead sends for a cast.
func undoOf(name string) string { return name + "/undo" }

// callOf is the name under which the service records a call by a stage other than "call".
func callOf(name, stage string) string { return name + "#" + stage }

// resultOf and refusalOf are what a caller is told. The receipt ties a result to the try that committed.
func resultOf(name string, receipt int) string { return fmt.Sprint(name, " has receipt ", receipt) }
func refusalOf(name string) string             { return name + " is refused" }

func (a *application) flowPipelines() []lateack.AnyPipeline {
	once := lateack.Retry{Attempts: 1}
	call := stage{Name: "call", Run: a.call}
	record := stage{Name: "record", RunTx: a.record}
	return []lateack.AnyPipeline{
		a.sagaPipeline(),
		// A cancelled cast must not send its undo: that would be a row that nobody asked for.
		&lateack.Pipeline[job]{Method: cancelledMethod, Retry: once, Stages: []stage{call, record}, OnDead: undo},
		&lateack.Pipeline[job]{Method: deadlineMethod, Retry: once, Stages: []stage{call, record}, OnDead: undo},
		&lateack.Pipeline[job]{Method: answeringMethod, Retry: once, Stages: []stage{call, {Name: "record", RunTx: a.answer}}},
		&lateack.Pipeline[job]{Method: straddlingMethod, Retry: once, Stages: []stage{call, {Name: "record", RunTx: a.callAndRecord}}},
		&lateack.Pipeline[job]{Method: evolvingMethod, Retry: lateack.Retry{Attempts: 2}, Stages: a.evolvingStages()},
	}
}

func undo(c *cast, _ error) error {
	c.Emit(followUp(undoOf(c.Data.Name)))
	return nil
}

// answer writes its row before it refuses a cast, so a refusal has something to roll back.
func (a *application) answer(ctx context.Context, tx pgx.Tx, c *cast) error {
	if err := a.write(ctx, tx, c); err != nil {
		return err
	}
	switch c.Data.Ending {
	case endsFailed:
		return lateack.Fail(errors.New(refusalOf(c.Data.Name)))
	case endsDead:
		return lateack.Permanent(errors.New(refusalOf(c.Data.Name)))
	}
	c.SetResult(resultOf(c.Data.Name, savedReceipt(c)))
	return nil
}

// callAndRecord lets the service keep a transaction open while a fault strikes.
func (a *application) callAndRecord(ctx context.Context, tx pgx.Tx, c *cast) error {
	if _, err := a.post(ctx, callOf(c.Data.Name, c.Stage), c); err != nil {
		return err
	}
	return a.record(ctx, tx, c)
}

// evolvingStages are this release's. They share no data, so they may run in any
// order. Each shows the service its idempotency key, and writes a row.
func (a *application) evolvingStages() []stage {
	var stages []stage
	for _, names := range a.release.Stages {
		oldestName := names[0]
		run := func(ctx context.Context, tx pgx.Tx, c *cast) error {
			if _, err := a.post(ctx, callOf(c.Data.Name, oldestName), c); err != nil {
				return err
			}
			if c.Data.RetryAt == oldestName && c.Attempt == 1 {
				return lateack.RetryAfter(errors.New("not yet"), time.Second)
			}
			return a.writeAs(ctx, tx, c, oldestName)
		}
		last := len(names) - 1
		stages = append(stages, stage{Name: names[last], Was: names[:last], RunTx: run})
	}
	return stages
}
