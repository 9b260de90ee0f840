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

// importRow does one more row, with a follow-up, and makes a checkpoint.
func importRow(c *anyCast) error {
	c.Data = rowsDone(c) + 1
	c.Emit(lateack.Message{Data: 0, Delay: time.Hour})
	return c.Checkpoint()
}

func rowsDone(c *anyCast) (rows int) {
	_, _ = fmt.Sscan(fmt.Sprint(c.Data), &rows)
	return rows
}

// afterOneRow is a handler that does a row, and then goes on as next.
func afterOneRow(next handler) handler {
	return func(ctx context.Context, c *anyCast) error {
		if err := importRow(c); err != nil {
			return err
		}
		return next(ctx, c)
	}
}

func TestCheckpoints(t *testing.T) {
	r := newScriptRig(t)
	p := lateack.NewPipeline("import", r.stages("import", "report")...)
	p.Retry = lateack.Retry{Attempts: 2, Initial: time.Millisecond}
	r.consume(8, p)
	stumble := func(context.Context, *anyCast) error { return errors.New("down") }
	r.each(map[string]func(*scriptRig, string){
		"one commits while the try keeps its slot": func(r *scriptRig, id string) {
			wait, open := gated()
			r.start(lateack.Message{ID: id, Data: 0}, plan{"import": afterOneRow(wait)})
			testenv.Eventually(r.t, "the follow-up", func() bool { return r.count(ledger.Filter{Parent: id}) == 1 })
			c := r.get(id)
			equal(r.t, "the cast", fmt.Sprintf("%s at %s with %s", c.State, c.Stage, c.Data), "running at import with 1")
			open()
			equal(r.t, "its events", opsEvents(r.want(id, ledger.Done, "import report")), "started checkpoint committed done")
			equal(r.t, "follow-ups", r.count(ledger.Filter{Parent: id}), 1)
		},
		"progress renews the retry budget": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id, Data: 0}, plan{"import": func(ctx context.Context, c *anyCast) error {
				if rowsDone(c) == 4 {
					return nil
				}
				return afterOneRow(stumble)(ctx, c)
			}})
			r.want(id, ledger.Done, "import import import import import report")
			equal(r.t, "follow-ups", r.count(ledger.Filter{Parent: id}), 4)
		},
		"no progress does not": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id, Data: 0}, plan{"import": func(ctx context.Context, c *anyCast) error {
				c.Data = 1
				return errors.Join(c.Checkpoint(), stumble(ctx, c))
			}})
			equal(r.t, "the letter's data", string(r.want(id, ledger.Dead, "import import").Data), "1")
		},
		"its error stops a cancelled stage, whose undo sees all that was saved": func(r *scriptRig, id string) {
			saw := make(chan int, 1)
			r.start(lateack.Message{ID: id, Data: 0}, plan{
				"import": func(_ context.Context, c *anyCast) error {
					for importRow(c) == nil {
						time.Sleep(20 * time.Millisecond)
					}
					return nil
				},
				"-import": func(_ context.Context, c *anyCast) error {
					saw <- rowsDone(c)
					return nil
				},
			})
			r.awaitTries(id, "import")
			r.cancel(id)
			r.want(id, ledger.Cancelled, "import -import")
			equal(r.t, "follow-ups", r.count(ledger.Filter{Parent: id}), <-saw)
		},
		"a stage that refuses after one is undone": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id, Data: 0}, plan{"import": afterOneRow(refusing)})
			r.want(id, ledger.Failed, "import -import")
		},
	})
}
