package intake

import (
	"context"
	"sync"

	"go.uber.org/zap"

	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/internal/wire"
)

// Budget bounds the bytes of the bodies that a process works on at once.
type Budget struct {
	limit   int64
	parking *outage.Tracker

	mu    sync.Mutex
	used  int64
	freed chan struct{} // closed when used next goes down; nil until someone waits
}

// NewBudget returns nil if limit is 0.
func NewBudget(limit int64, log *zap.Logger) *Budget {
	if limit == 0 {
		return nil
	}
	return &Budget{limit: limit, parking: outage.New(log, "keeping a body beyond the budget in a temporary file")}
}

// tryTake takes size bytes if they fit. Otherwise it returns a channel that is closed when they might.
// A body larger than the whole budget runs by itself.
func (b *Budget) tryTake(size int64) (freed <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used == 0 || b.used+size <= b.limit {
		b.used += size
		return nil
	}
	if b.freed == nil {
		b.freed = make(chan struct{})
	}
	return b.freed
}

func (b *Budget) take(ctx context.Context, size int64) error {
	for {
		freed := b.tryTake(size)
		if freed == nil {
			return nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (b *Budget) giveBack(size int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= size
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}

// resume calls a queue's Resume, unless the budget is used up. The size of a cast's body
// is known only once it is claimed, so until then the largest possible is set aside, even
// if that overdraws the budget. It never waits, since it has a slot that those who hold
// the budget may need.
func (b *Budget) resume(q *Queue) bool {
	if b == nil {
		return q.Resume(func(int) {})
	}
	taken := int64(wire.MaxDataSize)
	b.mu.Lock()
	hasRoom := b.used <= b.limit
	if hasRoom {
		b.used += taken
	}
	b.mu.Unlock()
	if !hasRoom {
		return false
	}
	defer func() { b.giveBack(taken) }()
	return q.Resume(func(bodySize int) {
		b.giveBack(taken - int64(bodySize))
		taken = int64(bodySize)
	})
}
