package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func TestFollowUpsCommitWithTheirStage(t *testing.T) {
	r := newRig(t)
	elsewhere := r.Queue("elsewhere")
	parent := lateack.NewPipeline("parent", stage("emit", func(_ context.Context, c *anyCast) error {
		c.Emit(lateack.Message{Method: "child", Data: c.Attempt})
		c.Emit(lateack.Message{Queue: elsewhere, ID: fmt.Sprint("far", c.Attempt)})
		if c.Attempt == 1 {
			return errors.New("these follow-ups are discarded")
		}
		return nil
	}))
	parent.Retry.Initial = time.Millisecond
	r.consume(2, parent, lateack.NewPipeline("child", stage("report", func(_ context.Context, c *anyCast) error {
		c.SetResult([]any{c.Parent, c.Group, c.Data})
		return nil
	})))
	r.cast(lateack.Message{ID: "p", Method: "parent", Group: "g"})
	r.awaitCount(2, ledger.Done)
	isChild := func(c ledger.Cast) bool { return string(c.Result) == `["p","g",2]` }
	equal(t, "children", r.countWhere(ledger.Filter{Queue: r.queue, Whole: true}, isChild), 1)
	testenv.Eventually(t, "the ledger to let go of the cast that nobody here serves", func() bool {
		return r.count(ledger.Filter{}) == 2
	})
	d, _, err := r.Channel().Get(elsewhere, true)
	r.must(err)
	equal(t, "the follow-up on the other queue", d.MessageId, "far2")
}

func TestCastTxIsSentOnlyIfItCommits(t *testing.T) {
	r := newRig(t)
	r.consume(2, lateack.NewPipeline("m", stage("echo", func(_ context.Context, c *anyCast) error {
		c.SetResult([]any{c.Data, c.Key, len(c.After), c.Meta["who"]})
		return nil
	})))
	castTx := func(m lateack.Message, then error) error {
		return pgx.BeginFunc(t.Context(), r.DB, func(tx pgx.Tx) error { return errors.Join(r.pub.CastTx(t.Context(), tx, m), then) })
	}
	if castTx(lateack.Message{ID: "undone"}, errors.New("roll back")) == nil {
		t.Fatal("the transaction committed")
	}
	r.must(castTx(lateack.Message{ID: "go", Data: 1}, nil))
	r.must(castTx(lateack.Message{ID: "go", Data: 1}, nil))
	if err := castTx(lateack.Message{ID: "go", Data: 2}, nil); !strings.Contains(fmt.Sprint(err), "a different cast") {
		t.Errorf("reusing an id: got %v", err)
	}
	r.exec(`select lateack.cast($1, 'm', '{"n": 1}', id => 'sql', key => 'k', after => '{go}', meta => '{"who": "me"}',
		deadline => now() + '1 hour')`, r.queue)
	equal(t, "what the cast from SQL saw", string(r.await("sql", ledger.Done).Result), `[{"n":1},"k",1,"me"]`)
	equal(t, "casts", len(r.knownIDs()), 2)
	if _, err := r.DB.Exec(t.Context(), `select lateack.cast($1, 'm', id => repeat('x', 256))`, r.queue); !strings.Contains(fmt.Sprint(err), "255 bytes") {
		t.Errorf("a long id: got %v", err)
	}
}

// The relay wakes on this notification, which is why an idle cast waits for no poll.
func TestTheOutboxAnnouncesNewRows(t *testing.T) {
	r := newRig(t)
	_, err := r.ledger.Migrate(t.Context())
	r.must(err)
	session, err := ledger.NewSession(ledger.SessionConfig{
		URL: r.DatabaseURL, Lease: time.Minute, Logger: r.config(1).Logger, OnPause: func([]string) {},
	})
	r.must(err)
	defer session.Close()
	r.must(session.Start(t.Context()))
	// A heartbeat signals once. Three signals between two beats cannot come from polling.
	testenv.Eventually(t, "three wake-ups within one heartbeat", func() bool {
		before := r.lastHeartbeat()
		for range 3 {
			r.exec(`select lateack.cast($1, 'm')`, r.queue)
			<-session.OutboxReady()
		}
		return r.lastHeartbeat().Equal(before)
	})
}

