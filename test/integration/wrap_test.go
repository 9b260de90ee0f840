package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/yaml/config"
	"github.com/lateack/lateack/ledger"
)

// runInProcess runs a list of YAML pipelines, which is not indented, as a Go program with a Trace would.
func (r *yamlRig) runInProcess(trace lateack.Trace, pipelines string) {
	file, err := config.Load(r.write("lateack.yaml", "queues:\n- name: "+r.queue+"\n  pipelines:"+strings.ReplaceAll(pipelines, "\n", "\n  ")))
	r.must(err)
	cfg := r.config(0)
	cfg.Queues = file.Queues
	cfg.Trace = trace
	r.run(cfg)
}

func TestWrapRunsAroundEveryTryAndDecidesItsOutcome(t *testing.T) {
	type try = func(context.Context) error
	r := yamlNew(t)
	r.sql(`create table written (id text)`)
	var outcomes tally
	wrappers := map[string]func(context.Context, try) error{
		"refused":   func(ctx context.Context, try try) error { return lateack.Fail(try(ctx)) },
		"swallowed": func(ctx context.Context, try try) error { _ = try(ctx); return nil },
		"twice":     func(ctx context.Context, try try) error { return errors.Join(try(ctx), try(ctx)) },
		"never":     func(context.Context, try) error { return nil },
		"skipped":   func(context.Context, try) error { return lateack.Finish() },
		"panics":    func(ctx context.Context, try try) error { panic(try(ctx)) },
	}
	r.runInProcess(lateack.Trace{Wrap: func(ctx context.Context, e lateack.Event, try try) error {
		if wrap := wrappers[e.ID]; wrap != nil {
			return wrap(ctx, try)
		}
		err := try(ctx)
		outcomes.add(fmt.Sprint(e.Stage, " ", e.Undoing, " ", lateack.OutcomeOf(err)))
		return err
	}}, `
- method: m
  retry: {attempts: 1}
  stages:
    - name: write
      sql: {query: insert into written values ($1), args: [.id]}
      outcomes:
        - {if: .data == "breaks", then: dead, cause: broken}
        - {if: .data == "polls" and .results.write == null, then: {snooze: 1ms}}
      undo: {output: "1"}
    - {name: refuse, outcomes: [{then: fail}]}`)

	r.cast("watched", "m", `"polls"`)
	r.await("watched", ledger.Failed)
	equal(t, "the outcomes", fmt.Sprint(outcomes.n), "map[refuse false fail:1 write false next:1 write false snooze:1 write true next:1]")

	for id, want := range map[string]struct {
		data  string
		state ledger.State
		cause string
	}{
		"refused":   {`"breaks"`, ledger.Failed, "broken"},
		"swallowed": {`"breaks"`, ledger.Dead, "broken"},
		"twice":     {`1`, ledger.Dead, "called try twice"},
		"never":     {`1`, ledger.Dead, "without calling try"},
		"skipped":   {`1`, ledger.Done, ""},
		"panics":    {`1`, ledger.Dead, "panic in Trace.Wrap"},
	} {
		r.cast(id, "m", want.data)
		r.wantFailure(id, want.state, want.cause)
	}
	r.wantRow(`select string_agg(distinct id, ' ') from written`, "watched")
}
