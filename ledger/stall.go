package ledger

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/jackc/pgx/v5"
)

// A failure is an error of a write.
type failure struct {
	err error
	at  time.Time
}

func (s *Session) noteFailure(err error) {
	if err != nil {
		s.lastFailure.Store(&failure{err: err, at: time.Now()})
	}
}

// Obstacle says what in Postgres may have kept the session's claims, commits and
// transactional stages from finishing for so long. It returns "" if it finds nothing.
func (s *Session) Obstacle(ctx context.Context, stalledFor time.Duration) string {
	var lock string
	// If this fails too, the failure of a write says more.
	_ = s.chore(ctx, func(b *pgx.Batch) {
		b.Queue(sql("use_login_role"))
		scanInto(b.Queue(sql("find_lock_wait"), s.tag()+" ", stalledFor/2), &lock)
	})
	last := s.lastFailure.Load()
	pool := s.stages.Stat()
	switch {
	case lock != "":
		return "a transactional stage is waiting for " + lock
	case last != nil && time.Since(last.at) < stalledFor && contended(last.err):
		return "another transaction has locked rows of the ledger"
	case last != nil && time.Since(last.at) < stalledFor:
		return fmt.Sprint("writing to the ledger fails: ", last.err)
	case pool.AcquiredConns() >= pool.MaxConns():
		return fmt.Sprintf("all %d connections of the stages' pool are in use; does a transactional stage wait for a second one?", pool.MaxConns())
	}
	return ""
}

// SetStalled has the heartbeat tell operators why a queue's casts are not advancing
// in this process. An empty reason takes that back.
func (s *Session) SetStalled(queue, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reason == "" {
		delete(s.stalls, queue)
	} else {
		s.stalls[queue] = reason
	}
}

func (s *Session) currentStalls() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.stalls)
}
