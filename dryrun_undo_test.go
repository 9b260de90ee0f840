package lateack_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/lateacktest"
	"github.com/lateack/lateack/ledger"
)

type anyStage = lateack.Stage[any]

func returning(err error) func(context.Context, *anyCast) error {
	return func(context.Context, *anyCast) error { return err }
}

// undoable is a stage that returns err, and whose undo succeeds.
func undoable(name string, err error) anyStage {
	return anyStage{Name: name, Run: returning(err), Undo: &anyStage{Run: returning(nil)}}
}

// path describes each try: its stage, with "-" for an undo, and what the cast became.
func path(report lateacktest.Report) string {
	var steps []string
	for _, try := range report.Tries {
		name := try.Stage
		if try.Undo {
			name = "-" + name
		}
		steps = append(steps, name+" "+string(try.State))
	}
	return strings.Join(steps, ", ")
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestADryRunUndoesAndKeepsTheCause(t *testing.T) {
	refused := errors.New("refused")
	var stageKey string
	var undo *anyCast
	var told string
	p := lateack.NewPipeline("m", undoable("a", nil), anyStage{
		Name: "b",
		Run: func(_ context.Context, c *anyCast) error {
			stageKey = c.IdempotencyKey()
			c.Data = "saved"
			c.Emit(lateack.Message{})
			return nil
		},
		Undo: &anyStage{RunTx: func(ctx context.Context, tx pgx.Tx, c *anyCast) error {
			undo = c
			c.Emit(lateack.Message{})
			_, err := tx.Exec(ctx, "refund")
			return err
		}},
	}, undoable("c", lateack.Fail(refused)))
	p.OnDead = func(c *anyCast, cause error) error {
		told += fmt.Sprintf("%s at %s: %v", c.Ending, c.Stage, cause)
		return nil
	}
	report := lateacktest.Run(t, lateack.DryRun{Pipeline: p})

	same(t, "the tries", path(report), "a running, b running, c running, -b running, -a running, c failed")
	same(t, "the error is the stage's", errors.Is(report.Err, refused), true)
	same(t, "what the undo saw", fmt.Sprint(undo.Stage, " ", undo.Data, " ", undo.Ending, " ", undo.Attempt), "b saved failed 1")
	same(t, "what it knew of its stage", *undo.Undo, lateack.Undo{Cause: "refused", IdempotencyKey: stageKey, Committed: true})
	same(t, "it has the stage's key", undo.IdempotencyKey() == stageKey, false)
	same(t, "its follow-up has the id of the stage's", report.Emits[0].ID == report.Emits[1].ID, false)
	same(t, "statements", len(report.SQL), 1)
	same(t, "what OnDead was told", told, "failed at c: refused")
}

func TestADeadlineDoesNotHurryAnUndo(t *testing.T) {
	slow := undoable("a", nil)
	slow.Undo.Run = func(ctx context.Context, c *anyCast) error {
		if c.Attempt == 1 {
			return lateack.RetryAfter(errors.New("down"), time.Hour)
		}
		return ctx.Err()
	}
	p := lateack.NewPipeline("m", slow, undoable("b", lateack.RetryAfter(errors.New("down"), time.Hour)))
	report := lateacktest.Run(t, lateack.DryRun{Pipeline: p, Message: lateack.Message{Deadline: time.Now().Add(time.Minute)}})
	same(t, "the tries", path(report), "a running, b retrying, b running, -b running, -a retrying, -a running, b failed")
	same(t, "the undo's wait", report.Tries[4].Wait, time.Hour)
	same(t, "the error", report.Err.Error(), "the cast's deadline passed")
}

func TestADryRunsSignals(t *testing.T) {
	var saw string
	await := func(a lateack.Await) *lateack.Pipeline[any] {
		stage := anyStage{Name: "wait", Await: a}
		if a.RunOnTimeout {
			stage.Run = returning(nil)
		}
		return lateack.NewPipeline("m", undoable("a", nil), stage, anyStage{Name: "b", Run: func(_ context.Context, c *anyCast) error {
			saw = string(c.Outputs["wait"]) + string(c.Signal)
			return nil
		}})
	}
	const timedOut = "a running, wait running, -a running, wait failed"
	for name, test := range map[string]struct {
		run                 lateack.DryRun
		path, output, cause string
	}{
		"sent": {
			lateack.DryRun{Pipeline: await(lateack.Await{Signal: "ok"}), Signals: map[string]json.RawMessage{"ok": []byte(`1`)}},
			"a running, wait running, b done", "1", "<nil>",
		},
		"timed out": {
			lateack.DryRun{Pipeline: await(lateack.Await{Signal: "ok", Timeout: time.Hour})},
			timedOut, "", "the signal ok did not come within 1h0m0s",
		},
		"left to the handler": {
			lateack.DryRun{Pipeline: await(lateack.Await{Signal: "ok", Timeout: time.Hour, RunOnTimeout: true})},
			"a running, wait running, b done", "", "<nil>",
		},
		"past the deadline": {
			lateack.DryRun{Pipeline: await(lateack.Await{Signal: "ok"}), Message: lateack.Message{Deadline: time.Now().Add(time.Hour)}},
			timedOut, "", "the cast's deadline passed",
		},
	} {
		saw = ""
		report := lateacktest.Run(t, test.run)
		same(t, name+": the tries", path(report), test.path)
		same(t, name+": the output", saw, test.output)
		same(t, name+": the error", fmt.Sprint(report.Err), test.cause)
	}

	var last error
	for _, last = range (lateack.DryRun{Pipeline: await(lateack.Await{Signal: "ok"})}).Tries(t.Context()) {
		continue
	}
	same(t, "a wait with no end is an error", strings.Contains(fmt.Sprint(last), "would wait for ever"), true)
}

func TestCheckpointsRenewTheBudgetOnlyWithProgress(t *testing.T) {
	for step, want := range map[int]string{1: "done after 6 tries with 5 and 5 follow-ups", 0: "dead after 2 tries with 0 and 0 follow-ups"} {
		stage := lateack.Stage[int]{Name: "import", Retry: lateack.Retry{Attempts: 2}, Run: func(_ context.Context, c *lateack.Cast[int]) error {
			if c.Data == 5 {
				return nil
			}
			c.Data += step
			for range step {
				c.Emit(lateack.Message{})
			}
			if err := c.Checkpoint(); err != nil {
				return err
			}
			c.Data = -1
			c.Emit(lateack.Message{})
			return errors.New("down")
		}}
		report := lateacktest.Run(t, lateack.DryRun{Pipeline: lateack.NewPipeline("m", stage), Message: lateack.Message{Data: 0}})
		ids := map[string]bool{}
		for _, m := range report.Emits {
			ids[m.ID] = true
		}
		same(t, "follow-ups with an id of their own", len(ids), len(report.Emits))
		same(t, "the cast", fmt.Sprintf("%s after %d tries with %s and %d follow-ups", report.State, len(report.Tries), report.Data, len(ids)), want)
	}
}

func TestDataThatIsChangedBackAfterACheckpointIsSaved(t *testing.T) {
	report := lateacktest.Run(t, lateack.DryRun{Message: lateack.Message{Data: "first"}, Pipeline: oneStage(func(c *anyCast) error {
		c.Data = "second"
		err := c.Checkpoint()
		c.Data = "first"
		return err
	})})
	same(t, "the data", string(report.Data), `"first"`)
}

func TestACheckpointAfterTheTimeoutCommitsOnceAndSaysToStop(t *testing.T) {
	var said error
	p := lateack.NewPipeline("m", anyStage{Name: "s", Timeout: time.Nanosecond, Run: func(ctx context.Context, c *anyCast) error {
		<-ctx.Done()
		c.Emit(lateack.Message{})
		said = c.Checkpoint()
		return nil
	}})
	same(t, "follow-ups", len(lateacktest.Run(t, lateack.DryRun{Pipeline: p}).Emits), 1)
	same(t, "its error", said, context.DeadlineExceeded)
}

func TestATransactionalStageCannotCheckpoint(t *testing.T) {
	p := lateack.NewPipeline("m", anyStage{Name: "s", RunTx: func(_ context.Context, _ pgx.Tx, c *anyCast) error { return c.Checkpoint() }})
	report := lateacktest.Run(t, lateack.DryRun{Pipeline: p})
	same(t, "the state", report.State, ledger.Dead)
	same(t, "the cause says why", strings.Contains(report.Err.Error(), "no transaction"), true)
}

func TestOutcomeOfSeesThroughWrapping(t *testing.T) {
	cause := errors.New("cause")
	for want, err := range map[string]error{
		"next false": nil, "finish false": lateack.Finish(), "snooze false": lateack.Snooze(time.Second), "goto false": lateack.Goto("a"),
		"retry true": lateack.RetryAfter(cause, time.Second), "dead true": lateack.Permanent(cause), "fail true": lateack.Fail(cause),
	} {
		if err != nil {
			err = fmt.Errorf("wrapped: %w", err)
		}
		outcome := lateack.OutcomeOf(err)
		same(t, "the outcome, and whether it is a failure", fmt.Sprint(outcome, " ", outcome.Failed()), want)
	}
	same(t, "a plain error", lateack.OutcomeOf(cause), lateack.OutcomeRetry)
}

func TestMistakesInUndosSignalsAndSchedulesAreRefused(t *testing.T) {
	run := returning(nil)
	refusal := func(stage anyStage, schedules ...lateack.Schedule) string {
		stage.Name = "s"
		_, err := lateack.NewConsumer(lateack.Config{
			BrokerURL: "amqp://127.0.0.1", DatabaseURL: "postgres://127.0.0.1", Schedules: schedules,
			Queues: []lateack.Queue{{Name: "q", Pipelines: []lateack.AnyPipeline{lateack.NewPipeline("m", stage)}}},
		})
		return fmt.Sprint(err)
	}
	good := lateack.Schedule{Name: "n", Queue: "q", Method: "m", Every: time.Hour}
	spoiled := func(spoil func(*lateack.Schedule)) string {
		s := good
		spoil(&s)
		return refusal(anyStage{Run: run}, s)
	}
	for want, got := range map[string]string{
		`the Undo of "s" needs exactly one`: refusal(anyStage{Run: run, Undo: &anyStage{}}),
		"its Undo cannot have a Name":       refusal(anyStage{Run: run, Undo: &anyStage{Name: "u", Run: run}}),
		"the Signal of its Await":           refusal(anyStage{Await: lateack.Await{Timeout: time.Hour}}),
		"from zero to ten years":            refusal(anyStage{Await: lateack.Await{Signal: "a", Timeout: -1}}),
		"it has no Run or RunTx":            refusal(anyStage{Await: lateack.Await{Signal: "a", RunOnTimeout: true}}),
		"two schedules have the name":       refusal(anyStage{Run: run}, good, good),
		"its Name":                          spoiled(func(s *lateack.Schedule) { s.Name = "" }),
		"is not one of the consumer's":      spoiled(func(s *lateack.Schedule) { s.Queue = "other" }),
		"no pipeline for the Method":        spoiled(func(s *lateack.Schedule) { s.Method = "other" }),
		"exactly one of Cron and Every":     spoiled(func(s *lateack.Schedule) { s.Cron = "@daily" }),
		"a Zone goes only with Cron":        spoiled(func(s *lateack.Schedule) { s.Zone = "UTC" }),
		"JSON":                              spoiled(func(s *lateack.Schedule) { s.Data = func() {} }),
		"<nil>":                             spoiled(func(*lateack.Schedule) {}),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
