package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Send is a message for the outbox.
type Send struct {
	Message
	Delay time.Duration
	// Foreign marks a message that is only published, and is no cast of this ledger.
	Foreign bool
}

const sendWholeSQL = `insert into lateack.outbox (kind, queue, id, method, body, envelope, due_at)
	values ('message', $1, $2, $3, $4, $5, clock_timestamp() + $6::interval)`

// Enqueue records a message in tx, to be published once that commits. It fails
// if the id is known with another method or body.
func Enqueue(ctx context.Context, tx pgx.Tx, s Send) error {
	if s.Foreign {
		_, err := tx.Exec(ctx, sendWholeSQL, s.Queue, s.ID, s.Method, s.Body, s.Envelope, s.Delay)
		return explain(err)
	}
	var ok bool
	err := tx.QueryRow(ctx, `select lateack.enqueue($1, $2, $3, coalesce($4::bytea, ''), $5, $6, $7, $8, $9)`,
		s.Queue, s.ID, s.Method, s.Body, s.Envelope, s.Key, s.Group, s.Parent, s.Delay).Scan(&ok)
	if err == nil && !ok {
		return fmt.Errorf("queue %s already has a different cast with the id %s", s.Queue, s.ID)
	}
	return explain(err)
}

// Resend has the outbox send a known cast to its queue after a delay.
func (s *Session) Resend(ctx context.Context, queue, id string, delay time.Duration) error {
	return s.persist(ctx, func(ctx context.Context) error {
		b := newBatch()
		b.Queue(`insert into lateack.outbox (queue, id, due_at) values ($1, $2, clock_timestamp() + $3::interval)`, queue, id, delay)
		return commit(ctx, s.chores, b)
	})
}

// Outgoing is a row of the outbox that is due.
type Outgoing struct {
	Message
	// Reply, if set, is the callers, one a line, that are to be told State, Error and, in Body, the result.
	Reply string
	// State is empty for a message that is no cast of the ledger.
	State State
	Position
	// Home is the broker queue that takes the casts of Queue.
	Home string
}

// OutboxReady signals when the outbox may have new rows, and at least every second.
func (s *Session) OutboxReady() <-chan struct{} { return s.outboxReady }

// Relay passes a batch of due rows to publish, which returns an error or nil for
// each, and deletes those that were published. The others come again, with
// backoff. It returns how long until more is known to be due.
func (s *Session) Relay(ctx context.Context, publish func([]Outgoing) []error) (time.Duration, error) {
	var (
		due                 []Outgoing
		serials, finished   []int64
		row                 Outgoing
		serial              int64
		stale               bool
		next                = time.Hour
		limited, cancelTake = context.WithTimeout(ctx, s.timeout())
	)
	defer cancelTake()
	b := newBatch()
	// Raising due_at is the lease: no transaction stays open while publishing.
	each(b.Queue(`
		with due as (
			select serial, due_at, coalesce(length(body), (select coalesce(length(c.body), length(c.result))
				from lateack.casts c where c.id = o.id and c.queue = o.queue), 0) as size
			from lateack.outbox o where due_at <= now() and (kind <> 'reply' or queue = any($1))
			order by due_at limit 512 for update skip locked),
		taken as (
			update lateack.outbox set tries = tries + 1, due_at = now() + interval '2 s' * 2 ^ least(tries, 5) * (1 + random() / 2)
			where serial = any(array(select serial from (
				select serial, sum(size) over (order by due_at, serial) - size as before from due) fit where before < 16777216))
			returning *)
		select o.serial, coalesce((select home from lateack.queues where name = o.queue), o.queue), o.queue, o.id, coalesce(o.method, c.method, ''),
			case o.kind when 'cast' then c.body when 'reply' then c.result else o.body end, coalesce(o.envelope, c.envelope, ''),
			case when o.kind = 'reply' then coalesce(c.reply, '') else '' end,
			coalesce(c.state, ''), coalesce(c.stage, ''), coalesce(c.attempt, 0), coalesce(c.error, ''),
			not coalesce(case o.kind when 'message' then true when 'reply' then c.state = 'dead' or c.ended_at is not null
				else c.state in ('queued', 'retrying', 'running') or c.state = 'held' and c.due_at <= now() end, false)
		from taken o left join lateack.casts c on o.kind <> 'message' and c.id = o.id and c.queue = o.queue order by o.serial`, s.queues),
		[]any{&serial, &row.Home, &row.Queue, &row.ID, &row.Method, &row.Body, &row.Envelope, &row.Reply,
			(*string)(&row.State), &row.Stage, &row.Attempt, &row.Error, &stale},
		func() {
			if stale {
				finished = append(finished, serial)
			} else {
				due, serials = append(due, row), append(serials, serial)
			}
		})
	each(b.Queue(`select least(due_at - clock_timestamp(), '1 hour') from lateack.outbox where due_at > now() order by due_at limit 1`),
		[]any{&next}, func() {})
	if err := commit(limited, s.chores, b); err != nil || len(due)+len(finished) == 0 {
		return next, err
	}
	for i, err := range publish(due) {
		if err == nil {
			finished = append(finished, serials[i])
		}
	}

	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second+s.beatInterval())
	defer cancel()
	// A cast for a queue that no consumer of this ledger serves is now the broker's alone,
	// unless it has secrets, which are in no message.
	b = newBatch()
	b.Queue(`
		with sent as (delete from lateack.outbox where serial = any($1) returning kind, queue, id),
		others as materialized (select * from sent where kind = 'cast' and not exists (select from lateack.queues where name = sent.queue))
		delete from lateack.casts c using others o where c.id = o.id and c.queue = o.queue and c.state = 'queued' and c.seq = 0 and not c.awaited
			and strpos(c.envelope, '"secrets":') = 0`,
		finished)
	return 0, commit(limited, s.chores, b)
}

// Callers returns, by cast id, the reply addresses of a queue's casts that have yet to be answered.
func (s *Session) Callers(ctx context.Context, queue string) (map[string]string, error) {
	callers := map[string]string{}
	return callers, s.chore(ctx, func(b *pgx.Batch) {
		var id, reply string
		each(b.Queue(`select id, reply from lateack.casts where queue = $1 and reply is not null and ended_at is null and state <> 'dead'`, queue),
			[]any{&id, &reply}, func() { callers[id] = reply })
	})
}
