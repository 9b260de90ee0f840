package integration_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func TestAStageThatEmitsTooManyFollowUpsIsDeadAndSendsNone(t *testing.T) {
	r := newRig(t)
	r.consume(1, lateack.NewPipeline("m", stage("fan out", func(_ context.Context, c *anyCast) error {
		for range lateack.MaxFollowUps + 1 {
			c.Emit(lateack.Message{})
		}
		return nil
	})))
	r.cast(lateack.Message{ID: "a"})
	wantText(t, "the cause", r.await("a", ledger.Dead).Error, "limit of 100000 follow-ups")
	equal(t, "the casts", strings.Join(r.knownIDs(), " "), "a")
}

// A bodyWatcher is a stage that notes which bodies it gets, and how many bytes it has at once.
type bodyWatcher struct {
	gate chan struct{}

	mu          sync.Mutex
	bytes, peak int
	arrived     []string
	damaged     []string
}

// watchedBody is a body of about that size, which no other cast has.
func watchedBody(id string, size int) []byte { return bytes.Repeat([]byte(id), size/len(id)) }

func (w *bodyWatcher) run(ctx context.Context, c *lateack.Cast[[]byte]) error {
	w.mu.Lock()
	w.bytes += len(c.Data)
	w.peak = max(w.peak, w.bytes)
	w.arrived = append(w.arrived, c.ID)
	if len(c.Data) == 0 || !bytes.Equal(c.Data, watchedBody(c.ID, len(c.Data))) {
		w.damaged = append(w.damaged, c.ID)
	}
	w.mu.Unlock()

	select {
	case <-w.gate:
	case <-ctx.Done():
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bytes -= len(c.Data)
	return nil
}

func (w *bodyWatcher) bytesNow() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.bytes
}

// runWithinBudget has a slot for every body, so only the budget holds any back. No stage
// returns until the consumer has taken all the messages, and has bytesAtOnce in its stages.
func runWithinBudget(r *rig, budget, bytesAtOnce int, sizes []int) (w *bodyWatcher, ids []string) {
	w = &bodyWatcher{gate: make(chan struct{})}
	cfg := r.config(len(sizes), lateack.NewPipeline("m", lateack.Stage[[]byte]{Name: "watch", Run: w.run}))
	cfg.BodyBudget = int64(budget)
	stop := r.run(cfg)
	for i, size := range sizes {
		id := fmt.Sprintf("body-%03d", i)
		ids = append(ids, id)
		r.cast(lateack.Message{ID: id, Data: watchedBody(id, size)})
	}
	testenv.Eventually(r.t, "the budget to be used", func() bool { return r.Ready(r.queue) == 0 && w.bytesNow() >= bytesAtOnce })
	close(w.gate)
	r.awaitCount(len(sizes), ledger.Done)
	stop()
	equal(r.t, "damaged bodies", fmt.Sprint(w.damaged), "[]")
	return w, ids
}

func TestBodiesInHandlersStayWithinTheBudget(t *testing.T) {
	const size = 64 << 10
	w, _ := runWithinBudget(newRig(t), 3*size, 3*size, slices.Repeat([]int{size}, 24))
	equal(t, "the most bytes at once", w.peak, 3*size)
}

// No two neighbours fit together, so each runs alone. The small ones wait in memory and
// would fit beside one another, and the largest is over the whole budget.
func TestBodiesThatWaitForTheBudgetKeepTheirOrder(t *testing.T) {
	const budget, small, tooLarge = 64 << 10, 1 << 10, 256 << 10
	sizes := []int{budget, small, budget, small, tooLarge, small, budget, budget, small}
	w, ids := runWithinBudget(newRig(t), budget, budget, sizes)
	equal(t, "the order", fmt.Sprint(w.arrived), fmt.Sprint(ids))
	equal(t, "the most bytes at once", w.peak, tooLarge)
}
