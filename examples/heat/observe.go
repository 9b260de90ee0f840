package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/ledger"
)

const (
	// workerTopic is the one that lateack serves. Heat takes the calls of apiTopic straight from the broker.
	workerTopic = "engine_worker"
	apiTopic    = "engine"
	maxWait     = 5 * time.Minute
)

// await polls until done returns true or an error. what completes "waiting for ...".
func await(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	for {
		ok, err := done()
		if ok || err != nil {
			return err
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		}
	}
}

// queue returns the zero Queue for one that nobody has declared yet.
func (c *cloud) queue(name string) (amqp.Queue, error) {
	ch, err := c.broker.Channel()
	if err != nil {
		return amqp.Queue{}, err
	}
	defer ch.Close()
	queue, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Code == amqp.NotFound {
		return amqp.Queue{}, nil
	}
	return queue, err
}

// awaitEngines waits until so many engines take both casts and calls.
func (c *cloud) awaitEngines(ctx context.Context, n int) error {
	return await(ctx, fmt.Sprint(n, " engines"), func() (bool, error) {
		casts, castsErr := c.queue(workerTopic)
		calls, callsErr := c.queue(apiTopic)
		return casts.Consumers == n && calls.Consumers == n, errors.Join(castsErr, callsErr)
	})
}

// awaitWork waits until Heat is at work on so many resources, and so many more casts are ready on the broker.
func (c *cloud) awaitWork(ctx context.Context, running, waiting int) error {
	what := fmt.Sprintf("%d resources in progress, %d waiting on the broker", running, waiting)
	err := await(ctx, what, func() (bool, error) {
		var inProgress int
		dbErr := c.heatDB.QueryRow(ctx, `select count(*) from resource where status = 'IN_PROGRESS'`).Scan(&inProgress)
		casts, brokerErr := c.queue(workerTopic)
		return inProgress == running && casts.Messages == waiting, errors.Join(dbErr, brokerErr)
	})
	if err == nil {
		say(what)
	}
	return err
}

// awaitStack waits until a stack's action has ended, and then checks what Heat shows of it.
func (c *cloud) awaitStack(ctx context.Context, name, want string) error {
	var status, reason string
	err := await(ctx, want, func() (bool, error) {
		err := c.heatDB.QueryRow(ctx, `select status, status_reason from stack where name = $1`, name).Scan(&status, &reason)
		return status != "IN_PROGRESS", err
	})
	if err != nil {
		return err
	}
	if err := c.awaitEngines(ctx, len(c.engines)); err != nil {
		return err
	}
	shown, err := c.ask("show", name)
	if err != nil {
		return err
	}
	if shown != want {
		return fmt.Errorf("the stack is %s, not %s: %s", shown, want, reason)
	}
	if err := await(ctx, "every cast to be done", func() (bool, error) { return c.allDone(ctx) }); err != nil {
		return err
	}
	say(shown)
	return nil
}

// allDone returns an error for a cast that never will be.
func (c *cloud) allDone(ctx context.Context) (bool, error) {
	for cast, err := range c.ledger.List(ctx, ledger.Filter{Queue: workerTopic}) {
		switch {
		case err != nil:
			return false, err
		case cast.State == ledger.Done:
		case cast.State == ledger.Dead || cast.State.Ended():
			return false, fmt.Errorf("the cast %s is %s: %s", cast.ID, cast.State, cast.Error)
		default:
			return false, nil
		}
	}
	return true, nil
}

func say(text string) { fmt.Println("  " + text) }
