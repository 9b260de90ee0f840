package integration_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// failEveryFourth returns a handler that notes its starts.
func failEveryFourth(starts *startTimes) func(context.Context, *anyCast) error {
	return func(context.Context, *anyCast) error {
		if starts.add()%4 == 0 {
			return lateack.RetryAfter(errors.New("busy"), time.Millisecond)
		}
		return nil
	}
}

// A starved machine can bunch the handlers' starts, though never bring one forward. So the busiest second is taken from the ledger.
func TestARateHoldsForEveryTryOfThreeConsumers(t *testing.T) {
	const casts, spacing = 90, time.Second / 20
	r := newRig(t)
	var starts startTimes
	r.fleet(3, 8, limited("m", failEveryFourth(&starts), lateack.Limit{Name: "api", Rate: 20}))
	r.recordGrantedStarts()
	began := time.Now()
	r.cast(numbered("c", casts, lateack.Message{})...)
	r.awaitDone(casts)

	rows, _ := r.DB.Query(t.Context(), `select at from granted_starts order by at`)
	granted, err := pgx.CollectRows(rows, pgx.RowTo[time.Time])
	r.must(err)
	equal(t, "tries", len(starts.all()), casts*4/3-1)
	equal(t, "starts that the ledger granted", len(granted), len(starts.all()))
	if most := busiestSecond(granted); most > 20 {
		t.Errorf("the ledger granted %d starts within a second", most)
	}
	for i, at := range starts.all() {
		if at.Sub(began) < time.Duration(i)*spacing {
			t.Fatalf("try %d started after only %v", i, at.Sub(began))
		}
	}
}

// A bankOutage is two consumers of 8 slots, whose method "pay" calls a service that is down.
type bankOutage struct {
	*rig
	calls atomic.Int32 // while it is down
	isUp  atomic.Bool
}

func newBankOutage(t *testing.T, down func(context.Context) error, others ...lateack.AnyPipeline) *bankOutage {
	o := &bankOutage{rig: newRig(t)}
	pay := limited("pay", func(ctx context.Context, _ *anyCast) error {
		if o.isUp.Load() {
			return nil
		}
		o.calls.Add(1)
		return down(ctx)
	}, lateack.Limit{Name: "bank", Breaker: lateack.Breaker{Failures: 5, For: 3 * time.Second}})
	pay.Stages[0].Timeout = 500 * time.Millisecond
	o.fleet(2, 8, append(others, pay)...)
	return o
}

func refuse(context.Context) error { return errors.New("connection refused") }

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// end brings the service back, and waits for so many casts to be done.
func (o *bankOutage) end(casts int) {
	o.t.Helper()
	equal(o.t, "open breakers", o.limit("bank").OpenBreakers, 1)
	o.isUp.Store(true)
	o.t.Log("calls during the outage:", o.calls.Load())
	if calls := o.calls.Load(); calls > 60 {
		o.t.Errorf("the service got %d calls while it was down", calls)
	}
	o.awaitDone(casts)
	equal(o.t, "open breakers", o.limit("bank").OpenBreakers, 0)
}

func TestABreakerSparesAServiceThatIsDownAndLeavesItsWorkOnTheBroker(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		down  func(context.Context) error
		casts int
	}{"it refuses": {refuse, 2000}, "it hangs": {hang, 400}} {
		t.Run(name, func(t *testing.T) {
			o := newBankOutage(t, c.down)
			o.cast(numbered("c", c.casts, lateack.Message{})...)
			testenv.Eventually(t, "the breaker to open", func() bool { return o.limit("bank").OpenBreakers == 1 })
			time.Sleep(20 * time.Second) // the outage

			ready := o.Ready(o.queue)
			t.Log("casts on the broker:", ready)
			if ready < c.casts-300 {
				t.Errorf("only %d of %d casts are still on the broker", ready, c.casts)
			}
			o.end(c.casts)
		})
	}
}

func TestAHealthyMethodFlowsPastAnOpenBreaker(t *testing.T) {
	const casts, healthy = 200, 20
	o := newBankOutage(t, hang, limited("mail", succeed))
	o.cast(numbered("pay", casts, lateack.Message{Method: "pay"})...)
	o.cast(numbered("mail", healthy, lateack.Message{Method: "mail"})...)
	o.awaitDone(healthy)
	o.end(casts + healthy)
}

