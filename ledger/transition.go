package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// Transition is one change to a claimed cast. Any state but Running gives up the claim.
type Transition struct {
	State State
	Position
	// Data, Outputs and Result are kept as they were if nil.
	Data, Outputs, Result []byte
	// Wait is how long until a queued or retrying cast is due.
	Wait time.Duration
	// FreeKey gives up the key of a queued or retrying cast. Endings and death always do.
	FreeKey bool
	Sends   []Send
	// Event and Detail go into the history, under the stage that the cast was at.
	// The default event is the state.
	Event, Detail string
}

// Commit makes the transition durable, together with its sends. It fails with
// ErrLost, with ErrCancelled if it would make a cancelled cast wait, or with ErrRefused.
func (c *Claim) Commit(ctx context.Context, t Transition) error {
	o := c.moveOp(&t)
	err := c.s.write(ctx, o)
	if err == nil && !o.applied {
		err = c.readBack(ctx, o)
	}
	if err == nil {
		c.moved(o)
	}
	return err
}

func (c *Claim) op(kind opKind) *op {
	return &op{kind: kind, ref: ref{c.Queue, c.ID}, token: c.token, seq: c.seq}
}

func (c *Claim) moveOp(t *Transition) *op {
	o := c.op(opMove)
	move := *t
	move.FreeKey = t.FreeKey || t.State == Dead || t.State.Ended()
	move.Event = entry(cmp.Or(t.Event, string(t.State)), t.Attempt, c.Stage, t.Detail)
	if o.move = &move; move.FreeKey && c.HasKey {
		o.key = c.Key
	}
	o.size = len(t.Data) + len(t.Outputs) + len(t.Result)
	for _, s := range t.Sends {
		o.size += len(s.Body) + len(s.Envelope)
	}
	return o
}

func (c *Claim) moved(o *op) {
	c.s.activity.add(c.Queue, o.move.State)
	c.seq, c.Cancel, c.Position = c.seq+1, o.cancel, o.move.Position
	if o.move.Data != nil {
		c.Data = o.move.Data
	}
	if o.move.Outputs != nil {
		c.Outputs = o.move.Outputs
	}
}

// readBack finds out what became of an op that the fence refused, or whose
// answer was lost. It returns nil if the op has been applied, and ErrRerun if
// not though the claim stands. The row lock waits for a commit in flight.
func (c *Claim) readBack(ctx context.Context, o *op) error {
	var token int64
	var seq int32
	err := c.s.persist(ctx, func(ctx context.Context) error {
		b := newBatch()
		b.Queue(`select token, seq, coalesce(cancel, ''), state = 'running' from lateack.casts where id = $1 and queue = $2 for share`,
			o.ID, o.Queue).QueryRow(func(row pgx.Row) error {
			if err := row.Scan(&token, &seq, &o.cancel, &o.gotKey); !errors.Is(err, pgx.ErrNoRows) {
				return err
			}
			return nil
		})
		return commit(ctx, c.s.chores, b)
	})
	switch {
	case err != nil:
		return err
	case token != o.token:
		return ErrLost
	case seq == o.seq+1:
		return nil
	case o.cancel != "":
		c.Cancel = o.cancel
		return ErrCancelled
	}
	return ErrRerun
}

const moveSQL = `
	update lateack.casts c set seq = c.seq + 1, state = o.state, stage = o.stage, attempt = coalesce(o.attempt, 0), visit = o.visit,
		crashes = coalesce(o.crashes, 0), progress = nullif(o.progress, ''), updated_at = now(),
		error    = coalesce(nullif(o.error, ''), case when o.state = 'cancelled' then c.cancel end),
		cause    = case when o.state = 'dead' then coalesce(o.cause, '') end,
		mourned  = c.mourned or o.mourned is true,
		owner    = case when o.state = 'running' then c.owner end,
		due_at   = case when o.state in ('queued', 'retrying') then clock_timestamp() + coalesce(o.wait, 0) * interval '1 microsecond' end,
		ticket   = case when o.free_key is not true then c.ticket end,
		ended_at = case when ends then now() end,
		body     = case when not ends then c.body end,
		envelope = case when not ends then c.envelope end,
		data     = case when not ends then coalesce(o.data, c.data) end,
		outputs  = case when not ends then coalesce(o.outputs, c.outputs) end,
		result   = coalesce(o.result, c.result),
		history  = lateack.noted(c.history, o.entry)
	from unnest($1::text[], $2::text[], $3::bigint[], $4::int[], $5::text[], $6::text[], $7::int[], $8::int[], $9::int[], $10::text[],
			$11::text[], $12::bigint[], $13::boolean[], $14::bytea[], $15::bytea[], $16::bytea[], $17::text[], $18::text[], $19::boolean[])
		o (queue, id, token, seq, state, stage, attempt, visit, crashes, progress, error, wait, free_key, data, outputs, result, entry, cause, mourned),
		lateral (select o.state in ('done', 'failed', 'cancelled')) e (ends)
	where c.id = o.id and c.queue = o.queue and c.token = o.token and c.seq = o.seq
		and (c.cancel is null or ends or o.state = 'running')
	returning c.token, coalesce(c.cancel, '') as cancel`