func TestDelaysAndDeadlines(t *testing.T) {
	r := newRig(t)
	p := lateack.NewPipeline("m", stage("only", func(ctx context.Context, c *anyCast) error {
		switch c.ID {
		case "running":
			<-ctx.Done()
			return ctx.Err()
		case "retrying":
			return lateack.RetryAfter(errors.New("later"), time.Hour)
		}
		c.SetResult(time.Now())
		return nil
	}))
	r.consume(4, p)
	const month = 31 * 24 * time.Hour
	sent := time.Now()
	deadline := sent.Add(1500 * time.Millisecond)
	r.cast(
		lateack.Message{ID: "soon", Delay: 300 * time.Millisecond},
		lateack.Message{ID: "months", Delay: 3 * month},
		lateack.Message{ID: "running", Deadline: deadline},
		lateack.Message{ID: "retrying", Deadline: deadline},
		lateack.Message{ID: "delayed", Deadline: deadline, Delay: month},
		lateack.Message{ID: "held", Deadline: deadline, After: []string{"months"}})
	r.exec(`select lateack.cast($1, 'm', id => 'sql', delay => '1 day', deadline => $2)`, r.queue, deadline)
	var ran time.Time
	r.must(ran.UnmarshalJSON(r.await("soon", ledger.Done).Result))
	if ran.Sub(sent) < 300*time.Millisecond {
		t.Errorf("the delayed cast ran after %v", ran.Sub(sent))
	}
	for _, id := range []string{"running", "retrying", "delayed", "held", "sql"} {
		if c := r.await(id, ledger.Failed); !strings.Contains(c.Error, "deadline") {
			t.Errorf("%s: the cause is %q", id, c.Error)
		}
	}
	equal(t, "what the far cast waits for", r.await("months", ledger.Queued).WaitingFor, "its start time")
	testenv.Eventually(t, "the far cast to be in the outbox", func() bool {
		return r.outboxRowsDueAfter("months", 92*24*time.Hour) == 1
	})
}

func TestCancelReachesEveryState(t *testing.T) {
	t.Parallel()
	for _, by := range []string{"id", "group"} {
		t.Run(by, func(t *testing.T) {
			r := newRig(t)
			var runs tally
			r.consume(4, lateack.NewPipeline("m", stage("only", func(ctx context.Context, c *anyCast) error {
				if runs.add(c.ID); c.ID == "running" {
					<-ctx.Done()
					return ctx.Err()
				} else if c.ID == "retrying" {
					return lateack.RetryAfter(errors.New("later"), time.Hour)
				}
				return nil
			})))
			r.cast(lateack.Message{ID: "running", Group: "g", Key: "k"})
			testenv.Eventually(t, "the cast to run", func() bool { return runs.get("running") == 1 })
			r.cast(lateack.Message{ID: "held", Group: "g", Key: "k"}, lateack.Message{ID: "retrying", Group: "g"},
				lateack.Message{ID: "queued", Group: "g", Delay: time.Hour}, lateack.Message{ID: "stranger", Key: "k"},
				lateack.Message{ID: "dependent", After: []string{"queued"}})
			for id, state := range map[string]ledger.State{
				"held": ledger.Held, "retrying": ledger.Retrying, "queued": ledger.Queued, "stranger": ledger.Held, "dependent": ledger.Held,
			} {
				r.await(id, state)
			}
			var err error
			if by == "id" {
				_, err = r.ledger.Cancel(t.Context(), r.queue, "running", "held", "retrying", "queued", "late")
			} else {
				_, err = r.ledger.CancelGroup(t.Context(), "g")
			}
			r.must(err)
			_, err = r.pub.Call(t.Context(), lateack.Message{ID: "late", Group: "g"})
			if failed, ok := errors.AsType[*lateack.CallError](err); !ok || failed.State != "cancelled" {
				t.Errorf("a cast that arrives after its cancellation: got %v", err)
			}
			for _, id := range []string{"running", "held", "retrying", "queued", "dependent"} {
				if r.await(id, ledger.Cancelled).Error == "" {
					t.Errorf("%s has no cause", id)
				}
			}
			r.await("stranger", ledger.Done)
			equal(t, "runs of cancelled casts", runs.get("held")+runs.get("queued")+runs.get("late")+runs.get("dependent"), 0)
		})
	}
}

