package integration_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// holdBehindAKey leaves casts of those ids in line for the key "k". Its holder waits
// for a retry, and cancelling "holder" hands the key on.
func (r *rig) holdBehindAKey(ids ...string) {
	r.t.Helper()
	p := lateack.NewPipeline("m", stage("only", func(context.Context, *anyCast) error {
		return lateack.RetryAfter(errors.New("later"), time.Hour)
	}))
	p.Ordered = true
	stop := r.consume(1, p)
	defer stop()
	r.cast(lateack.Message{ID: "holder", Key: "k"})
	r.await("holder", ledger.Retrying)
	for _, id := range ids {
		r.cast(lateack.Message{ID: id, Key: "k"})
	}
	r.awaitCount(len(ids), ledger.Held)
}

func (r *rig) cancelHolder() {
	r.t.Helper()
	_, err := r.ledger.Cancel(r.t.Context(), r.queue, "holder")
	r.must(err)
}

func TestAKeysLineMovesAheadOfABacklog(t *testing.T) {
	r := newRig(t)
	const line, backlog = 50, 300
	var ids []string
	for i := range line {
		ids = append(ids, fmt.Sprint("keyed-", i))
	}
	r.holdBehindAKey(ids...)
	r.cast(make([]lateack.Message, backlog)...)
	r.cancelHolder()

	var runs tally
	r.consume(1, lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
		c.SetResult(runs.add("all"))
		return nil
	})))
	// A delivery may be quicker to the slot than the first cast of the line.
	last := string(r.await(ids[line-1], ledger.Done).Result)
	if last != fmt.Sprint(line) && last != fmt.Sprint(line+1) {
		t.Errorf("the last of a line of %d was the cast number %s to run", line, last)
	}
	r.awaitCount(line+backlog, ledger.Done)
}

func TestAResumedCastRetriesLikeAnyOther(t *testing.T) {
	r := newRig(t)
	r.holdBehindAKey("a")
	cfg := r.config(1, lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
		if c.Attempt == 1 {
			return lateack.RetryAfter(errors.New("once"), time.Millisecond)
		}
		return nil
	})))
	cfg.Lease = time.Hour // so that the sweep resends nothing
	r.run(cfg)
	r.cancelHolder()
	equal(t, "events", opsEvents(r.await("a", ledger.Done)), "started held woken resumed retrying resumed done")
}

func TestAResumedCastSurvivesItsConsumersShutdown(t *testing.T) {
	r := newRig(t)
	r.holdBehindAKey("a")
	stop := r.consume(1, lateack.NewPipeline("m", stage("only", func(ctx context.Context, _ *anyCast) error {
		<-ctx.Done()
		return ctx.Err()
	})))
	r.cancelHolder()
	r.await("a", ledger.Running)
	stop()

	cfg := r.config(1, lateack.NewPipeline("m", stage("only", succeed)))
	cfg.Lease = time.Hour
	r.run(cfg)
	equal(t, "events", opsEvents(r.await("a", ledger.Done)), "started held woken resumed released resumed done")
}

func TestAPausedQueueResumesNothing(t *testing.T) {
	r := newRig(t)
	r.holdBehindAKey("a")
	r.must(r.ledger.SetPaused(t.Context(), r.queue, true))
	r.cancelHolder()
	cfg := r.config(1, lateack.NewPipeline("m", stage("only", succeed)))
	cfg.Lease = time.Second
	r.run(cfg)
	// Each heartbeat counts the cast as one to resume.
	first := r.lastHeartbeat()
	testenv.Eventually(t, "more heartbeats", func() bool { return r.lastHeartbeat().Sub(first) > 400*time.Millisecond })
	equal(t, "what it waits for", r.await("a", ledger.Queued).WaitingFor, "its queue to be resumed")

	r.must(r.ledger.SetPaused(t.Context(), r.queue, false))
	r.await("a", ledger.Done)
}

func TestAHeldCastsTimersNeedNoMessage(t *testing.T) {
	r := newRig(t)
	cfg := r.config(1, lateack.NewPipeline("m", stage("only", succeed)))
	cfg.Queues[0].JoinWait = 2 * time.Second
	r.run(cfg)
	r.cast(lateack.Message{ID: "lonely", After: []string{"never"}},
		lateack.Message{ID: "hurried", After: []string{"lonely"}, Deadline: time.Now().Add(2 * time.Second)})
	r.await("lonely", ledger.Dead)
	r.await("hurried", ledger.Failed)
	equal(t, "the outbox was used", r.outboxWasEverUsed(), false)
}

func TestMovingStagesUnderACastNeitherRepeatsNorDropsOne(t *testing.T) {
	t.Parallel()
	for _, deployed := range [][]string{{"notify", "debit", "ship"}, {"debit", "ship", "notify"}} {
		t.Run(fmt.Sprint(deployed), func(t *testing.T) {
			r := newRig(t)
			var runs tally
			pipeline := func(names ...string) lateack.AnyPipeline {
				p := lateack.NewPipeline[any]("m")
				for _, name := range names {
					p.Stages = append(p.Stages, stage(name, func(_ context.Context, c *anyCast) error {
						if name == "notify" && c.Attempt == 1 {
							return lateack.RetryAfter(errors.New("later"), time.Hour)
						}
						runs.add(name)
						return nil
					}))
				}
				return p
			}
			stop := r.consume(1, pipeline("debit", "notify", "ship"))
			r.cast(lateack.Message{ID: "a"})
			r.await("a", ledger.Retrying)
			stop()

			r.consume(1, pipeline(deployed...))
			_, err := r.ledger.Retry(t.Context(), ledger.Filter{Queue: r.queue})
			r.must(err)
			r.await("a", ledger.Done)
			for _, name := range deployed {
				equal(t, "runs of "+name, runs.get(name), 1)
			}
		})
	}
}
