package admission

import (
	"context"
	"math"

	"golang.org/x/sync/semaphore"

	"github.com/lateack/lateack/internal/flow"
)

// A Gate keeps the tries of casts that are suspected of crashes apart from
// others. A process has one, for all its queues.
type Gate struct {
	suspects *semaphore.Weighted // held by the one suspect that is running
	process  *semaphore.Weighted // each try holds a share; one that runs alone holds them all
}

const allShares = math.MaxInt32

// NewGate returns a gate with nothing running.
func NewGate() *Gate {
	return &Gate{suspects: semaphore.NewWeighted(1), process: semaphore.NewWeighted(allShares)}
}

// Enter waits until a try with that isolation may run, or ctx ends. If it returns nil, call Leave after the try.
func (g *Gate) Enter(ctx context.Context, isolation flow.Isolation) error {
	if isolation == flow.WithOthers {
		return g.process.Acquire(ctx, 1)
	}
	if err := g.suspects.Acquire(ctx, 1); err != nil {
		return err
	}
	err := g.process.Acquire(ctx, sharesFor(isolation))
	if err != nil {
		g.suspects.Release(1)
	}
	return err
}

// Leave ends a try that entered with that isolation.
func (g *Gate) Leave(isolation flow.Isolation) {
	g.process.Release(sharesFor(isolation))
	if isolation != flow.WithOthers {
		g.suspects.Release(1)
	}
}

func sharesFor(isolation flow.Isolation) int64 {
	if isolation == flow.Alone {
		return allShares
	}
	return 1
}
