package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// longBackoff is short enough for a delay queue, and outlasts any test.
const longBackoff = 500 * time.Second

// delayedCopies counts the messages in the delay queues that a longBackoff may use.
func (r *rig) delayedCopies() int {
	r.t.Helper()
	return r.Ready(r.queue+".retry.256s") + r.Ready(r.queue+".retry.512s")
}

// deliverDelayedCopy moves the one waiting copy to its queue, as the end of its delay would.
func (r *rig) deliverDelayedCopy() {
	r.t.Helper()
	ch := r.Channel()
	defer ch.Close()
	for _, suffix := range []string{".retry.256s", ".retry.512s"} {
		if r.Ready(r.queue+suffix) == 0 {
			continue
		}
		waiting, _, err := ch.Get(r.queue+suffix, true)
		r.must(err)
		r.must(ch.Publish("", r.queue, false, false, amqp.Publishing{
			MessageId: waiting.MessageId, Type: waiting.Type, ContentType: waiting.ContentType, Headers: waiting.Headers, Body: waiting.Body,
		}))
		return
	}
	r.t.Fatal("no copy is waiting")
}

// backOffOnce leaves the cast "a" retrying at its second stage, with its copy in a delay queue.
// The tally counts that consumer's "acks", and the "starts" of the first stage.
func (r *rig) backOffOnce(retention time.Duration) *tally {
	r.t.Helper()
	seen := &tally{}
	cfg := r.config(1, lateack.NewPipeline("m",
		stage("first", func(context.Context, *anyCast) error {
			seen.add("starts")
			return nil
		}),
		stage("second", func(context.Context, *anyCast) error {
			if seen.add("tries") == 1 {
				return lateack.RetryAfter(errors.New("later"), longBackoff)
			}
			return nil
		})))
	cfg.Lease = 2 * time.Second // for frequent sweeps
	cfg.Retention = retention
	cfg.Trace.Ack = func(lateack.Event) { seen.add("acks") }
	r.run(cfg)
	r.cast(lateack.Message{ID: "a"})
	testenv.Eventually(r.t, "the cast to be handed back", func() bool { return seen.get("acks") == 1 && r.delayedCopies() == 1 })
	return seen
}

// An operator ends a cast during its backoff, and retention forgets it before its copy is due.
func TestOurCopyOfAPrunedCastStartsNothing(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*rig){
		"retried": func(r *rig) { r.retryAll() },
		"cancelled": func(r *rig) {
			_, err := r.ledger.Cancel(r.t.Context(), r.queue, "a")
			r.must(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			seen := r.backOffOnce(time.Millisecond)
			end(r)
			testenv.Eventually(t, "the cast to be pruned", func() bool { return len(r.knownIDs()) == 0 })
			r.deliverDelayedCopy()
			testenv.Eventually(t, "the copy to be acked", func() bool { return seen.get("acks") == 2 })
			equal(t, "starts", seen.get("starts"), 1)

			r.cast(lateack.Message{ID: "a"})
			testenv.Eventually(t, "a publisher's own repeat to run", func() bool { return seen.get("starts") == 2 })
		})
	}
}

func TestOurCopyStartsACastAgainThatARestoredBackupLacks(t *testing.T) {
	r := newRig(t)
	seen := r.backOffOnce(time.Hour)
	// The backup's ledger has pruned casts too, but only older ones.
	r.seedEnded("old", 3, 2*time.Hour)
	testenv.Eventually(t, "the old casts to be pruned", func() bool { return len(r.knownIDs()) == 1 })
	r.forgetUnfinished("a")
	r.deliverDelayedCopy()
	r.await("a", ledger.Done)
	equal(t, "starts", seen.get("starts"), 2)
}

func TestRetryingAgainAndAgainAddsNoCopies(t *testing.T) {
	const casts = 20
	r := newRig(t)
	r.consume(8, lateack.NewPipeline("m", stage("only", func(context.Context, *anyCast) error {
		return lateack.RetryAfter(errors.New("still down"), longBackoff)
	})))
	awaitAttempt := func(attempt int) {
		testenv.Eventually(t, fmt.Sprint("attempt ", attempt, " to fail"), func() bool {
			return r.countWhere(ledger.Filter{State: ledger.Retrying}, func(c ledger.Cast) bool { return c.Attempt == attempt }) == casts
		})
	}
	r.cast(make([]lateack.Message, casts)...)
	awaitAttempt(1)
	testenv.Eventually(t, "a copy of each", func() bool { return r.delayedCopies() == casts })
	for attempt := 2; attempt <= 4; attempt++ {
		equal(t, "casts retried", r.retryAll(), casts)
		awaitAttempt(attempt)
	}
	equal(t, "copies on the broker", r.delayedCopies()+r.Ready(r.queue), casts)
}

func TestDuplicatesOfARunningCastAreDeliveredOnceEach(t *testing.T) {
	const duplicates = 100
	r := newRig(t)
	var seen tally
	gate := make(chan struct{})
	cfg := r.config(8, lateack.NewPipeline("m", stage("only", func(ctx context.Context, _ *anyCast) error {
		seen.add("runs")
		select {
		case <-gate:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})))
	cfg.Trace.Ack = func(lateack.Event) { seen.add("acks") }
	stop := r.run(cfg)
	r.cast(lateack.Message{ID: "a"})
	r.await("a", ledger.Running)
	r.cast(slices.Repeat([]lateack.Message{{ID: "a"}}, duplicates)...)
	testenv.Eventually(t, "the duplicates to be acked", func() bool { return seen.get("acks") >= duplicates })
	close(gate)
	r.await("a", ledger.Done)
	stop()

	equal(t, "acks", seen.get("acks"), duplicates+1)
	equal(t, "runs", seen.get("runs"), 1)
	equal(t, "copies on the broker", r.Ready(r.queue+".retry.500ms")+r.Ready(r.queue), 0)
}
