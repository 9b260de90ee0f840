package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/internal/outage"
)

// ReplayOptions changes how dead letters are replayed.
type ReplayOptions struct {
	// From is the stage to resume at. The default is the one that failed.
	From string
	// Data replaces the saved data. The idempotency keys stay the same.
	Data []byte
	// Rate caps the letters a second. The default is no cap.
	Rate float64
	// Force sends every letter without watching how the first ones fare.
	Force bool
	// DryRun only counts the letters.
	DryRun bool
	// Progress is told how many of the letters have been sent, first with none.
	Progress func(sent, total int)
}

// Replayed is what came of a replay.
type Replayed struct {
	Sent int
	// Skipped counts the matching letters that a replay leaves dead.
	Skipped int
}

// doomed says why a dead letter c would end, and lose its data, as soon as it was replayed.
const doomed = `case
	when c.cancel is not null then 'it was cancelled'
	when c.grp is not null and exists (select from lateack.cancelled_groups g where g.grp = c.grp) then '` + groupCancelled + `'
	when strpos(c.envelope, '"deadline"') = 0 then null
	when (replace(c.envelope, '\u0000', '\u0020')::json ->> 'deadline')::timestamptz <= now() then 'its deadline has passed' end`

// ErrReplayStopped means that a replay left the rest of its letters dead, for the reason that it wraps.
var ErrReplayStopped = errors.New("the replay stopped")

const (
	firstWave   = 5
	largestWave = 2000
)

// Replay sends the matching dead letters back to their queue with a fresh retry
// budget. It skips a letter that was cancelled or is past its deadline, and one
// with a reused id unless the filter names it.
//
// It sends five, and then four times as many each time that most of the last
// wave have got past the stage that they died at. If half of a wave fail again,
// or nothing is consuming, it returns ErrReplayStopped. It does not wait for the
// final wave. Whenever it stops, every letter is either replayed or still dead,
// so the same call continues it.
func (l *Ledger) Replay(ctx context.Context, f Filter, o ReplayOptions) (r Replayed, err error) {
	f.State = Dead
	fit := doomed + " is null"
	if f.IDs == nil {
		fit += " and c.reused_id is null"
	}
	refs, err := l.find(ctx, f, fit)
	if err != nil {
		return r, err
	}
	f.Limit = 0
	skipped, err := l.find(ctx, f, "not ("+fit+")")
	if r.Skipped = len(skipped); err == nil && o.From != "" {
		err = l.checkStage(ctx, refs, o.From)
	}
	if err != nil {
		return r, err
	} else if r.Sent = len(refs); !o.DryRun {
		r.Sent, err = l.sendWaves(ctx, refs, o)
	}
	return r, err
}

func (l *Ledger) sendWaves(ctx context.Context, refs []ref, o ReplayOptions) (sent int, err error) {
	args := pgx.NamedArgs{"from": o.From, "data": o.Data, "detail": ""}
	if o.Data != nil {
		args["detail"] = "with edited data"
	}
	step, largest := changeBatch, largestWave
	if o.Rate > 0 { // a slow replay is judged every ten seconds
		step, largest = int(min(max(o.Rate/10, 1), changeBatch)), int(min(max(10*o.Rate, firstWave), largestWave))
	}

	if o.Progress == nil {
		o.Progress = func(int, int) {}
	}

	total := len(refs)
	o.Progress(0, total)
	var previous, current trial
	for size := firstWave; len(refs) > 0; size = min(4*size, largest) {
		wave := refs[:min(size, len(refs))]
		refs = refs[len(wave):]
		watch := !o.Force && len(refs) > 0
		if watch {
			if current, err = l.beginTrial(ctx, wave, o.From); err != nil {
				return sent, err
			}
		}
		for part := range slices.Chunk(wave, step) {
			began := time.Now()
			n, err := l.apply(ctx, slices.Clone(part), "c.state = 'dead'", true, `
				state = 'queued', due_at = now(), attempt = 0, crashes = 0, progress = null, cause = null,
				stage = coalesce(nullif(@from, ''), c.stage), data = coalesce(@data, c.data),
				history = lateack.noted(c.history, lateack.entry('replayed', 0, coalesce(nullif(@from, ''), c.stage), @detail))`, args)
			if sent += n; err != nil {
				return sent, err
			}
			o.Progress(sent, total)
			if o.Rate > 0 && sent < total && !outage.Sleep(ctx, time.Duration(float64(n)/o.Rate*float64(time.Second))-time.Since(began)) {
				return sent, ctx.Err()
			}
		}
		if watch {
			// The previous wave may since have died at a later stage.
			for _, t := range []trial{current, previous} {
				if err := l.judge(ctx, t); err != nil {
					return sent, err
				}
			}
			previous = current
		}
	}
	return sent, nil
}

