package integration_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func TestOpsReplayStopsAndSaysWhy(t *testing.T) {
	r, stop := opsWithLetters(t, 40)
	stop()
	r.want("dead replay --all", 1, "replayed 0 dead letters", "has no consumer", "40 letters not sent", "--force")

	// A letter that goes back to retrying has failed too: its death could take a day.
	r.breakAt(opsFaults{"charge": opsDown})
	r.serve(lateack.Retry{Initial: time.Hour})
	r.want("dead replay --all --limit 30", 1, "replayed 5 dead letters", "at stage charge: the bank is down", "with --limit 25")
	equal(t, "letters replayed", r.countWithEvent("replayed"), 5)

	r.want("dead replay --all --force --json", 0, `{"replayed":35}`)
	r.awaitCount(40, ledger.Retrying)
}

func TestOpsReplayFromAnEarlierStageIsJudgedWhereItDied(t *testing.T) {
	r, _ := opsWithLetters(t, 40)
	reached, proceed := make(chan struct{}, 40), make(chan struct{})
	r.breakAt(opsFaults{"charge": func(c *anyCast) error {
		reached <- struct{}{}
		select {
		case <-proceed:
		case <-t.Context().Done():
		}
		return opsDown(c)
	}})
	replay := r.cli.command("consumer dead replay --all --from reserve").Start()
	cliAwaitText(t, replay.Stderr, "letters sent")
	close(proceed)
	cliEqual(t, "exit status", replay.Wait(), 1)
	equal(t, "tries of the stage that is down", len(reached), 5)
}

func TestOpsInterruptedReplayContinues(t *testing.T) {
	const n = 200
	r, _ := opsWithLetters(t, n)
	replay := r.cli.command("consumer dead replay --all --rate 10").Start()
	began := time.Now()
	r.awaitAtLeast(7, ledger.Done)
	replay.Signal(os.Interrupt)
	code, sent := replay.Wait(), r.countWithEvent("replayed")
	cliWant(t, testenv.Result{Code: code, Stdout: replay.Stdout(), Stderr: replay.Stderr()}, 1,
		fmt.Sprintf("replayed %d dead letters", sent), "interrupted", fmt.Sprint(n-sent, " letters not sent"))
	if most := 1 + 10*time.Since(began).Seconds(); float64(sent) > most {
		t.Errorf("%d letters were sent, where the rate allows %.0f", sent, most)
	}

	replay = r.cli.command("consumer dead replay --all --rate 10").Start()
	r.awaitAtLeast(sent+1, ledger.Done)
	replay.Kill()
	r.want("dead replay --all", 0)
	r.awaitCount(n, ledger.Done)
	for i := range n {
		cliEqual(t, "successes", r.passed.get(fmt.Sprint("reserve order-", i))+r.passed.get(fmt.Sprint("charge order-", i)), 2)
	}
}

func TestOpsReplayElsewhereOrWithOtherData(t *testing.T) {
	r, _ := opsWithLetters(t, 3)
	r.want("dead replay order-0 --from pay", 1, `no stage "pay"`, "reserve")
	equal(t, "letters replayed", r.countWithEvent("replayed"), 0)

	r.want("dead replay order-0 --from reserve", 0)
	r.want("dead replay order-1 --from notify", 0)
	file := r.cli.write("mended.json", "\ufeff{\"amount\": 5}\r\n")
	cliWant(t, r.cli.command("consumer dead replay order-2 --data", "@"+file).Run(), 0, "idempotency key")
	r.awaitCount(3, ledger.Done)
	equal(t, "runs of the earlier stage", r.passed.get("reserve order-0"), 2)
	equal(t, "runs of the skipped stage", r.passed.get("charge order-1"), 0)
	edited := r.await("order-2", ledger.Done)
	equal(t, "data at the last stage", string(edited.Result), `{"amount":5}`)
	equal(t, "the history has the edit", strings.Contains(fmt.Sprint(edited.History), "with edited data"), true)
}

func TestOpsReplayKeepsLettersThatWouldEndAtOnce(t *testing.T) {
	r := opsNew(t)
	r.breakAt(opsFaults{"charge": opsDown})
	r.serve(lateack.Retry{Attempts: 1})
	r.cast(lateack.Message{ID: "late", Deadline: time.Now().Add(time.Hour), Meta: map[string]any{"odd": "\x00"}},
		lateack.Message{ID: "in time", Deadline: time.Now().Add(time.Hour)}, lateack.Message{ID: "cancelled", Group: r.queue})
	r.awaitCount(3, ledger.Dead)
	r.expireDeadline("late")
	_, err := r.ledger.CancelGroup(t.Context(), r.queue)
	r.must(err)
	r.breakAt(nil)

	r.want("dead replay late", 1, "past the deadline")
	r.want("dead replay --all", 0, "replayed 1 dead letter", "Skipped 2 letters")
	r.await("in time", ledger.Done)
	equal(t, "the late one waits for", r.await("late", ledger.Dead).WaitingFor, "a discard, since its deadline has passed")
	equal(t, "the other waits for", r.await("cancelled", ledger.Dead).WaitingFor, "a discard, since its group was cancelled")
}
