package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func TestRetryResumesAtTheFailedStageAndIsNeverEarly(t *testing.T) {
	r := newRig(t)
	var runs tally
	var failedAt time.Time
	p := lateack.NewPipeline("m",
		stage("first", func(_ context.Context, c *anyCast) error { runs.add("first"); c.Data = "saved"; return nil }),
		stage("flaky", func(_ context.Context, c *anyCast) error {
			n := runs.add("flaky")
			equal(t, "the attempt", c.Attempt, n)
			equal(t, "the data", c.Data, any("saved"))
			if least := time.Duration(n-1) * 200 * time.Millisecond; time.Since(failedAt) < least {
				t.Errorf("try %d came after %v, before its %v", n, time.Since(failedAt), least)
			}
			if n == 3 {
				c.SetResult(n)
				return nil
			}
			c.Data, failedAt = "discarded", time.Now()
			runs.add("orders the write above before the next try")
			return errors.New("not yet")
		}))
	p.Retry.Initial = 200 * time.Millisecond
	r.consume(2, p)
	r.cast(lateack.Message{ID: "a"})
	equal(t, "the result", string(r.await("a", ledger.Done).Result), "3")
	equal(t, "runs of the first stage", runs.get("first"), 1)
	equal(t, "runs of the flaky stage", runs.get("flaky"), 3)
}

func TestTheWaitingCopyCarriesStageHeaders(t *testing.T) {
	r := newRig(t)
	r.consume(1, lateack.NewPipeline("m", stage("first", succeed), stage("second", func(context.Context, *anyCast) error {
		return lateack.RetryAfter(errors.New("busy\nmore"), 200*time.Second)
	})))
	r.cast(lateack.Message{ID: "a", Meta: map[string]any{"mine": "kept"}})
	testenv.Eventually(t, "the copy", func() bool { return r.Ready(r.queue+".retry.256s") == 1 })
	d, _, err := r.Channel().Get(r.queue+".retry.256s", true)
	r.must(err)
	for name, want := range (amqp.Table{"lateack-stage": "second", "lateack-attempt": int32(1), "lateack-error": "busy", "mine": "kept"}) {
		equal(t, name, d.Headers[name], want)
	}
	n, err := r.ledger.Retry(t.Context(), ledger.Filter{Queue: r.queue})
	r.must(err)
	equal(t, "casts woken", n, 1)
	testenv.Eventually(t, "the second try", func() bool { return r.get("a").Attempt == 2 })
}

func TestCopiesOfOneIDCommitEachStageOnce(t *testing.T) {
	r := newRig(t)
	r.exec(`create table effects (id text, stage text)`)
	insert := func(ctx context.Context, tx pgx.Tx, c *anyCast) error {
		_, err := tx.Exec(ctx, `insert into effects values ($1, $2)`, c.ID, c.Stage)
		return err
	}
	var acks tally
	cfg := r.config(8, lateack.NewPipeline("m", anyStage{Name: "a", RunTx: insert}, anyStage{Name: "b", RunTx: insert}))
	cfg.Trace.Ack = func(e lateack.Event) { acks.add(e.ID) }
	r.run(cfg)
	r.run(cfg)
	copies := make([]lateack.Message, 20)
	for i := range copies {
		copies[i] = lateack.Message{ID: "same", Data: 1}
	}
	r.cast(copies...)
	for range 2 {
		r.must(r.Channel().Publish("", r.queue, false, false, amqp.Publishing{Body: []byte(`"equal"`)}))
	}
	r.awaitCount(3, ledger.Done)
	testenv.Eventually(t, "every copy to be settled", func() bool {
		return acks.get("same") >= 20 && r.Ready(r.queue)+r.Ready(r.queue+".retry.500ms") == 0
	})
	equal(t, "commits of the copies", r.number(`select count(*) from effects where id = 'same'`), 2)
	equal(t, "commits of the two casts with no id", r.number(`select count(*) from effects where id <> 'same'`), 4)
}

