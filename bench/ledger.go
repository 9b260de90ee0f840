package main

import (
	"context"
	"fmt"

	"github.com/lateack/lateack/internal/tools/servers"
)

// A keptLedger is a database full of ended casts. It is slow to fill, so it
// lasts for all the rounds of its scenario, and only grows.
type keptLedger struct {
	url, queue string
	casts      int
	drop       func() error
}

func (r *rig) dropKept() {
	if r.kept == nil {
		return
	}
	if err := r.kept.drop(); err != nil {
		say("drop the full ledger: %v", err)
	}
	r.kept = nil
}

// drainFull drains into a ledger that holds so many times the turn's jobs.
func drainFull(times int) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		if t.kept == nil {
			url, drop, err := servers.CreateDatabase(ctx, t.postgresURL)
			if err != nil {
				return err
			}
			t.kept = &keptLedger{url: url, queue: t.queue, casts: times * t.jobs, drop: drop}
			seed := &turn{rig: t.rig, entrant: entrant{jobs: 1, load: t.load}}
			if err := seed.on(ctx, url, t.queue, fill); err != nil {
				return fmt.Errorf("fill the ledger: %w", err)
			}
		}
		defer func() { t.kept.casts += t.jobs }()
		return t.on(ctx, t.kept.url, t.kept.queue, func(ctx context.Context, t *turn) error {
			return t.drainPipeline(ctx, t.pipeline(0), t.kept.casts)
		})
	}
}

// fill runs one cast to its end and clones its row. The clones end 10 ms apart,
// and their ids are random over the same letters as the load's, so that new casts
// land all over the primary key.
func fill(ctx context.Context, t *turn) error {
	say("filling a ledger with %s ended casts", number(float64(t.kept.casts)))
	if err := t.preload(ctx); err != nil {
		return err
	}
	if err := t.drain(ctx, t.consumer().serving(t.pipeline(0), &t.tally)); err != nil {
		return err
	}
	var columns string
	if err := t.db.QueryRow(ctx, `select string_agg(quote_ident(attname), ', ') from pg_attribute
		where attrelid = 'lateack.ended'::regclass and attnum > 0 and not attisdropped and attgenerated = '' and attidentity = ''
			and attname not in ('id', 'ended_at')`).Scan(&columns); err != nil {
		return err
	}
	for _, sql := range []string{
		fmt.Sprintf(`insert into lateack.ended (id, ended_at, %s)
			select lower(left(translate(encode(sha256(int8send(age)), 'base64'), '0189+/', '234567'), length(id))),
				ended_at - age * interval '10 ms', %[1]s
			from lateack.ended, generate_series(%d, 1, -1) age`, columns, t.kept.casts-1),
		"vacuum analyze lateack.ended",
		"checkpoint",
	} {
		if _, err := t.db.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}