func TestOnDeadEmitsOnceACast(t *testing.T) {
	r := newRig(t)
	pay := lateack.NewPipeline("pay", stage("send", func(_ context.Context, c *anyCast) error {
		if c.ID == "refused" {
			return lateack.Fail(errors.New("no funds"))
		}
		return lateack.Permanent(fmt.Errorf("broken at %v", time.Now()))
	}))
	var replayed atomic.Bool
	pay.OnDead = func(c *anyCast, cause error) error {
		c.Emit(lateack.Message{Method: "release", Data: cause.Error(), Group: fmt.Sprint("replayed ", replayed.Load())})
		return nil
	}
	cfg := r.config(2, pay, lateack.NewPipeline("release", stage("only", succeed)))
	cfg.Queues[0].DeadLetterExchange = "amq.direct"
	watcher, ch := r.Queue("watcher"), r.Channel()
	_, err := ch.QueueDeclare(watcher, true, false, false, false, nil)
	r.must(errors.Join(err, ch.QueueBind(watcher, r.queue, "amq.direct", false, nil)))
	r.run(cfg)

	r.cast(lateack.Message{ID: "refused", Method: "pay"}, lateack.Message{ID: "broken", Method: "pay", Data: 7})
	r.awaitCount(2, ledger.Done)
	r.deleteDoneCasts() // as retention would
	replayed.Store(true)
	_, err = r.ledger.Replay(t.Context(), ledger.Filter{Queue: r.queue}, ledger.ReplayOptions{})
	r.must(err)
	// The outbox may publish twice, so deaths are told apart by their errors, and
	// a first follow-up, which the ledger has forgotten, may come again.
	deaths := map[any]bool{}
	testenv.Eventually(t, "a copy of each death", func() bool {
		d, ok, err := ch.Get(watcher, true)
		if r.must(err); ok {
			equal(t, "the copy", fmt.Sprint(d.MessageId, " ", d.Headers["lateack-stage"], " ", string(d.Body)), "broken send 7")
			deaths[d.Headers["lateack-error"]] = true
		}
		return len(deaths) == 2
	})
	notAFirstFollowUp := func(c ledger.Cast) bool { return c.Group != "replayed false" }
	equal(t, "casts", r.countWhere(ledger.Filter{}, notAFirstFollowUp), 2)
}

func TestCallsSeeEveryEnding(t *testing.T) {
	r := newRig(t)
	p := lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
		switch {
		case c.ID == "failed":
			return lateack.Fail(errors.New("no funds"))
		case c.ID == "dead":
			return lateack.Permanent(errors.New("a bug"))
		case c.Attempt == 1:
			return errors.New("once")
		}
		c.SetResult(c.Data)
		return nil
	}))
	p.Retry.Initial = 300 * time.Millisecond
	r.consume(4, p)

	results := make(chan string)
	call := func() {
		result, err := r.pub.Call(t.Context(), lateack.Message{ID: "done", Data: 7})
		results <- fmt.Sprint(string(result), err)
	}
	go call()
	go call()
	equal(t, "two callers at once", <-results+<-results, "7<nil>7<nil>")
	go call()
	equal(t, "a caller after the ending", <-results, "7<nil>")
	for id, want := range map[string]string{"failed": "the cast is failed at stage only: no funds", "dead": "the cast is dead at stage only: a bug"} {
		_, err := r.pub.Call(t.Context(), lateack.Message{ID: id})
		equal(t, id, fmt.Sprint(err), want)
	}
}

func TestAForeignCallerIsAnsweredByAnotherConsumer(t *testing.T) {
	r := newRig(t)
	stop := r.consume(1, lateack.NewPipeline("m", stage("only", func(context.Context, *anyCast) error {
		return lateack.RetryAfter(errors.New("later"), time.Hour) // the broker's copy is gone, and reply_to with it
	})))
	ch := r.Channel()
	replies, err := ch.Consume("amq.rabbitmq.reply-to", "", true, false, false, false, nil)
	r.must(err)
	r.must(ch.Publish("", r.queue, false, false, amqp.Publishing{MessageId: "a", ReplyTo: "amq.rabbitmq.reply-to", CorrelationId: "c\xff", Body: []byte("1")}))
	r.await("a", ledger.Retrying)
	stop()
	r.consume(1, lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error { c.SetResult("ok"); return nil })))
	_, err = r.ledger.Retry(t.Context(), ledger.Filter{Queue: r.queue})
	r.must(err)
	select {
	case d := <-replies:
		equal(t, "the reply", d.CorrelationId+string(d.Body), "c\xff\"ok\"")
	case <-time.After(testenv.Timeout):
		t.Fatal("no reply")
	}
}

func TestAnUnroutableFollowUpIsCountedUntilItCanGo(t *testing.T) {
	r := newRig(t)
	r.consume(1, lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
		c.Emit(lateack.Message{Exchange: "amq.direct", RoutingKey: r.queue})
		return nil
	})))
	r.cast(lateack.Message{ID: "a"})
	r.await("a", ledger.Done)
	unsent := func(want int) func() bool {
		return func() bool {
			r.makeOutboxDue() // skips the backoff
			status, err := r.ledger.Status(t.Context())
			r.must(err)
			return status[0].Unsent == want
		}
	}
	testenv.Eventually(t, "the follow-up to be counted", unsent(1))
	watcher, ch := r.Queue("watcher"), r.Channel()
	_, err := ch.QueueDeclare(watcher, true, false, false, false, nil)
	r.must(errors.Join(err, ch.QueueBind(watcher, r.queue, "amq.direct", false, nil)))
	testenv.Eventually(t, "the follow-up to go", func() bool { return unsent(0)() && r.Ready(watcher) > 0 })
}
