package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// ErrHeld means that the cast now waits in the ledger, which will send it back
// to the broker when it may go on. The claim is over.
var ErrHeld = errors.New("the cast is held")

// ErrUnmet means that a join can never be met.
var ErrUnmet = errors.New("it cannot start")

// TakeKey gives the cast the key, or holds it (ErrHeld) until the key is handed
// to it or patience, if positive, runs out. It can also fail as Commit does.
func (c *Claim) TakeKey(ctx context.Context, key string, patience time.Duration) error {
	o := c.op(opTakeKey)
	o.key, o.move = key, Transition{Wait: patience}
	err := c.s.write(ctx, o)
	if err == nil && !o.applied {
		err = c.readBack(ctx, o)
	}
	if err != nil {
		return err
	}
	if c.seq++; !o.gotKey {
		return ErrHeld
	}
	c.Key, c.HasKey = key, true
	return nil
}

func queueKeys(b *pgx.Batch, ops []*op, byToken map[int64]*op) {
	var token int64
	var got *bool
	each(b.Queue(`
		select token, lateack.take_key(queue, id, key, token, seq, case when wait > '0' then clock_timestamp() + wait end)
		from unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::int[], $6::interval[]) o (queue, id, key, token, seq, wait)`,
		column(ops, opQueue), column(ops, opID), column(ops, opKey), column(ops, opToken), column(ops, opSeq),
		column(ops, func(o *op) time.Duration { return o.move.Wait }),
	), []any{&token, &got}, func() { byToken[token].applied, byToken[token].gotKey = got != nil, got != nil && *got })
}

// Join is a cast's wait for others of its queue.
type Join struct {
	// After is the predecessors' ids, sorted and distinct.
	After []string
	// Patience, if positive, is when a held cast comes back in any case.
	Patience time.Duration
	// Grace is when it comes back if a predecessor is unknown to the ledger.
	// Zero makes such a predecessor an error.
	Grace time.Duration
	// Progress is saved with the hold.
	Progress string
}

// Join returns the predecessors' results if all are done. Otherwise it holds the
// cast (ErrHeld), or fails with ErrCancelled because one ended badly, or with
// ErrUnmet. It can also fail as Commit does.
func (c *Claim) Join(ctx context.Context, j Join) (map[string]json.RawMessage, error) {
	if !c.joined {
		var verdict error
		if err := c.s.persist(ctx, func(ctx context.Context) error {
			return pgx.BeginTxFunc(ctx, c.s.chores, pgx.TxOptions{BeginQuery: beginSQL + ";" + txSettings}, func(tx pgx.Tx) (err error) {
				verdict, err = c.join(ctx, tx, j)
				return err
			})
		}); err != nil {
			return nil, err
		} else if verdict != nil {
			return nil, verdict
		}
		c.joined = true
	}
	results := make(map[string]json.RawMessage, len(j.After))
	return results, c.s.persist(ctx, func(ctx context.Context) error {
		var id string
		var result []byte
		b := newBatch()
		each(b.Queue(`select c.id, coalesce(c.result, 'null') from unnest($2::text[]) o (id)
			join lateack.casts c on c.id = o.id and c.queue = $1`, c.Queue, j.After), []any{&id, &result}, func() { results[id] = result })
		return commit(ctx, c.s.chores, b)
	})
}

// join marks each predecessor's row as awaited, making one for those not seen
// yet. That row's lock orders the join against the predecessor's ending: either
// the ending is seen here, or its trigger sees the edge.
func (c *Claim) join(ctx context.Context, tx pgx.Tx, j Join) (verdict, err error) {
	var (
		token          int64
		seq            int32
		cancel         string
		cycle          bool
		pending        int
		bad, neverCame *string
	)
	// One join of a queue at a time, or two could close a cycle and neither see it.
	b := &pgx.Batch{}
	b.Queue(`select pg_advisory_xact_lock(`+joinLockClass+`, hashtext($1))`, c.Queue)
	each(b.Queue(`
		select token, seq, coalesce(cancel, ''), id = any($3) or awaited and exists (
			with recursive upstream (id) as (
				select unnest($3::text[]) collate "C"
				union select w.id from upstream u join lateack.waits w on w.waiter = u.id and w.queue = $2)
			select from upstream where id = $1)
		from lateack.casts where id = $1 and queue = $2 for update`, c.ID, c.Queue, j.After),
		[]any{&token, &seq, &cancel, &cycle}, func() {})
	switch err := tx.SendBatch(ctx, b).Close(); {
	case err != nil:
		return nil, err
	case token != c.token:
		return ErrLost, nil
	case seq != c.seq: // an earlier try, whose answer was lost
		return ErrHeld, nil
	case cancel != "":
		c.Cancel = cancel
		return ErrCancelled, nil
	case cycle:
		return fmt.Errorf("%w: its predecessors form a cycle", ErrUnmet), nil
	}

	if err := tx.QueryRow(ctx, `
		with marked as (
			insert into lateack.casts (queue, id, state, awaited) select $2, id, 'expected', true from unnest($3::text[]) id
			on conflict (id, queue) do update set awaited = true returning id, state),
		edges as (insert into lateack.waits (id, queue, waiter) select id, $2, $1 from marked on conflict do nothing)
		select count(*) filter (where state <> 'done'),
			min(format('predecessor %s ended as %s', id, state)) filter (where state in ('failed', 'cancelled')),
			min(id) filter (where state = 'expected')
		from marked`, c.ID, c.Queue, j.After).Scan(&pending, &bad, &neverCame); err != nil {
		return nil, err
	}
	wait := j.Patience
	switch {
	case bad != nil:
		c.Cancel, verdict = *bad, ErrCancelled
	case neverCame != nil && j.Grace == 0:
		verdict = fmt.Errorf("%w: its predecessor %s never came", ErrUnmet, *neverCame)
	case pending > 0:
		if verdict = ErrHeld; neverCame != nil && (wait <= 0 || j.Grace < wait) {
			wait = j.Grace
		}
	}
	b = &pgx.Batch{}
	b.Queue(`update lateack.casts set pending = $3 where id = $1 and queue = $2`, c.ID, c.Queue, pending)
	if errors.Is(verdict, ErrHeld) {
		b.Queue(`
			with held as (
				update lateack.casts set state = 'held', owner = null, seq = seq + 1, updated_at = now(), progress = nullif($4, ''),
					due_at = case when $3::interval > '0' then clock_timestamp() + $3 end,
					history = lateack.noted(history, lateack.entry('held', attempt, stage, 'for its predecessors'))
				where id = $1 and queue = $2 returning queue, id, due_at)
			insert into lateack.outbox (queue, id, due_at) select * from held where due_at is not null`, c.ID, c.Queue, wait, j.Progress)
	}
	return verdict, tx.SendBatch(ctx, b).Close()
}