func TestEachOutcome(t *testing.T) {
	r := newRig(t)
	r.exec(`create table effects (id text, stage text)`)
	var runs tally
	act := func(ctx context.Context, c *anyCast) error {
		switch n := runs.add(c.ID); c.ID {
		case "finish":
			return lateack.Finish()
		case "snooze":
			if equal(t, "the attempt after a snooze", c.Attempt, 1); n < 4 {
				return lateack.Snooze(time.Millisecond)
			}
		case "skip":
			return lateack.Goto("last")
		case "loop":
			return lateack.Goto("first")
		case "nowhere":
			return lateack.Goto("missing")
		case "permanent":
			return fmt.Errorf("wrapped: %w", lateack.Permanent(errors.New("bad account")))
		case "fail":
			return lateack.Fail(errors.New("no funds"))
		case "panic":
			panic("boom")
		case "timeout":
			<-ctx.Done()
			return ctx.Err()
		case "huge":
			c.Data = strings.Repeat("x", lateack.MaxDataSize)
		}
		return nil
	}
	record := func(ctx context.Context, tx pgx.Tx, c *anyCast) error {
		if _, err := tx.Exec(ctx, `insert into effects values ($1, $2)`, c.ID, c.Stage); err != nil || c.Stage != "act" {
			return err
		}
		if c.ID == "commit" {
			return tx.Commit(ctx)
		}
		return act(ctx, c)
	}
	p := lateack.NewPipeline("m", anyStage{Name: "first", RunTx: record}, anyStage{Name: "act", RunTx: record, Timeout: 2 * time.Second},
		anyStage{Name: "middle", RunTx: record}, anyStage{Name: "last", RunTx: record})
	p.Retry = lateack.Retry{Attempts: 2, Initial: time.Millisecond}
	cfg := r.config(4, p, lateack.NewPipeline("other", stage("only", succeed)))
	cfg.Queues[0].UnknownWait = 100 * time.Millisecond
	r.run(cfg)

	cases := []struct {
		m       lateack.Message
		state   ledger.State
		effects int
		cause   string
	}{
		{lateack.Message{ID: "finish"}, ledger.Done, 2, ""},
		{lateack.Message{ID: "snooze"}, ledger.Done, 7, ""},
		{lateack.Message{ID: "skip"}, ledger.Done, 3, ""},
		{lateack.Message{ID: "loop"}, ledger.Dead, 4, "retries are spent"},
		{lateack.Message{ID: "nowhere"}, ledger.Dead, 1, `"missing"`},
		{lateack.Message{ID: "permanent"}, ledger.Dead, 1, "wrapped: bad account"},
		{lateack.Message{ID: "fail"}, ledger.Failed, 1, "no funds"},
		{lateack.Message{ID: "panic"}, ledger.Dead, 1, "panic: boom"},
		{lateack.Message{ID: "timeout"}, ledger.Dead, 1, "timed out after 2s"},
		{lateack.Message{ID: "huge"}, ledger.Dead, 1, "the limit is 4194304"},
		{lateack.Message{ID: "commit"}, ledger.Dead, 1, "lateack ends a stage's transaction"},
		{lateack.Message{ID: "broken", Data: []byte(`{"a":`)}, ledger.Dead, 0, "does not decode"},
		{lateack.Message{ID: "empty", Data: []byte{}}, ledger.Dead, 0, "it is empty"},
		{lateack.Message{ID: "unknown", Method: "what"}, ledger.Dead, 0, `unknown method "what"`},
		{lateack.Message{ID: "behind"}, ledger.Done, 4, ""},
	}
	for _, c := range cases {
		if c.m.Method == "" {
			c.m.Method = "m"
		}
		r.cast(c.m)
	}
	for _, c := range cases {
		if got := r.await(c.m.ID, c.state); !strings.Contains(got.Error, c.cause) {
			t.Errorf("%s: the cause is %q, want %q in it", c.m.ID, got.Error, c.cause)
		}
		equal(t, c.m.ID+": committed effects", r.number(`select count(*) from effects where id = $1`, c.m.ID), c.effects)
	}
	equal(t, "tries after a permanent error", runs.get("permanent"), 1)
	equal(t, "tries after a panic", runs.get("panic"), 2)
}

