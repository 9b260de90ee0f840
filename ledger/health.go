package ledger

import (
	"context"
	"sync"
	"time"
)

// Healthy reports whether the session's latest heartbeat succeeded, within a lease.
func (s *Session) Healthy() bool {
	h := &s.health
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.lastTrouble.After(h.lastBeat) && time.Since(h.lastBeat) < s.cfg.Lease
}

// mayPresumeOthersDead is false for a lease after any trouble of this session's
// own. If Postgres was away, the other consumers could not renew their leases either.
func (s *Session) mayPresumeOthersDead() bool {
	h := &s.health
	h.mu.Lock()
	defer h.mu.Unlock()
	beating := h.lastBeat.IsZero() || time.Since(h.lastBeat) < s.cfg.Lease
	return beating && time.Since(h.lastTrouble) > s.cfg.Lease
}

// health is the record of the heartbeat.
type health struct {
	mu          sync.Mutex
	firstBeat   time.Time
	lastBeat    time.Time     // that succeeded
	lastTrouble time.Time     // when one failed or was late
	nextBeat    chan struct{} // closed at the next beat; nil until someone waits
}

func (h *health) beat(lateAfter time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if !h.lastBeat.IsZero() && now.Sub(h.lastBeat) > lateAfter {
		h.lastTrouble = now
	}
	if h.firstBeat.IsZero() {
		h.firstBeat = now
	}
	h.lastBeat = now
	if h.nextBeat != nil {
		close(h.nextBeat)
		h.nextBeat = nil
	}
}

// failed returns for how long there has been no beat.
func (h *health) failed() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastTrouble = time.Now()
	return time.Since(h.lastBeat)
}

func (h *health) awaitBeatAfter(ctx context.Context, t time.Time) error {
	h.mu.Lock()
	if h.lastBeat.After(t) {
		h.mu.Unlock()
		return nil
	}
	if h.nextBeat == nil {
		h.nextBeat = make(chan struct{})
	}
	nextBeat := h.nextBeat
	h.mu.Unlock()
	select {
	case <-nextBeat:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// isInTrouble reports whether the latest beat failed.
func (h *health) isInTrouble() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastTrouble.After(h.lastBeat)
}

func (h *health) hadTroubleAfter(t time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastTrouble.After(t)
}

// troubledSince waits for the next beat, and reports whether Postgres has been away since t.
func (h *health) troubledSince(ctx context.Context, t time.Time) bool {
	return h.awaitBeatAfter(ctx, time.Now()) != nil || h.hadTroubleAfter(t)
}
