package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// releaseSQL takes the running casts of the queues $1 that match where from
// their owner, and sends them through the outbox.
func releaseSQL(where, crashes, why string) string {
	return `
		with released as (
			update lateack.casts set state = 'queued', owner = null, token = 0, due_at = now(), updated_at = now(),
				crashes = crashes + ` + crashes + `, history = lateack.noted(history, lateack.entry('released', attempt, stage, '` + why + `'))
			where ctid = any(array(select ctid from lateack.casts c
				where c.queue = any($1) and c.state = 'running' and c.ended_at is null and ` + where + ` for update skip locked))
			returning queue, id)
		insert into lateack.outbox (queue, id) select * from released`
}

// chore runs the statements that queue adds, in one transaction, once.
func (s *Session) chore(ctx context.Context, queue func(*pgx.Batch)) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout())
	defer cancel()
	b := newBatch()
	queue(b)
	return commit(ctx, s.chores, b)
}

// Reconcile releases the casts of dead consumers, and squares this session's
// claims with the ledger: a try whose claim is gone is interrupted, and a claim
// that was committed after we had given up on it is released. It also saves the
// counts for [Ledger.Activity].
func (s *Session) Reconcile(ctx context.Context) error {
	return errors.Join(s.squareClaims(ctx), s.saveActivity(ctx))
}

func (s *Session) squareClaims(ctx context.Context) error {
	believed, owned := s.open(true), map[int64]bool{}
	if err := s.chore(ctx, func(b *pgx.Batch) {
		var token int64
		each(b.Queue(`select token from lateack.casts where queue = any($1) and state = 'running' and ended_at is null and owner = $2`,
			s.queues, s.id), []any{&token}, func() { owned[token] = true })
	}); err != nil {
		return err
	}
	for _, c := range believed {
		if !owned[c.token] {
			c.interrupt(ErrLost) // or it has just been given up, and then nothing is running
		}
	}
	var forgotten []int64
	for token := range owned {
		if s.claim(token) == nil {
			forgotten = append(forgotten, token)
		}
	}
	return s.chore(ctx, func(b *pgx.Batch) {
		b.Queue(releaseSQL(`c.token = any($2)`, "0", "its claim was abandoned"), s.queues, forgotten)
		if s.health.mayJudge(s.cfg.Lease) {
			b.Queue(releaseSQL(`c.owner <> $2 and not exists (select from lateack.consumers where id = c.owner)`, "1", "its owner died"),
				s.queues, s.id)
		}
		// A write of ours that was cut off half-way keeps its locks until the server notices.
		b.Queue(`select pg_terminate_backend(pid) from pg_stat_activity where application_name = $1 and usename = current_user
			and wait_event = 'ClientRead' and xact_start < now() - $2::interval`, s.tag(), s.timeout())
	})
}

// ResendOverdue sends, through the outbox, up to limit casts of a queue that
// have been due for longer than overdue, in case the broker lost its copy. It returns how many.
func (s *Session) ResendOverdue(ctx context.Context, queue string, overdue time.Duration, limit int) (n int, err error) {
	err = s.chore(ctx, func(b *pgx.Batch) {
		each(b.Queue(`
			with overdue as (
				update lateack.casts set due_at = now(), history = lateack.noted(history, lateack.entry('resent', attempt, stage, null))
				where ctid = any(array(select ctid from lateack.casts c
					where queue = $1 and state in ('queued', 'retrying') and ended_at is null and due_at < now() - $2::interval
						and not exists (select from lateack.outbox o where o.id = c.id and o.queue = c.queue and o.due_at < now() + '2 min')
					limit $3 for update skip locked))
				returning queue, id),
			sent as (insert into lateack.outbox (queue, id) select * from overdue)
			select count(*) from overdue`, queue, overdue, limit), []any{&n}, func() {})
	})
	return n, err
}

const pruneBatch = 2000

// Prune deletes one batch of a queue's casts that ended longer ago than
// retention, and reports whether there may be more. It keeps those that a join
// or the outbox still needs.
func (s *Session) Prune(ctx context.Context, queue string, retention time.Duration) (more bool, err error) {
	// Going by ctid skips a row that a join has just marked.
	const unneeded = ` and not (awaited and exists (select from lateack.waits w where w.id = c.id and w.queue = c.queue))
		and not (reply is not null and exists (select from lateack.outbox o where o.id = c.id and o.queue = c.queue))`
	err = s.chore(ctx, func(b *pgx.Batch) {
		each(b.Queue(`
			with gone as (delete from lateack.casts where ctid = any(array(select ctid from lateack.casts c
				where queue = $1 and ended_at < now() - $2::interval`+unneeded+` order by ended_at limit $3 for update skip locked)) returning 1)
			select count(*) = $3 from gone`, queue, retention, pruneBatch), []any{&more}, func() {})
		b.Queue(`delete from lateack.casts where ctid = any(array(select ctid from lateack.casts c
			where queue = $1 and state = 'expected' and ended_at is null and created_at < now() - $2::interval`+unneeded+`
			limit $3 for update skip locked))`, queue, retention, pruneBatch)
		b.Queue(`delete from lateack.activity where minute < now() - interval '25 hours'`)
		b.Queue(`delete from lateack.cancelled_groups where created_at < now() - $1::interval`, retention)
	})
	return more, err
}