func TestAReusedIDIsADeadLetterThatBulkReplaySkips(t *testing.T) {
	r := newRig(t)
	r.consume(1, lateack.NewPipeline("m", stage("only", succeed)))
	r.cast(lateack.Message{ID: "a", Data: 1}, lateack.Message{ID: "a", Data: 2}, lateack.Message{ID: "a", Data: 2}, lateack.Message{ID: "b"})
	r.await("b", ledger.Done)
	isSecondMessage := func(c ledger.Cast) bool { return c.ReusedID == "a" && string(arrivedBody(c)) == "2" }
	equal(t, "letters", r.countWhere(ledger.Filter{State: ledger.Dead, Whole: true}, isSecondMessage), 1)
	n, err := r.ledger.Replay(t.Context(), ledger.Filter{Queue: r.queue}, ledger.ReplayOptions{})
	r.must(err)
	equal(t, "letters replayed in bulk", n, ledger.Replayed{Skipped: 1})
}

func TestADeployKeepsStagesKeysAndUnknownFields(t *testing.T) {
	r := newRig(t)
	type narrow struct {
		N int `json:"n"`
	}
	keys := make(chan string, 2)
	stop := r.consume(1, lateack.NewPipeline("m",
		lateack.Stage[narrow]{Name: "count", Run: func(_ context.Context, c *lateack.Cast[narrow]) error { c.Data.N++; return nil }},
		lateack.Stage[narrow]{Name: "old", Run: func(_ context.Context, c *lateack.Cast[narrow]) error {
			keys <- c.IdempotencyKey()
			return lateack.Permanent(errors.New("a bug"))
		}}))
	r.cast(lateack.Message{ID: "a", Data: []byte(`{"n":1,"amount":340282366920938463463374607431768211455}`)})
	r.await("a", ledger.Dead)
	stop()

	r.consume(1, lateack.NewPipeline("m",
		stage("count", func(context.Context, *anyCast) error { return lateack.Fail(errors.New("ran again")) }),
		anyStage{Name: "new", Was: []string{"old"}, Run: func(_ context.Context, c *anyCast) error {
			keys <- c.IdempotencyKey()
			c.SetResult(c.Data)
			return nil
		}}))
	_, err := r.ledger.Replay(t.Context(), ledger.Filter{Queue: r.queue}, ledger.ReplayOptions{})
	r.must(err)
	equal(t, "the result", string(r.await("a", ledger.Done).Result), `{"amount":340282366920938463463374607431768211455,"n":2}`)
	equal(t, "the idempotency key", <-keys, <-keys)
}

func TestBindingsAndUnroutableCasts(t *testing.T) {
	r := newRig(t)
	cfg := r.config(1, lateack.NewPipeline("m", stage("only", succeed)))
	cfg.Queues[0].Bindings = []lateack.Binding{{Exchange: "amq.topic", RoutingKey: r.queue + ".*"}}
	r.run(cfg)
	err := r.pub.CastMany(t.Context(), []lateack.Message{
		{ID: "unbound", Exchange: "amq.topic", RoutingKey: "nobody"},
		{ID: "missing", Exchange: r.queue + ".nothing"},
		{ID: strings.Repeat("x", 256)},
		{ID: "bound", Exchange: "amq.topic", RoutingKey: r.queue + ".x"},
	})
	batch, ok := errors.AsType[*lateack.BatchError](err)
	if !ok || !errors.Is(batch.Errs[0], lateack.ErrUnroutable) || !errors.Is(batch.Errs[1], lateack.ErrUnroutable) ||
		!strings.Contains(fmt.Sprint(batch.Errs[2]), "the limit is 255") || batch.Errs[3] != nil {
		t.Fatalf("got %v", batch.Errs)
	}
	r.await("bound", ledger.Done)
}
