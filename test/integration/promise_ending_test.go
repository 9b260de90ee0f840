package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

func (r *rig) replayAll(options ledger.ReplayOptions) ledger.Replayed {
	r.t.Helper()
	replayed, err := r.ledger.Replay(r.t.Context(), ledger.Filter{Queue: r.queue}, options)
	r.must(err)
	return replayed
}

// Failing erases the cast's data, so it has to wait until the refund can go with it.
func TestACastWhoseOnDeadFailsKeepsItsDataUntilAReplayEndsIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		deadline time.Time
		cause    string
		runs     int
	}{
		"a stage fails it":    {cause: "out of stock", runs: 1},
		"its deadline passes": {deadline: time.Now().Add(-time.Second), cause: "deadline passed"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var runs tally
			var mended atomic.Bool
			order := lateack.NewPipeline("order", stage("ship", func(context.Context, *anyCast) error {
				runs.add("ship")
				return lateack.Fail(errors.New("out of stock"))
			}))
			order.OnDead = func(c *anyCast, cause error) error {
				c.Emit(lateack.Message{ID: "refund", Method: "refund", Data: fmt.Sprint(c.Data, ": ", cause)})
				if !mended.Load() {
					return errors.New("a bug in OnDead")
				}
				return nil
			}
			r.consume(1, order, lateack.NewPipeline("refund", stage("refund", func(_ context.Context, c *anyCast) error {
				c.SetResult(c.Data)
				return nil
			})))
			r.cast(lateack.Message{ID: "a", Method: "order", Data: 17, Deadline: c.deadline})

			letter := r.await("a", ledger.Dead)
			wantText(t, "the letter's cause", letter.Error, "a bug in OnDead")
			wantText(t, "the letter's cause", letter.Error, c.cause)
			equal(t, "its data", string(letter.Data), "17")
			equal(t, "the casts", strings.Join(r.knownIDs(), " "), "a")

			equal(t, "a replay that comes too soon", r.replayAll(ledger.ReplayOptions{}).Sent, 1)
			equal(t, "its data after that", string(r.await("a", ledger.Dead).Data), "17")

			mended.Store(true)
			equal(t, "a replay after the fix", r.replayAll(ledger.ReplayOptions{}).Sent, 1)
			wantText(t, "the failure's cause", r.await("a", ledger.Failed).Error, c.cause)
			refund := string(r.await("refund", ledger.Done).Result)
			wantText(t, "the refund", refund, "17: ")
			wantText(t, "the refund", refund, c.cause)
			equal(t, "runs of the stage", runs.get("ship"), c.runs)
		})
	}
}

func TestAYAMLCastWhoseOnDeadFailsCanBeReplayedWithMendedData(t *testing.T) {
	r := yamlNew(t)
	r.consumer(`
- method: order
  on_dead: '{id: ("refund-" + .id), method: "refund", data: ("undo-" + .data.order)}'
  stages: [{name: ship, output: "1", outcomes: [{if: "true", then: fail, cause: out of stock}]}]
- method: refund
  stages: [{name: refund, output: .data}]`).Start()
	r.cast("refused", "order", `{"order":17}`)
	r.rig.cast(lateack.Message{ID: "late", Method: "order", Data: map[string]int{"order": 17}, Deadline: time.Now().Add(-time.Second)})
	causes := map[string]string{"refused": "out of stock", "late": "deadline passed"}
	for id, cause := range causes {
		letter := r.wantFailure(id, ledger.Dead, cause)
		wantText(t, "the cause of "+id, letter.Error, "on_dead")
		equal(t, "the data of "+id, string(letter.Data), `{"order":17}`)
	}

	equal(t, "letters replayed", r.replayAll(ledger.ReplayOptions{Data: []byte(`{"order":"17"}`)}).Sent, 2)
	for id, cause := range causes {
		r.wantResult("refund-"+id, `"undo-17"`)
		r.wantFailure(id, ledger.Failed, cause)
	}
}

func TestASlowReplaySkipsLettersThatExpireOrAreCancelledMeanwhile(t *testing.T) {
	r := newRig(t)
	r.consume(1, lateack.NewPipeline("m", stage("only", func(context.Context, *anyCast) error {
		return lateack.Permanent(errors.New("broken"))
	})))
	r.cast(lateack.Message{ID: "first", Data: 1},
		lateack.Message{ID: "expires", Data: 1, Deadline: time.Now().Add(time.Hour)},
		lateack.Message{ID: "cancelled", Data: 1, Group: "g"})
	r.awaitCount(3, ledger.Dead)

	// The replay has chosen all three by the time that it first reports its progress.
	changed := false
	replayed := r.replayAll(ledger.ReplayOptions{Rate: 10, Progress: func(_, total int) {
		if changed {
			return
		}
		changed = true
		equal(t, "letters chosen", total, 3)
		r.expireDeadline("expires")
		_, err := r.ledger.CancelGroup(t.Context(), "g")
		r.must(err)
	}})
	equal(t, "the replay", replayed, ledger.Replayed{Sent: 1, Skipped: 2})
	for _, id := range []string{"expires", "cancelled"} {
		letter := r.get(id)
		equal(t, "the events of "+id, opsEvents(letter), "started dead")
		equal(t, "the data of "+id, string(letter.Data), "1")
	}
}
