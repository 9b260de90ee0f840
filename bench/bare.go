package main

import (
	"context"
	"errors"
)

// drainBare is the limit: it takes the same messages from the same kind of queue
// with the same prefetch, acks each, and has no database.
func drainBare(ctx context.Context, t *turn) error {
	if err := t.preload(ctx); err != nil {
		return err
	}
	if err := t.drain(ctx, t.consumeBare); err != nil {
		return err
	}
	if err := t.expectQueue(ctx, 0); err != nil {
		return err
	}
	t.recordRate(t.tally.read())
	return nil
}

func (t *turn) consumeBare(ctx context.Context) error {
	ch, err := t.broker.Channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	defer context.AfterFunc(ctx, func() { ch.Close() })()
	if err := ch.Qos(t.Slots, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.Consume(t.queue, "bare", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for n := range t.jobs {
		d, open := <-deliveries
		if !open {
			return errors.New("the subscription ended early")
		}
		t.tally.begin()
		if err := d.Ack(false); err != nil {
			return err
		}
		if n == t.jobs-1 { // an ack has no answer, so ask for something that follows it
			if err := ch.Cancel("bare", false); err != nil {
				return err
			}
		}
		t.tally.finish(d.MessageId)
	}
	return nil
}
