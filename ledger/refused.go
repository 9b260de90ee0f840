package ledger

import (
	"maps"
	"sync"
	"time"
)

const (
	firstRefusalWait   = time.Second
	longestRefusalWait = time.Minute
	// maxRefusedCasts bounds the list when Postgres refuses every row, as on a full disk.
	maxRefusedCasts = 1000
)

// refusedCasts is the casts that a session leaves alone for a while, because Postgres
// would not write their rows. For that same reason the wait cannot be kept in the ledger.
type refusedCasts struct {
	mu     sync.Mutex
	byCast map[ref]refusalWait
}

type refusalWait struct {
	length time.Duration
	until  time.Time
}

// add starts a cast's wait, which is twice as long as its last if that was recent.
func (r *refusedCasts) add(cast ref, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetOld(now)
	last, known := r.byCast[cast]
	if !known && len(r.byCast) >= maxRefusedCasts {
		return
	}
	if r.byCast == nil {
		r.byCast = map[ref]refusalWait{}
	}
	length := min(max(2*last.length, firstRefusalWait), longestRefusalWait)
	r.byCast[cast] = refusalWait{length: length, until: now.Add(length)}
}

// waiting returns the casts whose wait is not over.
func (r *refusedCasts) waiting(now time.Time) []ref {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetOld(now)
	var casts []ref
	for cast, wait := range r.byCast {
		if now.Before(wait.until) {
			casts = append(casts, cast)
		}
	}
	return casts
}

// forgetOld drops the casts that have not been refused again since their wait, and so have most likely moved on.
func (r *refusedCasts) forgetOld(now time.Time) {
	maps.DeleteFunc(r.byCast, func(_ ref, wait refusalWait) bool { return now.Sub(wait.until) > 2*longestRefusalWait })
}

// refusedColumns returns the queues and the ids of the casts that a statement is to pass over.
func (s *Session) refusedColumns() (queues, ids []string) {
	casts := s.refused.waiting(time.Now())
	return column(casts, refQueue), column(casts, refID)
}