// checkStage refuses a stage that the letters' pipelines, as last registered, do not have.
func (l *Ledger) checkStage(ctx context.Context, refs []ref, stage string) error {
	var method string
	var stages []string
	err := l.pool.QueryRow(ctx, `
		select c.method, q.pipelines -> c.method from unnest($1::text[], $2::text[]) o (queue, id)
		join lateack.casts c on c.id = o.id and c.queue = o.queue join lateack.queues q on q.name = c.queue
		where not q.pipelines -> c.method @> to_jsonb($3::text) limit 1`,
		column(refs, refQueue), column(refs, refID), stage).Scan(&method, &stages)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("the method %s has no stage %q; its stages are %q", method, stage, stages)
}

// A trial is a wave of letters, and how many stage runs each will have
// committed once it is past the stage that it died at.
type trial struct {
	queues, ids []string
	visits      []int32
}

func (l *Ledger) beginTrial(ctx context.Context, wave []ref, from string) (t trial, err error) {
	if err := l.pool.QueryRow(ctx, `
		select array_agg(c.queue), array_agg(c.id),
			array_agg(c.visit + 1 + greatest(0, array_position(stages, c.stage) - array_position(stages, $3::text)))
		from unnest($1::text[], $2::text[]) o (queue, id) join lateack.casts c on c.id = o.id and c.queue = o.queue,
		lateral (select array(select jsonb_array_elements_text(pipelines -> c.method) from lateack.queues where name = c.queue)) p (stages)`,
		column(wave, refQueue), column(wave, refID), from,
	).Scan(&t.queues, &t.ids, &t.visits); err != nil {
		return t, err
	}
	return t, l.checkConsuming(ctx, t.queues)
}

func (l *Ledger) checkConsuming(ctx context.Context, queues []string) error {
	var idle *string
	if err := l.pool.QueryRow(ctx, `
		select min(name) from lateack.queues q where name = any($1) and (paused
			or not exists (select from lateack.consumers c where c.slots -> q.name is not null and lateack.alive(c.id)))`,
		queues).Scan(&idle); err != nil || idle == nil {
		return err
	}
	return fmt.Errorf("%w: the queue %s is paused or has no consumer, so there is no telling whether its letters would succeed", ErrReplayStopped, *idle)
}

// judge waits until most of a wave has succeeded, or half has failed. A cast that
// is retrying has failed: it could take a day to die.
func (l *Ledger) judge(ctx context.Context, t trial) error {
	for {
		var failed, open int
		var sample *string
		if err := l.pool.QueryRow(ctx, `
			select count(*) filter (where failed), count(*) filter (where open),
				min(c.id || ' at stage ' || c.stage || ': ' || split_part(coalesce(c.error, ''), E'\n', 1)) filter (where failed)
			from unnest($1::text[], $2::text[], $3::int[]) o (queue, id, visit) join lateack.casts c on c.id = o.id and c.queue = o.queue,
			lateral (select c.state in ('dead', 'failed', 'cancelled') or c.ended_at is null and (c.attempt > 0 or c.state = 'retrying')) f (failed),
			lateral (select not failed and c.ended_at is null and c.visit < o.visit) p (open)`,
			t.queues, t.ids, t.visits).Scan(&failed, &open, &sample); err != nil {
			return err
		}
		switch {
		case sample != nil && 2*failed >= len(t.ids):
			return fmt.Errorf("%w: %d of a wave of %d letters failed again, such as %s", ErrReplayStopped, failed, len(t.ids), *sample)
		case open == 0 || 2*(failed+open) < len(t.ids):
			return nil
		}
		if err := l.checkConsuming(ctx, t.queues); err != nil {
			return err
		} else if !outage.Sleep(ctx, 50*time.Millisecond) {
			return ctx.Err()
		}
	}
}
