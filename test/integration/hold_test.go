package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func TestARetryFreesItsKeyUnlessOrdered(t *testing.T) {
	t.Parallel()
	for _, ordered := range []bool{false, true} {
		t.Run(fmt.Sprint("ordered=", ordered), func(t *testing.T) {
			r := newRig(t)
			var runs tally
			p := lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
				if c.ID == "a" && c.Attempt == 1 {
					return lateack.RetryAfter(errors.New("later"), time.Hour)
				}
				c.SetResult(runs.add("finished"))
				return nil
			}))
			p.Ordered, p.Key = ordered, func(c *anyCast) (string, error) { return c.Data.(string), nil }
			r.consume(2, p)
			r.cast(lateack.Message{ID: "a", Data: "k"})
			r.await("a", ledger.Retrying)
			want, waiting := "312", ledger.Done
			if ordered {
				want, waiting = "123", ledger.Held
			}
			for _, id := range []string{"b", "c"} {
				r.cast(lateack.Message{ID: id, Data: "k"})
				if c := r.await(id, waiting); ordered {
					equal(t, "what it waits for", c.WaitingFor, "its key, held by a")
				}
			}
			_, err := r.ledger.Retry(t.Context(), ledger.Filter{Queue: r.queue})
			r.must(err)
			got := ""
			for _, id := range []string{"a", "b", "c"} {
				got += string(r.await(id, ledger.Done).Result)
			}
			equal(t, "the order of finishing", got, want)
		})
	}
}

func TestACrowdedKeyHoldsNoSlot(t *testing.T) {
	r := newRig(t)
	const crowd = 10_000
	r.consume(256, lateack.NewPipeline("m", stage("only", func(ctx context.Context, c *anyCast) error {
		if c.Key == "crowded" {
			<-ctx.Done()
		}
		return ctx.Err()
	})))
	r.cast(append(slices.Repeat([]lateack.Message{{Key: "crowded"}}, crowd), lateack.Message{ID: "other", Key: "other"})...)
	r.await("other", ledger.Done)
	r.awaitCount(crowd-1, ledger.Held)
}

func TestAJoinOfMoreIDsThanFitInAFrame(t *testing.T) {
	r := newRig(t)
	r.consume(256, lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
		sum := 1
		for _, result := range c.After {
			sum += len(result)
		}
		c.SetResult(sum)
		return nil
	})))
	join, parts := lateack.Message{ID: "join"}, make([]lateack.Message, 10_000)
	for i := range parts {
		parts[i].ID = fmt.Sprintf("part-%020d", i)
		join.After = append(join.After, parts[i].ID)
	}
	r.cast(join)
	r.await("join", ledger.Held)
	r.cast(parts...)
	equal(t, "the result", string(r.await("join", ledger.Done).Result), "10001")
	equal(t, "edges left", r.joinEdges(), 0)
}

func TestAJoinThatCannotBeMetEndsVisibly(t *testing.T) {
	r := newRig(t)
	var runs tally
	cfg := r.config(4, lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
		if n := runs.add(c.ID); c.ID == "failing" {
			return lateack.Fail(errors.New("no"))
		} else if (c.ID == "mended" || c.ID == "discarded") && n == 1 {
			return lateack.Permanent(errors.New("a bug"))
		}
		return nil
	})))
	cfg.Queues[0].JoinWait = 200 * time.Millisecond
	r.run(cfg)
	after := func(id string, ids ...string) lateack.Message { return lateack.Message{ID: id, After: ids} }
	r.cast(after("mended"), after("discarded"), after("failing"))
	r.awaitCount(2, ledger.Dead)
	r.await("failing", ledger.Failed)
	r.cast(after("patient", "mended"), after("orphan", "discarded"), after("doomed", "failing", "mended"), after("lonely", "ghost"), after("self", "self"))
	r.await("doomed", ledger.Cancelled)
	for id, cause := range map[string]string{"lonely": "ghost never came", "self": "cycle"} {
		if c := r.await(id, ledger.Dead); !strings.Contains(c.Error, cause) {
			t.Errorf("%s: the cause is %q", id, c.Error)
		}
	}
	equal(t, "what it waits for", r.await("patient", ledger.Held).WaitingFor, "1 of its predecessors, such as mended (dead)")
	_, err := r.ledger.Replay(t.Context(), ledger.Filter{Queue: r.queue, IDs: []string{"mended"}}, ledger.ReplayOptions{})
	r.must(err)
	_, err = r.ledger.Discard(t.Context(), ledger.Filter{Queue: r.queue, IDs: []string{"discarded"}})
	r.must(err)
	r.await("patient", ledger.Done)
	r.await("orphan", ledger.Cancelled)
}

