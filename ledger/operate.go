package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// Discard ends the matching dead letters as cancelled, and returns how many.
// Their data is gone for good.
func (l *Ledger) Discard(ctx context.Context, f Filter) (int, error) {
	f.State = Dead
	return l.change(ctx, f, "c.state = 'dead'", false, `
		state = 'cancelled', ended_at = now(), body = null, envelope = null, data = null, outputs = null,
		history = lateack.noted(c.history, lateack.entry('discarded', c.attempt, c.stage, null))`, pgx.NamedArgs{})
}

// Retry ends the backoff of the matching retrying casts, and returns how many.
func (l *Ledger) Retry(ctx context.Context, f Filter) (int, error) {
	f.State = Retrying
	return l.change(ctx, f, "c.state = 'retrying'", true, `
		due_at = now(), history = lateack.noted(c.history, lateack.entry('retried', c.attempt, c.stage, null))`, pgx.NamedArgs{})
}

// Cancel cancels casts of a queue by id, and returns how many had not ended.
// A waiting cast ends at once. A running one has its context cancelled, and ends
// when its handler returns, unless that was its last stage and it succeeded. An
// id that the ledger has not seen counts too: it is cancelled when it arrives,
// within the retention period. Dead letters are left for Discard.
func (l *Ledger) Cancel(ctx context.Context, queue string, ids ...string) (int, error) {
	if queue == "" || len(ids) == 0 {
		return 0, errors.New("cancelling needs a queue and an id")
	}
	total := 0
	for ids := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(ids))), changeBatch) {
		var marked int
		err := patiently(ctx, func() error {
			tag, err := l.pool.Exec(ctx, `
				insert into lateack.casts as c (queue, id, state, error, ended_at, history)
				select $1, id, 'cancelled', $3, now(), lateack.noted('{}', lateack.entry('cancelled', 0, '', $3)) from unnest($2::text[]) id
				on conflict (id, queue) do update set (state, error, ended_at, history) = ('cancelled', $3, now(), excluded.history)
				where c.state = 'expected'`, queue, ids, "cancelled before it arrived")
			marked = int(tag.RowsAffected())
			return err
		})
		if err != nil {
			return total, explain(err)
		}
		n, err := l.cancel(ctx, Filter{Queue: queue, IDs: ids}, "cancelled by request")
		if total += marked + n; err != nil {
			return total, err
		}
	}
	return total, nil
}

// CancelGroup cancels a group's casts on every queue, as Cancel does, and
// returns how many the ledger had. Casts of the group that arrive within the
// retention period are cancelled too.
func (l *Ledger) CancelGroup(ctx context.Context, group string) (int, error) {
	if group == "" {
		return 0, errors.New("the group's name is empty")
	}
	// The lock waits for the claims in flight, so each cast sees the marker or is seen below.
	var b pgx.Batch
	b.Queue(`select pg_advisory_xact_lock(` + groupsLock + `)`)
	b.Queue(`insert into lateack.cancelled_groups values ($1) on conflict (grp) do update set created_at = now()`, group)
	if err := l.pool.SendBatch(ctx, &b).Close(); err != nil {
		return 0, explain(err)
	}
	return l.cancel(ctx, Filter{Group: group}, groupCancelled)
}

const groupCancelled = "its group was cancelled"

func (l *Ledger) cancel(ctx context.Context, f Filter, reason string) (int, error) {
	// One statement serves running and waiting casts, since one may become the other.
	set := `cancel = @reason`
	for _, ending := range [][2]string{
		{"state", "'cancelled'"}, {"ended_at", "now()"}, {"error", "@reason"}, {"due_at", "null"}, {"ticket", "null"},
		{"body", "null"}, {"envelope", "null"}, {"data", "null"}, {"outputs", "null"},
		{"history", "lateack.noted(c.history, lateack.entry('cancelled', c.attempt, c.stage, @reason))"},
	} {
		set += fmt.Sprintf(", %[1]s = case when c.state = 'running' then c.%[1]s else %[2]s end", ending[0], ending[1])
	}
	n, err := l.change(ctx, f, "c.state in ('queued', 'held', 'running', 'retrying')", false, set, pgx.NamedArgs{"reason": reason})
	if err == nil {
		_, err = l.pool.Exec(ctx, `select pg_notify('lateack', 'orders')`)
	}
	return n, explain(err)
}

// SetPaused stops or resumes every consumer's intake from a queue. Running casts
// finish. The setting survives restarts.
func (l *Ledger) SetPaused(ctx context.Context, queue string, paused bool) error {
	tag, err := l.pool.Exec(ctx, `
		with q as (update lateack.queues set paused = $2 where name = $1 returning 1)
		select pg_notify('lateack', 'orders') from q`, queue, paused)
	if err == nil && tag.RowsAffected() == 0 {
		return fmt.Errorf("no consumer has served a queue named %q", queue)
	}
	return explain(err)
}

const (
	changeBatch    = 200
	lastBatchGrace = 5 * time.Second
)

// change applies set, once each, to the casts that match both f and where when
// it starts and still match where when their turn comes. It goes in small
// transactions, so an interrupted call can be repeated for the rest.
func (l *Ledger) change(ctx context.Context, f Filter, where string, send bool, set string, args pgx.NamedArgs) (int, error) {
	refs, err := l.find(ctx, f, where)
	if err != nil {
		return 0, err
	}
	return l.apply(ctx, refs, where, send, set, args)
}

func (l *Ledger) find(ctx context.Context, f Filter, where string) ([]ref, error) {
	args := pgx.NamedArgs{}
	rows, _ := l.pool.Query(ctx, `select c.queue, c.id from lateack.casts c where `+f.where(args)+` and `+where+f.tail(args), pgx.QueryExecModeExec, args)
	refs, err := pgx.CollectRows(rows, pgx.RowToStructByPos[ref])
	return refs, explain(err)
}

// apply returns how many casts it changed. With send it also puts them in the outbox.
func (l *Ledger) apply(ctx context.Context, refs []ref, where string, send bool, set string, args pgx.NamedArgs) (int, error) {
	// A batch in flight gets a moment to answer after ctx ends, so that the count is right.
	writes, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lastBatchGrace, abandon) })()
	total := 0
	for refs := range slices.Chunk(refs, changeBatch) {
		if ctx.Err() != nil {
			return total, ctx.Err()
		}
		slices.SortFunc(refs, ref.compare)
		args["queues"] = column(refs, refQueue)
		args["ids"] = column(refs, refID)
		args["send"] = send
		var n int
		err := patiently(ctx, func() error {
			b := newBatch()
			b.Queue(`
				with changed as (
					update lateack.casts c set updated_at = now(), `+set+`
					from unnest(@queues::text[], @ids::text[]) o (queue, id)
					where c.id = o.id and c.queue = o.queue and `+where+` returning c.queue, c.id),
				sent as (insert into lateack.outbox (queue, id) select * from changed where @send)
				select count(*) from changed`, args).QueryRow(func(row pgx.Row) error { return row.Scan(&n) })
			return commit(writes, l.pool, b)
		})
		if err != nil {
			return total, explain(err)
		}
		total += n
	}
	return total, nil
}

func refQueue(r ref) string { return r.Queue }
func refID(r ref) string    { return r.ID }