func TestATenantGoesAheadOfAnothersFloodAndLeavesNoRows(t *testing.T) {
	const flood = 300
	r := newRig(t)
	gate := make(chan struct{})
	r.fleet(2, 8, limited("m", func(ctx context.Context, c *anyCast) error {
		if c.Data == "big" {
			select {
			case <-gate:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	}, lateack.Limit{Name: "bank", Concurrency: 5}, lateack.Limit{Name: "tenant", Concurrency: 4, Per: perData}))
	r.cast(numbered("big", flood, lateack.Message{Data: "big"})...)
	r.cast(lateack.Message{ID: "small", Data: "small"}, lateack.Message{ID: "odd", Data: "a\tb\n"}, lateack.Message{ID: "none", Data: 7})

	r.await("small", ledger.Done)
	r.await("odd", ledger.Done)
	wantText(t, "the cause", r.await("none", ledger.Dead).Error, "its value for the limit tenant")
	r.awaitLine("tenant", 4, flood-4)
	r.awaitLine("bank", 4, 0)
	close(gate)
	r.awaitDone(flood + 2)
	r.awaitNoLimitRows()
}

func TestStagesThatListLimitsInOppositeOrdersDoNotDeadlock(t *testing.T) {
	const each = 30
	r := newRig(t)
	a, b := lateack.Limit{Name: "a", Concurrency: 1}, lateack.Limit{Name: "b", Concurrency: 1}
	var running atomic.Int32
	alone := func(context.Context, *anyCast) error {
		defer running.Add(-1)
		if running.Add(1) > 1 {
			t.Error("two tries ran at once")
		}
		time.Sleep(time.Millisecond) // the work
		return nil
	}
	inTransaction := lateack.NewPipeline("ba", anyStage{
		Name: "write", Limits: []lateack.Limit{b, a},
		RunTx: func(ctx context.Context, _ pgx.Tx, c *anyCast) error { return alone(ctx, c) },
	})
	r.fleet(2, 4, limited("ab", alone, a, b), inTransaction)
	for i := range each {
		key := fmt.Sprint(i % 7)
		r.cast(lateack.Message{Method: "ab", Key: key}, lateack.Message{Method: "ba", Key: key})
	}
	r.awaitDone(2 * each)
}

func TestAQueueHoldsAboutMaxHeldCastsAndLeavesTheRestOnTheBroker(t *testing.T) {
	const casts, slots, maxHeld = 100, 4, 20
	r := newRig(t)
	cfg := r.config(slots, limited("pay", succeed, lateack.Limit{Name: "bank"}), limited("mail", succeed))
	cfg.Queues[0].MaxHeld = maxHeld
	logs := observeLogs(&cfg)
	consumer := r.startConsumer(cfg)
	r.must(r.ledger.SetLimitPaused(t.Context(), "bank", true))
	r.cast(numbered("c", casts, lateack.Message{Method: "pay"})...)

	testenv.Eventually(t, "the consumer to have given back what it had not claimed", func() bool {
		return logs.FilterMessage("leaving casts on the broker").Len() > 0 && r.Ready(r.queue)+r.countIn(ledger.Held) == casts
	})
	if held := r.countIn(ledger.Held); held < maxHeld/2 || held > 2*maxHeld {
		t.Errorf("%d casts are held", held)
	}
	r.must(consumer.Ready())
	r.must(r.ledger.SetLimitPaused(t.Context(), "bank", false))
	r.awaitDone(casts)
}

func TestADeployRaisesAndThenRemovesALimitUnderWaitingCasts(t *testing.T) {
	r := newRig(t)
	const hourly = 1.0 / 3600
	stop := r.consume(4, limited("m", succeed, lateack.Limit{Name: "api", Rate: hourly}))
	r.cast(numbered("first", 5, lateack.Message{})...)
	r.awaitDone(1)
	r.awaitLine("api", 0, 4)

	stopSecond := r.consume(4, limited("m", succeed, lateack.Limit{Name: "api", Rate: 100}))
	r.awaitDone(5)

	stopSecond() // a rollback
	testenv.Eventually(t, "the old rate to be back", func() bool { return r.limit("api").Rate < 1 })
	r.cast(numbered("second", 5, lateack.Message{})...)
	r.awaitDone(6)
	r.awaitLine("api", 0, 4)

	r.consume(4, limited("m", succeed))
	stop()
	r.awaitDone(10)
}

func TestACastsDeadlineAndReplayBothMeetItsLimit(t *testing.T) {
	r := newRig(t)
	r.fleet(1, 2, limited("m", func(context.Context, *anyCast) error { return lateack.Permanent(errors.New("no")) },
		lateack.Limit{Name: "api", Rate: 1.0 / 3600}))
	r.cast(lateack.Message{ID: "letter"})
	r.await("letter", ledger.Dead)
	_, err := r.ledger.Replay(t.Context(), ledger.Filter{Queue: r.queue}, ledger.ReplayOptions{})
	r.must(err)
	equal(t, "what the replayed letter waits for", r.await("letter", ledger.Held).WaitingFor, "the limit api")

	r.cast(lateack.Message{ID: "timed", Deadline: time.Now().Add(500 * time.Millisecond)})
	wantText(t, "the cause", r.await("timed", ledger.Failed).Error, "deadline passed")
	r.awaitLine("api", 0, 1)
}