// moveAndSendSQL sends only for the casts that passed the fence. A follow-up
// whose id is known with another body goes whole, to become a dead letter.
const moveAndSendSQL = `
	with moved as (` + moveSQL + `),
	sent as (
		insert into lateack.outbox (kind, queue, id, method, body, envelope, due_at)
		select 'message', queue, id, method, body, envelope, clock_timestamp() + delay
		from (select * from unnest($20::bigint[], $21::text[], $22::text[], $23::text[], $24::bytea[], $25::text[], $26::text[],
				$27::text[], $28::text[], $29::interval[], $30::boolean[])
				s (token, queue, id, method, body, envelope, key, grp, parent, delay, is_foreign)
			where token = any(array(select token from moved)) offset 0) s
		where case when is_foreign then true
			else not lateack.enqueue(queue, id, method, coalesce(body, ''), envelope, key, grp, parent, delay) end)
	select * from moved`

func queueMoves(b *pgx.Batch, ops []*op, byToken map[int64]*op) {
	moves := column(ops, func(o *op) *Transition { return o.move })
	sql, args := moveSQL, []any{
		column(ops, opQueue), column(ops, opID), column(ops, opToken), column(ops, opSeq),
		column(moves, func(t *Transition) string { return string(t.State) }),
		column(moves, func(t *Transition) string { return t.Stage }),
		sparse(moves, func(t *Transition) int32 { return int32(t.Attempt) }),
		column(moves, func(t *Transition) int32 { return int32(t.Visit) }),
		sparse(moves, func(t *Transition) int32 { return int32(t.Crashes) }),
		sparse(moves, func(t *Transition) string { return t.Progress }),
		sparse(moves, func(t *Transition) string { return t.Error }),
		sparse(moves, func(t *Transition) int64 { return t.Wait.Microseconds() }),
		sparse(moves, func(t *Transition) bool { return t.FreeKey }),
		sparseBytes(moves, func(t *Transition) []byte { return t.Data }),
		sparseBytes(moves, func(t *Transition) []byte { return t.Outputs }),
		sparseBytes(moves, func(t *Transition) []byte { return t.Result }),
		column(moves, func(t *Transition) string { return t.Event }),
		sparse(ops, opCause),
		sparse(moves, func(t *Transition) bool { return t.Mourned }),
	}
	type send struct {
		*Send
		token int64
	}
	var sends []send
	for _, o := range ops {
		for i := range o.move.Sends {
			sends = append(sends, send{&o.move.Sends[i], o.token})
		}
	}
	if len(sends) > 0 {
		sql, args = moveAndSendSQL, slices.Concat(args, []any{
			column(sends, func(s send) int64 { return s.token }),
			column(sends, func(s send) string { return s.Queue }),
			column(sends, func(s send) string { return s.ID }),
			column(sends, func(s send) string { return s.Method }),
			column(sends, func(s send) []byte { return s.Body }),
			column(sends, func(s send) string { return s.Envelope }),
			column(sends, func(s send) string { return s.Key }),
			column(sends, func(s send) string { return s.Group }),
			column(sends, func(s send) string { return s.Parent }),
			column(sends, func(s send) time.Duration { return s.Delay }),
			column(sends, func(s send) bool { return s.Foreign }),
		})
	}
	var token int64
	var cancel string
	each(b.Queue(sql, args...), []any{&token, &cancel}, func() { byToken[token].applied, byToken[token].cancel = true, cancel })
}
