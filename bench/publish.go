package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
)

func publishLateack(ctx context.Context, t *turn) error {
	return t.timePublish(ctx, func(ctx context.Context, p *lateack.Publisher) error { return t.cast(ctx, p, 0, t.jobs) })
}

// publishBare encodes and sends the same persistent messages without a pause,
// and then waits for their confirms.
func publishBare(ctx context.Context, t *turn) error {
	ch, err := t.broker.Channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	if err := ch.Confirm(false); err != nil {
		return err
	}
	return t.timePublish(ctx, func(ctx context.Context, _ *lateack.Publisher) error {
		confirms := make([]*amqp.DeferredConfirmation, t.jobs)
		for n := range confirms {
			body, err := json.Marshal(t.order(n))
			if err != nil {
				return err
			}
			if confirms[n], err = ch.PublishWithDeferredConfirmWithContext(ctx, "", t.queue, false, false, amqp.Publishing{
				DeliveryMode: amqp.Persistent, MessageId: rand.Text(), Type: method, ContentType: "application/json", Body: body,
			}); err != nil {
				return err
			}
		}
		for _, confirm := range confirms {
			if acked, err := confirm.WaitContext(ctx); !acked {
				return errors.Join(errors.New("a message was not confirmed"), err)
			}
		}
		return nil
	})
}

// timePublish times send, after a first cast that connects and declares the queue.
func (t *turn) timePublish(ctx context.Context, send func(context.Context, *lateack.Publisher) error) error {
	p, err := t.publisher()
	if err != nil {
		return err
	}
	defer p.Close()
	if err := t.cast(ctx, p, 0, 1); err != nil {
		return err
	}
	sent := progress{Done: t.jobs}
	if err := t.while(ctx, func(context.Context) error { return nil }, func(ctx context.Context) error {
		sent.First = time.Now()
		defer func() { sent.Last = time.Now() }()
		return send(ctx, p)
	}); err != nil {
		return err
	}
	if err := t.expectQueue(ctx, t.jobs+1); err != nil {
		return err
	}
	t.recordRate(sent)
	return nil
}
