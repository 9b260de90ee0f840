package main

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/lateack/lateack"
)

func latencyLateack(ctx context.Context, t *turn) error {
	p, err := t.publisher()
	if err != nil {
		return err
	}
	defer p.Close()
	return t.trickle(ctx, t.consumer().serving(t.pipeline(0), &t.tally),
		func(ctx context.Context, o order) (string, error) {
			id := strconv.Itoa(o.N)
			return id, p.Cast(ctx, lateack.Message{ID: id, Method: method, Data: o})
		},
		func(ctx context.Context) error { return t.expectDone(ctx, t.jobs) })
}

// latencyRiver measures from insert to completed. River's completer waits up to
// 250 ms for a batch to fill, which a worker avoids with JobCompleteTx.
func latencyRiver(completeTx bool) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		w, err := t.newRiver(ctx, completeTx)
		if err != nil {
			return err
		}
		defer w.pool.Close()
		return t.trickle(ctx, w.serve, func(ctx context.Context, o order) (string, error) {
			inserted, err := w.client.Insert(ctx, o, nil)
			if err != nil {
				return "", err
			}
			return strconv.FormatInt(inserted.Job.ID, 10), nil
		}, w.expectDone)
	}
}

// warmUp is how many jobs go first, to open connections and prepare statements. They are not measured.
const warmUp = 20

// trickle sends jobs 10 to 30 ms apart, at random so as to keep step with no
// timer, and records the time from just before each send to its durable end.
func (t *turn) trickle(ctx context.Context, serve func(context.Context) error,
	send func(context.Context, order) (id string, err error), verify func(context.Context) error,
) error {
	t.jobs += warmUp
	sent, ended := map[string]time.Time{}, map[string]time.Time{}
	t.tally.each = func(id string) { ended[id] = time.Now() }
	if err := t.while(ctx, serve, func(ctx context.Context) error {
		for n := range t.jobs {
			if n == 1 || n == warmUp {
				if err := await(ctx, n, t.tally.read); err != nil {
					return err
				}
			}
			time.Sleep(10*time.Millisecond + rand.N(20*time.Millisecond))
			job, at := t.order(n), time.Now()
			id, err := send(ctx, job)
			if err != nil {
				return err
			}
			if n >= warmUp {
				sent[id] = at
			}
		}
		return await(ctx, t.jobs, t.tally.read)
	}); err != nil {
		return err
	}
	if err := verify(ctx); err != nil {
		return err
	}
	t.jobs -= warmUp
	var waits []float64
	for id, at := range sent {
		waits = append(waits, ended[id].Sub(at).Seconds()*1000)
	}
	t.record("p50", quantile(waits, 0.5), "ms")
	t.record("p99", quantile(waits, 0.99), "ms")
	return nil
}
