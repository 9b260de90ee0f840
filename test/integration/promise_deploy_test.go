//go:build unix

package integration_test

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// In a rolling deploy the one new consumer is busy, so the cast keeps coming to an old one.
func TestWhatALiveConsumerHasIsNeverDeadForBeingUnknown(t *testing.T) {
	t.Parallel()
	for name, method := range map[string]string{"a method": "new", "a stage": "m"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			gate := make(chan struct{})
			r.consume(1, lateack.NewPipeline(method, stage("added", func(ctx context.Context, c *anyCast) error {
				if c.ID == "blocker" {
					return faultWait(ctx, gate)
				}
				if c.ID == "started" && c.Attempt == 1 {
					return lateack.RetryAfter(errors.New("later"), time.Hour)
				}
				return nil
			})))
			r.cast(lateack.Message{ID: "started", Method: method})
			r.await("started", ledger.Retrying)
			r.cast(lateack.Message{ID: "blocker", Method: method})
			r.await("blocker", ledger.Running)

			var oldConsumer tally
			old := r.config(1, lateack.NewPipeline("m", stage("old", succeed)))
			old.Queues[0].UnknownWait = time.Millisecond
			old.Trace.Committed = func(e lateack.Event) {
				if e.State != ledger.Running {
					oldConsumer.add("turns")
				}
			}
			r.run(old)
			r.retryAll()
			testenv.Eventually(t, "the old consumer to see the cast again and again", func() bool {
				return oldConsumer.get("turns") >= 4 || r.countIn(ledger.Dead) > 0
			})
			equal(t, "dead letters", r.countIn(ledger.Dead), 0)
			wantText(t, "why it waits", r.get("started").Error, "another consumer has it")
			close(gate)
			r.await("started", ledger.Done)
		})
	}
}

func TestAYAMLResultComesFromTheStageThatRunsLast(t *testing.T) {
	r := yamlNew(t)
	const pipeline = `
- method: m
  result: '{last: .stage, ran: (.results | keys)}'
  stages: [%s, %s, %s]`
	const (
		debit  = `{name: debit, output: "1"}`
		notify = `{name: notify, output: "1", outcomes: [{if: '.attempt == 1', then: {retry: 1h}}]}`
		ship   = `{name: ship, output: "1"}`
	)
	old := r.consumer(fmt.Sprintf(pipeline, debit, notify, ship)).Start()
	cliAwaitText(t, old.Stderr, "consuming")
	r.cast("a", "m", `{}`)
	r.await("a", ledger.Retrying)
	old.Signal(syscall.SIGTERM)
	equal(t, "the exit status", old.Wait(), 0)

	// The cast is at what is now the last stage, but still owes the one before.
	r.retryAll()
	r.consumer(fmt.Sprintf(pipeline, debit, ship, notify)).Start()
	r.wantResult("a", `{"last": "ship", "ran": ["debit", "notify", "ship"]}`)
}
