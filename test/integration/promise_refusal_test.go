//go:build unix

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func TestRefusalOfOneResumeHoldsNoOtherBack(t *testing.T) {
	r := faultNew(t)
	cfg := r.config(2, lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
		if c.Attempt == 1 {
			return lateack.RetryAfter(errors.New("later"), time.Hour)
		}
		return nil
	})))
	cfg.Lease = r.lease
	r.run(cfg)
	r.cast(lateack.Message{ID: "refused"})
	others := r.castPlain("other", 5)
	r.awaitCount(6, ledger.Retrying)
	allow := r.refuseUnfinishedRows("refused", ledger.Running)
	_, err := r.ledger.Retry(t.Context(), ledger.Filter{Queue: r.queue, IDs: []string{"refused"}})
	r.must(err)
	_, err = r.ledger.Retry(t.Context(), ledger.Filter{Queue: r.queue, IDs: others}) // due later, and so behind it
	r.must(err)

	r.done(others...)
	allow()
	r.done("refused")
}

func TestRefusalOfOneReleaseHoldsNoOtherBack(t *testing.T) {
	r := faultNew(t)
	dying := r.worker("dying")
	ids := dying.hold()
	allow := r.refuseUnfinishedRows(ids[0], ledger.Queued, ledger.Running)
	dying.Kill()
	r.delete(r.queue) // with no message left, only a release brings a cast back
	r.open("heir")
	r.worker("heir")

	r.done(ids[1])
	allow()
	r.doneOnce(ids...)
}

func TestRefusalOfADeadLetterRunsItsStageLessAndLessOften(t *testing.T) {
	r := faultNew(t)
	starts := make(chan time.Time, 100)
	r.run(r.local(1, stage("only", func(context.Context, *anyCast) error {
		starts <- time.Now()
		return nil
	})))
	allowEnding := r.refuseEndings()
	r.refuseUnfinishedRows("a", ledger.Dead)
	r.cast(lateack.Message{ID: "a"})

	testenv.Eventually(t, "three runs", func() bool { return len(starts) >= 3 })
	allowEnding()
	first, second, third := <-starts, <-starts, <-starts
	if second.Sub(first) < time.Second || third.Sub(second) < 2*time.Second {
		t.Errorf("it ran again after %v, and then after %v", second.Sub(first), third.Sub(second))
	}
	r.done("a")
}

func TestRefusalInSilenceHandsTheMessageBack(t *testing.T) {
	r := faultNew(t)
	cfg := r.local(1, stage("only", succeed))
	warnings := faultWarnings(&cfg)
	r.run(cfg)
	mend := r.dropUnfinishedWrites()
	r.cast(lateack.Message{ID: "a"})

	testenv.Eventually(t, "the claim to be given up", func() bool { return warnings.FilterMessage("nothing was committed").Len() > 0 })
	wantText(t, "the log", fmt.Sprint(warnings.FilterMessage("nothing was committed").All()[0].ContextMap()), "neither written nor found")
	mend()
	r.done("a")
}

func TestRefusalOfALateReplyByBothServersHandsTheCallBack(t *testing.T) {
	r := faultNew(t)
	cfg := r.local(1, stage("only", succeed))
	var seen tally
	cfg.Trace.Commit = func(lateack.Event) { seen.add("writes") }
	warnings := faultWarnings(&cfg)
	r.run(cfg)
	call := amqp.Publishing{MessageId: "a", Type: "m", ContentType: "application/json", Body: []byte(`{}`)}
	r.publish(call)
	r.done("a")

	r.refuseOutboxRows()
	ch := r.Channel()
	call.ReplyTo = r.Queue("replies")
	_, err := ch.QueueDeclare(call.ReplyTo, true, false, false, false, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	r.must(err)
	r.publish(call)
	const spin = 50
	testenv.Eventually(t, "a second try, or a spin", func() bool {
		return warnings.FilterMessage("nothing was committed").Len() >= 2 || seen.get("writes") > spin
	})
	equal(t, "it spun", seen.get("writes") > spin, false)

	_, err = ch.QueueDelete(call.ReplyTo, false, false, false)
	r.must(err)
	_, err = ch.QueueDeclare(call.ReplyTo, true, false, false, false, nil)
	r.must(err)
	r.publish(call) // sooner than the first, which is backing off
	testenv.Eventually(t, "the reply", func() bool { return r.Ready(call.ReplyTo) > 0 })
}
