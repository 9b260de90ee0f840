package ledger

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/internal/outage"
)

// heartbeat keeps the session alive in the eyes of other consumers. Its one
// connection also holds the session lock and listens, so the loss of either is
// noticed at once.
func (s *Session) heartbeat(ctx context.Context) {
	tracker := outage.New(s.cfg.Logger, "the heartbeat to Postgres")
	for {
		err := s.beatOnOneConnection(ctx, tracker)
		if errors.Is(err, ErrNewerSchema) {
			s.cfg.OnNewerSchema(err)
		}
		if s.health.failed() > s.cfg.Lease {
			// Others may still reach Postgres, so leave them the work that has not started.
			s.cfg.OnPause(s.queues)
			for _, c := range s.open(false) {
				c.interrupt(ErrRerun)
			}
		}
		if !tracker.Wait(ctx, err) {
			return
		}
	}
}

func (s *Session) beatInterval() time.Duration { return min(time.Second, s.cfg.Lease/4) }

func (s *Session) beatOnOneConnection(ctx context.Context, tracker *outage.Tracker) error {
	setup, cancel := context.WithTimeout(ctx, s.timeout())
	defer cancel()
	pooled, err := s.beats.Acquire(setup)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer conn.PgConn().Conn().Close() // a goodbye could hang
	direct, err := isDirect(setup, conn)
	if err == nil && direct {
		_, err = conn.Exec(setup, `listen lateack`)
	}
	for locked := false; err == nil; {
		if locked, err = s.beat(ctx, conn, direct, locked); err == nil {
			tracker.Over()
			err = s.listen(ctx, conn, direct)
		}
	}
	return err
}

// beat renews the lease, buries dead consumers, and fetches operators' orders.
func (s *Session) beat(ctx context.Context, conn *pgx.Conn, direct, locked bool) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, max(s.cfg.Lease/2, 2*time.Second))
	defer cancel()
	if direct && !locked { // our previous connection may still hold the lock
		if err := conn.QueryRow(ctx, `select pg_try_advisory_lock($1)`, s.id).Scan(&locked); err != nil {
			return false, err
		}
	}
	slots := map[string]int{}
	for name, q := range s.cfg.Queues {
		slots[name] = q.Slots
	}
	var paused []string
	var cancelled []int64
	b := newBatch()
	b.Queue(versionSQL).QueryRow(func(row pgx.Row) error { _, err := schemaVersion(row); return err })
	b.Queue(`insert into lateack.consumers (id, name, slots, witnessed, lease) values ($1, $2, $3, $4, $5)
		on conflict (id) do update set beat_at = now(), witnessed = excluded.witnessed`, s.id, s.name, slots, locked, s.cfg.Lease)
	if s.health.mayJudge(s.cfg.Lease) {
		// A frozen consumer's open transactions would block those who take over.
		b.Queue(`
			with gone as (delete from lateack.consumers where id in (
				select id from lateack.consumers where id <> $1 and not lateack.alive(id) for update skip locked) returning id)
			select (select count(pg_terminate_backend(pid)) from pg_stat_activity
				where application_name like 'lateack ' || gone.id || '%' and usename = current_user and xact_start is not null)
			from gone`, s.id)
	}
	b.Queue(`select array(select name from lateack.queues where paused),
		array(select token from lateack.casts where owner = $1 and cancel is not null)`, s.id).
		QueryRow(func(row pgx.Row) error { return row.Scan(&paused, &cancelled) })
	b.Queue(`commit`)
	if err := conn.SendBatch(ctx, b).Close(); err != nil {
		return locked, err
	}
	s.cfg.OnPause(paused)
	s.health.beat(3 * s.beatInterval())
	for _, token := range cancelled {
		if c := s.claim(token); c != nil {
			c.interrupt(ErrCancelled)
		}
	}
	return locked, nil
}

// listen passes on notifications until the next beat is due, or there are orders for it to fetch.
func (s *Session) listen(ctx context.Context, conn *pgx.Conn, direct bool) error {
	wait, cancel := context.WithTimeout(ctx, s.beatInterval())
	defer cancel()
	for {
		signal(s.outboxReady) // also once a beat, in case a notification was missed
		if !direct {
			if !outage.Sleep(wait, 100*time.Millisecond) {
				return ctx.Err()
			}
			continue
		}
		n, err := conn.WaitForNotification(wait)
		switch {
		case errors.Is(wait.Err(), context.DeadlineExceeded):
			return nil
		case err != nil:
			return err
		case n != nil && n.Payload != "outbox":
			return nil
		}
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Healthy reports whether the session's latest heartbeat succeeded, within a lease.
func (s *Session) Healthy() bool {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	return !s.health.trouble.After(s.health.last) && time.Since(s.health.last) < s.cfg.Lease
}

// health is the record of the heartbeat.
type health struct {
	mu      sync.Mutex
	last    time.Time // of a beat that succeeded
	trouble time.Time // of one that failed or was late
	next    chan struct{}
}

func (h *health) beat(lateAfter time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if !h.last.IsZero() && now.Sub(h.last) > lateAfter {
		h.trouble = now
	}
	h.last = now
	if h.next != nil {
		close(h.next)
		h.next = nil
	}
}

// failed returns for how long there has been no beat.
func (h *health) failed() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.trouble = time.Now()
	return time.Since(h.last)
}

// mayJudge reports whether this session may take another for dead. After
// trouble of its own it waits a lease, since the other probably had the same.
func (h *health) mayJudge(lease time.Duration) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Since(h.trouble) > lease && (h.last.IsZero() || time.Since(h.last) < lease)
}

func (h *health) awaitBeatAfter(ctx context.Context, t time.Time) error {
	h.mu.Lock()
	if h.last.After(t) {
		h.mu.Unlock()
		return nil
	}
	if h.next == nil {
		h.next = make(chan struct{})
	}
	next := h.next
	h.mu.Unlock()
	select {
	case <-next:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// troubledSince waits for the next beat, and reports whether Postgres has been away since t.
func (h *health) troubledSince(ctx context.Context, t time.Time) bool {
	if h.awaitBeatAfter(ctx, time.Now()) != nil {
		return true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.trouble.After(t)
}