func TestOneCastOfACycleIsADeadLetter(t *testing.T) {
	r := newRig(t)
	r.consume(4, lateack.NewPipeline("m", stage("only", succeed)))
	for i := range 4 {
		r.cast(lateack.Message{ID: fmt.Sprint(i), After: []string{fmt.Sprint((i + 1) % 4)}})
	}
	r.awaitCount(3, ledger.Held)
	r.awaitCount(1, ledger.Dead)
	_, err := r.ledger.Discard(t.Context(), ledger.Filter{Queue: r.queue})
	r.must(err)
	r.awaitCount(4, ledger.Cancelled)
}

// Random graphs with keys, retries, duplicates and cancellations, on three
// consumers. The handlers keep their own account, and the ledger is only asked for endings.
func TestRandomGraphsWakeEachCastOnce(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r, rng := newRig(t), rand.New(rand.NewPCG(seed, 0))
			const size = 200
			graph, stumbles := map[string]lateack.Message{}, map[string]bool{}
			var messages []lateack.Message
			for i := range size {
				m := lateack.Message{ID: fmt.Sprint(i), Key: []string{"", "a", "b", "c"}[rng.IntN(4)]}
				for range min(i, rng.IntN(3)) {
					m.After = append(m.After, fmt.Sprint(rng.IntN(i)))
				}
				graph[m.ID], stumbles[m.ID] = m, rng.IntN(5) == 0
				messages = append(messages, slices.Repeat([]lateack.Message{m}, 1+rng.IntN(5)/4)...)
			}
			rng.Shuffle(len(messages), func(i, j int) { messages[i], messages[j] = messages[j], messages[i] })

			var mu sync.Mutex
			inKey, succeeded := map[string]string{}, map[string]int{}
			p := lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
				mu.Lock()
				defer mu.Unlock()
				for _, id := range graph[c.ID].After {
					if succeeded[id] == 0 || string(c.After[id]) != `"`+id+`"` {
						t.Errorf("%s started without its predecessor %s", c.ID, id)
					}
				}
				if c.Key != "" && inKey[c.Key] != "" {
					t.Errorf("%s and %s overlap in the key %s", c.ID, inKey[c.Key], c.Key)
				}
				inKey[c.Key] = c.ID
				mu.Unlock()
				time.Sleep(2 * time.Millisecond) // the work, and the chance to overlap
				mu.Lock()
				if inKey[c.Key] = ""; stumbles[c.ID] && c.Attempt == 1 {
					return errors.New("once")
				}
				succeeded[c.ID]++
				c.SetResult(c.ID)
				return nil
			}))
			p.Retry.Initial, p.Ordered = time.Millisecond, seed%2 == 1
			cfg := r.config(8, p)
			cfg.Logger = zaptest.NewLogger(t, zaptest.Level(zap.ErrorLevel))
			cfg.Lease = time.Hour // so that the sweep resends nothing to cover for a missed wake-up
			for range 3 {
				r.run(cfg)
			}
			cancelled := map[string]bool{}
			for batch := range slices.Chunk(messages, 20) {
				r.cast(batch...)
				id := fmt.Sprint(size/4 + rng.IntN(size*3/4))
				cancelled[id] = true
				_, err := r.ledger.Cancel(t.Context(), r.queue, id)
				r.must(err)
			}
			testenv.Eventually(t, "every cast to end", func() bool {
				return r.countWhere(ledger.Filter{}, func(c ledger.Cast) bool { return c.State.Ended() }) == size
			})

			mu.Lock()
			defer mu.Unlock()
			states := map[string]ledger.State{}
			for c, err := range r.ledger.List(t.Context(), ledger.Filter{Queue: r.queue}) {
				r.must(err)
				states[c.ID] = c.State
			}
			for id, m := range graph {
				blocked := slices.ContainsFunc(m.After, func(id string) bool { return states[id] != ledger.Done })
				if done := states[id] == ledger.Done; done && blocked || !done && !blocked && !cancelled[id] || done != (succeeded[id] == 1) {
					t.Errorf("%s is %s after %d successes (blocked %v, cancelled %v)", id, states[id], succeeded[id], blocked, cancelled[id])
				}
			}
			equal(t, "keys still held", r.keyPositions(), 0)
		})
	}
}

func TestADelayedJoinKeepsItsPredecessorsFromRetention(t *testing.T) {
	r := newRig(t)
	cfg := r.config(2, lateack.NewPipeline("m", stage("only", succeed)))
	cfg.Retention, cfg.Lease = time.Millisecond, 2*time.Second
	r.run(cfg)
	r.exec(`select lateack.cast($1, 'm', id => 'join', after => '{early}', delay => '1 day')`, r.queue)
	r.await("join", ledger.Held)
	r.cast(lateack.Message{ID: "early"})
	r.await("early", ledger.Done)
	_, err := r.pub.Call(t.Context(), lateack.Message{ID: "later"})
	r.must(err)
	testenv.Eventually(t, "a later cast to be pruned", func() bool { return r.count(ledger.Filter{IDs: []string{"later"}}) == 0 })
	equal(t, "predecessors kept", r.count(ledger.Filter{IDs: []string{"early"}}), 1)
}
