package ledger

import (
	"cmp"
	"context"
	"errors"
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

// op returns the claim's next op, in the place of the last unless a writer may still have that.
func (c *Claim) op(kind opKind) *op {
	if c.last == nil || c.last.abandoned {
		c.last = &op{done: make(chan error, 1)}
	}
	*c.last = op{kind: kind, ref: ref{c.Queue, c.ID}, token: c.token, seq: c.seq, done: c.last.done}
	return c.last
}

func (c *Claim) moveOp(t *Transition) *op {
	o := c.op(opMove)
	o.move = *t
	o.move.Event = entry(cmp.Or(t.Event, string(t.State)), t.Attempt, c.Stage, t.Detail)
	if c.HasKey && (t.FreeKey || t.State == Dead || t.State.Ended()) {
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

func moveSQL(moves string) string {
	return `
	update lateack.casts c set seq = c.seq + 1, state = o.state, stage = o.stage, attempt = coalesce(o.attempt, 0), visit = o.visit,
		crashes = coalesce(o.crashes, 0), progress = nullif(o.progress, ''), updated_at = now(),
		error    = coalesce(nullif(o.error, ''), case when o.state = 'cancelled' then c.cancel end),
		cause    = case when o.state = 'dead' then coalesce(o.cause, '') end,
		mourned  = c.mourned or o.mourned is true,
		owner    = case when o.state = 'running' then c.owner end,
		due_at   = case when o.state in ('queued', 'retrying') then clock_timestamp() + coalesce(o.wait, 0) * interval '1 microsecond' end,
		ticket   = case when not (ends or o.state = 'dead' or o.free_key is true) then c.ticket end,
		ended_at = case when ends then now() end,
		body     = case when not ends then c.body end,
		envelope = case when not ends then c.envelope end,
		data     = case when not ends then coalesce(o.data, c.data) end,
		outputs  = case when not ends then coalesce(o.outputs, c.outputs) end,
		result   = coalesce(o.result, c.result),
		history  = lateack.noted(c.history, o.entry)
	from ` + moves + ` o, lateral (select o.state in ('done', 'failed', 'cancelled')) e (ends)
	where c.id = o.id and c.queue = o.queue and c.token = o.token and c.seq = o.seq
		and (c.cancel is null or ends or o.state = 'running')
	returning c.token, coalesce(c.cancel, '') as cancel`
}

// moveAndSendSQL sends only for the casts that passed the fence. A follow-up
// whose id is known with another body goes whole, to become a dead letter.
func moveAndSendSQL(move, sends string) string {
	return `
	with moved as (` + move + `),
	sent as (
		insert into lateack.outbox (kind, queue, id, method, body, envelope, due_at)
		select 'message', queue, id, method, body, envelope, clock_timestamp() + delay
		from (select * from ` + sends + ` s where token = any(array(select token from moved)) offset 0) s
		where case when is_foreign then true
			else not lateack.enqueue(queue, id, method, coalesce(body, ''), envelope, key, grp, parent, delay) end)
	select * from moved`
}

func queueMoves(b *pgx.Batch, ops []*op, byToken map[int64]*op) {
	var args []any
	moves := relation{args: &args}
	moves.add(
		field{"queue", "text", column(ops, opQueue)},
		field{"id", "text", column(ops, opID)},
		field{"token", "bigint", column(ops, opToken)},
		field{"seq", "int", column(ops, opSeq)},
		field{"state", "text", column(ops, func(o *op) string { return string(o.move.State) })},
		field{"stage", "text", column(ops, func(o *op) string { return o.move.Stage })},
		field{"visit", "int", column(ops, func(o *op) int32 { return int32(o.move.Visit) })},
		field{"entry", "text", column(ops, func(o *op) string { return o.move.Event })})
	moves.add(
		field{"data", "bytea", sparseBytes(ops, func(o *op) []byte { return o.move.Data })},
		field{"outputs", "bytea", sparseBytes(ops, func(o *op) []byte { return o.move.Outputs })},
		field{"result", "bytea", sparseBytes(ops, func(o *op) []byte { return o.move.Result })})
	moves.add(
		field{"attempt", "int", sparse(ops, func(o *op) int32 { return int32(o.move.Attempt) })},
		field{"crashes", "int", sparse(ops, func(o *op) int32 { return int32(o.move.Crashes) })},
		field{"progress", "text", sparse(ops, func(o *op) string { return o.move.Progress })},
		field{"error", "text", sparse(ops, func(o *op) string { return o.move.Error })},
		field{"cause", "text", sparse(ops, opCause)},
		field{"wait", "bigint", sparse(ops, func(o *op) int64 { return o.move.Wait.Microseconds() })},
		field{"free_key", "boolean", sparse(ops, func(o *op) bool { return o.move.FreeKey })},
		field{"mourned", "boolean", sparse(ops, func(o *op) bool { return o.move.Mourned })})
	sql := moveSQL(moves.sql())

	type send struct {
		*Send
		token int64
	}
	var all []send
	for _, o := range ops {
		for i := range o.move.Sends {
			all = append(all, send{&o.move.Sends[i], o.token})
		}
	}
	if len(all) > 0 {
		sends := relation{args: &args}
		sends.add(
			field{"token", "bigint", column(all, func(s send) int64 { return s.token })},
			field{"queue", "text", column(all, func(s send) string { return s.Queue })},
			field{"id", "text", column(all, func(s send) string { return s.ID })},
			field{"method", "text", column(all, func(s send) string { return s.Method })},
			field{"body", "bytea", column(all, func(s send) []byte { return s.Body })},
			field{"envelope", "text", column(all, func(s send) string { return s.Envelope })},
			field{"key", "text", column(all, func(s send) string { return s.Key })},
			field{"grp", "text", column(all, func(s send) string { return s.Group })},
			field{"parent", "text", column(all, func(s send) string { return s.Parent })},
			field{"delay", "interval", column(all, func(s send) time.Duration { return s.Delay })},
			field{"is_foreign", "boolean", column(all, func(s send) bool { return s.Foreign })})
		sql = moveAndSendSQL(sql, sends.sql())
	}
	queueFenced(b, sql, args, byToken)
}

// queueFenced adds a statement that returns the token of each op it applied, and its cast's cancel.
func queueFenced(b *pgx.Batch, sql string, args []any, byToken map[int64]*op) {
	var token int64
	var cancel string
	each(b.Queue(sql, args...), []any{&token, &cancel}, func() { byToken[token].applied, byToken[token].cancel = true, cancel })
}
