// Package intake keeps slots supplied: it declares and subscribes to queues,
// subscribes again after every loss, and pauses.
package intake

import (
	"context"
	"sync"

	"github.com/lateack/lateack/executor"
)

// Pool is the slots of one configured queue. A dialect can make several queues of
// the ledger out of one, and those share its slots.
type Pool struct {
	// Name is the configured one.
	Name   string
	Slots  int
	Queues []*Queue

	executor *executor.Executor
	feeds    sync.WaitGroup
}

// Serve keeps the slots supplied until ctx ends, and then waits for them. Call it once.
func (p *Pool) Serve(ctx context.Context) {
	p.executor = executor.New(p.Slots)
	for _, q := range p.Queues {
		for _, s := range q.subscriptions(p) {
			p.feeds.Go(func() { s.run(ctx) })
		}
	}
	p.feeds.Wait()
	p.executor.Drain()
}
