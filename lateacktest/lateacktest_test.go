package lateacktest_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/lateacktest"
	"github.com/lateack/lateack/ledger"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type payment struct{ Receipt string }

func payments(pay func(c *lateack.Cast[payment]) error) *lateack.Pipeline[payment] {
	return lateack.NewPipeline("pay",
		lateack.Stage[payment]{Name: "send", Run: func(_ context.Context, c *lateack.Cast[payment]) error { return pay(c) }},
		lateack.Stage[payment]{Name: "record", RunTx: func(ctx context.Context, tx pgx.Tx, c *lateack.Cast[payment]) error {
			if _, err := tx.Exec(ctx, `insert into receipts values ($1)`, c.ID); err != nil {
				return err
			}
			c.Emit(lateack.Message{Method: "notify", Data: c.Data})
			if c.Meta["stumble"] != nil && c.Attempt == 1 {
				return errors.New("once")
			}
			return nil
		}})
}

func TestRunFollowsTheRulesWithNoServers(t *testing.T) {
	p := payments(func(c *lateack.Cast[payment]) error { c.Data.Receipt = "r"; return nil })
	r := lateacktest.Run(t, lateack.DryRun{Pipeline: p, Message: lateack.Message{ID: "a", Data: payment{}, Meta: map[string]any{"stumble": true}}})
	got := fmt.Sprintf("%s %d %v %d %s", r.State, len(r.Tries), r.SQL, len(r.Emits), r.Emits[0].Data)
	if want := `done 3 [{insert into receipts values ($1) [a]}] 1 {"Receipt":"r"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	down := errors.New("down")
	r = lateacktest.Run(t, lateack.DryRun{Pipeline: payments(func(*lateack.Cast[payment]) error { return down })})
	// A day of backoff: nine doublings, then five minutes each.
	if r.State != ledger.Dead || !errors.Is(r.Err, down) || len(r.Tries) < 295 || len(r.Tries) > 298 {
		t.Errorf("got %s after %d tries: %v", r.State, len(r.Tries), r.Err)
	}
}

func TestGoingBackSpendsOnlyTheSendersAttempts(t *testing.T) {
	visits := 0
	p := lateack.NewPipeline("loop",
		lateack.Stage[any]{Name: "a", Retry: lateack.Retry{Attempts: 2}, Run: func(context.Context, *lateack.Cast[any]) error {
			if visits++; visits == 4 {
				return errors.New("once")
			}
			return nil
		}},
		lateack.Stage[any]{Name: "b", Retry: lateack.Retry{Attempts: 5}, Run: func(context.Context, *lateack.Cast[any]) error {
			return lateack.Goto("a")
		}})
	r := lateacktest.Run(t, lateack.DryRun{Pipeline: p})
	if last := r.Tries[len(r.Tries)-1]; r.State != ledger.Dead || last.Stage != "b" || last.Attempt != 5 {
		t.Errorf("got %s at try %d of %s", r.State, last.Attempt, last.Stage)
	}
}

func TestCrashCatchesAStageThatIsNotIdempotent(t *testing.T) {
	env := testenv.New(t)
	if _, err := env.DB.Exec(t.Context(), `create table receipts (id text)`); err != nil {
		t.Fatal(err)
	}
	var mu sync.Mutex
	careless, careful := map[string]int{}, map[string]map[string]bool{}
	p := payments(func(c *lateack.Cast[payment]) error {
		mu.Lock()
		defer mu.Unlock()
		careless[c.ID]++
		careful[c.ID][c.IdempotencyKey()] = true
		return nil
	})
	notify := lateack.NewPipeline("notify", lateack.Stage[payment]{Name: "only", RunTx: func(ctx context.Context, tx pgx.Tx, c *lateack.Cast[payment]) error {
		_, err := tx.Exec(ctx, `insert into receipts values ($1)`, c.Parent)
		return err
	}})
	runs, paidTwice := 0, 0
	lateacktest.Crash(t, lateacktest.CrashTest{
		Config: lateack.Config{BrokerURL: env.AMQPURL, DatabaseURL: env.DatabaseURL,
			Queues: []lateack.Queue{{Name: env.Queue("pay"), Pipelines: []lateack.AnyPipeline{p, notify}}}},
		Message: func(_ *testing.T, id string) lateack.Message {
			mu.Lock()
			defer mu.Unlock()
			careful[id] = map[string]bool{}
			return lateack.Message{Method: "pay", Data: payment{}}
		},
		Check: func(t *testing.T, c ledger.Cast) {
			mu.Lock()
			defer mu.Unlock()
			var rows int
			err := env.DB.QueryRow(t.Context(), `select count(*) from receipts where id = $1`, c.ID).Scan(&rows)
			if err != nil || c.State != ledger.Done || rows != 2 || len(careful[c.ID]) != 1 {
				t.Errorf("the cast is %s, with %d rows and %d idempotency keys (%v)", c.State, rows, len(careful[c.ID]), err)
			}
			runs, paidTwice = runs+1, paidTwice+careless[c.ID]-1
		},
	})
	// Undisturbed, around the claim and two commits, and the ack. Only a crash before send's commit repeats it.
	if runs != 8 || paidTwice != 1 {
		t.Errorf("%d runs, of which %d paid twice; want 8 and 1", runs, paidTwice)
	}
}
