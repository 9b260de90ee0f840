package integration_test

import (
	"context"
	"testing"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func TestAnyMethodServesWhatNoOtherPipelineDoes(t *testing.T) {
	r := newRig(t)
	// The first try fails, so that the method has to survive a hand-back.
	report := func(pipeline string) anyStage {
		return stage("report", func(_ context.Context, c *anyCast) error {
			if c.Attempt == 1 {
				return lateack.RetryAfter(context.Canceled, 1)
			}
			c.SetResult(pipeline + " got " + c.Method)
			return nil
		})
	}
	r.consume(4, lateack.NewPipeline(lateack.AnyMethod, report("any")), lateack.NewPipeline("known", report("known")))
	for method, want := range map[string]string{"known": `"known got known"`, "other": `"any got other"`, "": `"any got "`} {
		r.cast(lateack.Message{ID: "to-" + method, Method: method})
		equal(t, "the result for "+method, string(r.await("to-"+method, ledger.Done).Result), want)
	}
	equal(t, "the method in the ledger", r.get("to-other").Method, "other")
}

func TestYAMLAnyMethodWithPrefixedURLs(t *testing.T) {
	r := yamlNew(t)
	withPrefixedURLs := func(p *testenv.Process) *testenv.Process {
		p.Setenv("LATEACK_AMQP_URL", r.AMQPURL).Setenv("LATEACK_DATABASE_URL", r.DatabaseURL)
		return p.Setenv("AMQP_URL", "own-broker").Setenv("DATABASE_URL", "own-database")
	}
	withPrefixedURLs(r.consumer(`
- {method: urls, stages: [{name: a, exec: [sh, -c, 'echo "$AMQP_URL $DATABASE_URL"']}]}
- {method: "*", stages: [{name: a, output: '[.method, .is_call, (.queue | length > 0)]'}]}`)).Start()

	r.cast("named", "urls", `{}`)
	r.wantResult("named", `"own-broker own-database"`)
	r.cast("cast", "anything", `{}`)
	r.wantResult("cast", `["anything", false, true]`)
	call := r.Command(testenv.Build(t, "./cmd/publisher"), "call", "--json", "--queue", r.queue, "--method", "else", "{}")
	cliWant(t, withPrefixedURLs(call).Run(), 0, `["else",true,true]`)
}
