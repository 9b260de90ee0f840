package lateacktest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/lateacktest"
	"github.com/lateack/lateack/ledger"
)

func TestCrashCutsThroughCheckpointsAndUndos(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	if _, err := env.DB.Exec(t.Context(), `create table entries (serial serial, id text, entry text)`); err != nil {
		t.Fatal(err)
	}
	type cast = lateack.Cast[int]
	var mu sync.Mutex
	calls := map[string][]string{} // to an outside service, by id
	call := func(c *cast, what string) {
		mu.Lock()
		defer mu.Unlock()
		calls[c.ID] = append(calls[c.ID], fmt.Sprint(what, " ", c.Data))
	}
	write := func(ctx context.Context, tx pgx.Tx, c *cast) error {
		_, err := tx.Exec(ctx, `insert into entries (id, entry) values ($1, $2)`, c.ID, fmt.Sprintf("%s with %d rows", c.Ending, c.Data))
		return err
	}
	p := lateack.NewPipeline("import",
		lateack.Stage[int]{Name: "open", RunTx: write, Undo: &lateack.Stage[int]{RunTx: write}},
		lateack.Stage[int]{
			Name: "import",
			Run: func(_ context.Context, c *cast) error {
				for c.Data < 2 {
					c.Data++
					call(c, "add")
					if err := c.Checkpoint(); err != nil {
						return err
					}
				}
				return lateack.Fail(errors.New("a bad row"))
			},
			Undo: &lateack.Stage[int]{Run: func(_ context.Context, c *cast) error {
				call(c, "remove")
				c.Data = 0
				return nil
			}},
		})
	p.Retry.Attempts = 1

	runs, repeats := 0, 0
	lateacktest.Crash(t, lateacktest.CrashTest{
		Config: lateack.Config{
			BrokerURL: env.AMQPURL, DatabaseURL: env.DatabaseURL, Lease: 2 * time.Second,
			Queues: []lateack.Queue{{Name: env.Queue("import"), Pipelines: []lateack.AnyPipeline{p}}},
		},
		Message: func(*testing.T, string) lateack.Message { return lateack.Message{Data: 0} },
		Check: func(t *testing.T, c ledger.Cast) {
			var entries string
			err := env.DB.QueryRow(t.Context(), `select string_agg(entry, ',' order by serial) from entries where id = $1`, c.ID).Scan(&entries)
			if err != nil || c.State != ledger.Failed || entries != " with 0 rows,failed with 0 rows" {
				t.Errorf("the cast is %s, with the entries %q (%v)", c.State, entries, err)
			}
			mu.Lock()
			defer mu.Unlock()
			distinct := slices.Compact(slices.Clone(calls[c.ID]))
			if !slices.Equal(distinct, []string{"add 1", "add 2", "remove 2"}) {
				t.Errorf("it called %q", calls[c.ID])
			}
			runs++
			repeats += len(calls[c.ID]) - len(distinct)
		},
	})
	// Undisturbed, around eight commits, and the ack. A crash just before its commit repeats each call.
	// A stage that is cut off just after its first checkpoint may make one more, before its context ends.
	if runs != 18 || repeats < 3 || repeats > 4 {
		t.Errorf("%d runs, with %d repeated calls; want 18, and 3 or 4", runs, repeats)
	}
}
