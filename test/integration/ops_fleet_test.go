package integration_test

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

type opsStatus struct {
	ledger.QueueStatus
	Ready      int
	OldestWait time.Time `json:"oldest_wait"`
}

func TestOpsPauseIsFleetWideAndDurable(t *testing.T) {
	r := cliNew(t)
	awaitSubscribers := func(n int) {
		testenv.Eventually(t, "the broker's count of subscribers", func() bool {
			ch := r.Channel()
			defer ch.Close()
			q, err := ch.QueueDeclarePassive(r.queue, true, false, false, false, nil)
			return err == nil && q.Consumers == n
		})
	}
	fleet := []*testenv.Process{r.serve(), r.serve()}
	awaitSubscribers(2)
	r.do("publisher cast --method gated --id running {}")
	cliAwaitText(t, r.runs, "gate")

	cliWant(t, r.consumer("pause", "--queue", "misspelt").Run(), 1, "no consumer has served")
	cliEqual(t, "output", r.do("consumer pause"), "paused "+r.queue+"\n")
	for _, p := range fleet {
		cliAwaitText(t, p.Stderr, "paused")
	}
	r.write("open", "")
	r.await(1, "done")
	awaitSubscribers(0) // only now: the broker may count a cancelled one until its deliveries are settled
	r.do("publisher cast --method echo --id waiting {}")
	for _, p := range fleet {
		p.Kill()
	}

	cliAwaitText(t, r.serve().Stderr, "paused")
	// A second heartbeat shows that the new consumer has had time to subscribe.
	testenv.Eventually(t, "a further heartbeat", func() bool { return r.newestConsumerHasBeatenFor(time.Second) })
	cliWant(t, r.command("consumer status").Run(), 0, "(paused)")
	cliWant(t, r.command("consumer show waiting").Run(), 1, "no cast")
	r.awaitReady(1)

	cliWant(t, r.command("consumer resume --json").Run(), 0, `"paused":false`)
	r.await(2, "done")
}

func TestOpsStatusAndRetry(t *testing.T) {
	r := opsNew(t)
	r.breakAt(opsFaults{"charge": opsDown})
	r.serve(lateack.Retry{Initial: time.Hour})
	r.order(3)
	r.awaitCount(3, ledger.Retrying)
	r.cast(lateack.Message{ID: "joined", Method: "order", Data: 0, After: []string{"order-2"}})
	r.await("joined", ledger.Held)
	r.backdateLastTransition(5*time.Hour+30*time.Minute, "order-1")

	status := cliJSON[opsStatus](t, r.want("status --json", 0).Stdout)[0]
	cliEqual(t, "consumers", len(status.Consumers), 1)
	equal(t, "oldest wait", status.OldestWait.Equal(r.await("order-1", ledger.Retrying).UpdatedAt), true)
	table := r.want("status", 0).Stdout
	t.Log("\n" + table)
	cliWant(t, testenv.Result{Stdout: strings.Join(strings.Fields(table), " ")}, 0,
		r.queue+" 0 0 0 1 3 0 5h 1 64", "order charge retrying 3 5h", status.Consumers[0].Name+" 64")
	r.want("list", 0, "waits for its next try; the bank is down", "order-2 (retrying)")

	r.breakAt(nil)
	r.want("retry order-0 joined", 1, "retried 1 cast", `"joined" is not a retrying cast: it is held`)
	equal(t, "the history has the retry", strings.Contains(opsEvents(r.await("order-0", ledger.Done)), "retried"), true)
	r.want("retry --stage notify", 0, "retried 0 casts")
	r.want("retry", 0, "retried 2 casts")
	r.awaitCount(4, ledger.Done)
}

func TestOpsRetentionKeepsWhatIsNeeded(t *testing.T) {
	r := newRig(t)
	cfg := r.config(4, lateack.NewPipeline("m", stage("only", func(_ context.Context, c *anyCast) error {
		if c.ID == "letter" {
			return lateack.Permanent(opsDown(c))
		} else if c.SetResult(c.ID); c.ID == "waiter" {
			c.SetResult(c.After)
		}
		return nil
	})))
	cfg.Lease, cfg.Retention = 2*time.Second, time.Hour
	r.run(cfg)
	for _, id := range []string{"old", "recent", "letter", "awaited", "unanswered"} {
		r.cast(lateack.Message{ID: id, Data: 0})
	}
	r.cast(lateack.Message{ID: "waiter", Data: 0, After: []string{"awaited", "late"}})
	r.awaitCount(4, ledger.Done)
	r.await("letter", ledger.Dead)
	r.await("waiter", ledger.Held)

	// Those that must stay are the oldest, so pruning comes to them first. The rest take several batches.
	const nineDays = 9 * 24 * time.Hour
	r.oweReply("unanswered")
	r.agePlaceholders(nineDays, "late")
	r.ageUnfinished(nineDays, "letter", "waiter")
	r.ageEnded(nineDays, "old", "awaited", "unanswered")
	r.seedEnded("bulk-", 4500, 2*time.Hour)
	kept := func(gone string) string {
		mustGo := regexp.MustCompile(gone)
		testenv.Eventually(t, "pruning", func() bool { return !slices.ContainsFunc(r.knownIDs(), mustGo.MatchString) })
		return strings.Join(r.knownIDs(), " ")
	}
	cliEqual(t, "kept", kept("^(old|bulk)"), "awaited late letter recent unanswered waiter")

	r.cast(lateack.Message{ID: "late", Data: 0})
	equal(t, "what the waiter saw", string(r.await("waiter", ledger.Done).Result), `{"awaited":"awaited","late":"late"}`)
	r.deleteOutboxRowsFor("unanswered")
	equal(t, "kept once nothing needs the others", kept("awaited|unanswered"), "late letter recent waiter")
}
