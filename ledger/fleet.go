package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// This file is what a session can learn of other consumers.

var errOtherVirtualHost = errors.New("a queue of the ledger must be on one virtual host; use another queue name or another database")

// checkVirtualHost refuses to share a queue's casts with what is really another queue of the same name.
func (s *Session) checkVirtualHost(ctx context.Context) error {
	if s.cfg.VirtualHost == "" {
		return nil
	}
	var queue, consumer, vhost string
	err := s.chores.QueryRow(ctx, sql("find_other_vhost"), s.queues, s.cfg.VirtualHost).Scan(&queue, &consumer, &vhost)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("the consumer %s serves the queue %s on the virtual host %q, and this one is on %q: %w",
		consumer, queue, vhost, s.cfg.VirtualHost, errOtherVirtualHost)
}

// StagesElsewhere returns the Served.StageNames of a queue for each other live consumer of it.
func (s *Session) StagesElsewhere(ctx context.Context, queue string) ([]map[string][][]string, error) {
	var all []map[string][][]string
	err := s.persistBatch(ctx, func(b *pgx.Batch) {
		b.Queue(sql("read_other_consumers_stages"), s.id, queue).Query(func(rows pgx.Rows) (err error) {
			all, err = pgx.CollectRows(rows, pgx.RowTo[map[string][][]string])
			return err
		})
	})
	return all, err
}

// Uptime returns the session's id, and how long it has been since its first heartbeat.
func (s *Session) Uptime() (id int64, uptime time.Duration) {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	return s.id, time.Since(s.health.firstBeat)
}

// Death estimates, to within a heartbeat, the Uptime that the session id had when it died. It
// also reports whether, since the session earlier died, another consumer of the queue has
// died that had not just started a suspect.
func (s *Session) Death(ctx context.Context, queue string, id, earlier int64) (lifetime time.Duration, othersDied bool, err error) {
	err = s.persistBatch(ctx, func(b *pgx.Batch) { scanInto(b.Queue(sql("read_death"), id, earlier, queue), &lifetime, &othersDied) })
	return lifetime + s.beatInterval()/2, othersDied, err
}
