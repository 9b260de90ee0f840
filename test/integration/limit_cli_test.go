package integration_test

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

const limitCLIConfig = `
limits:
  bank: {rate: 100/s, concurrency: 5, breaker: {failures: 2, for: 1h}}
  tenant: {concurrency: 1, per: .data.tenant}
queues:
  - name: %s
    pipelines:
      - method: pay
        retry: {initial: 1h, max: 1h}
        stages:
          - name: charge
            limit: [bank, tenant]
            outcomes: [{if: .data.down, then: retry, cause: the bank is down}]
      - method: mail
        stages: [{name: send, limit: tenant, output: .id}]
`

func wantMatch(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(`(?m)` + pattern).MatchString(output) {
			t.Errorf("nothing matches %q in:\n%s", pattern, output)
		}
	}
}

func TestAnOperatorSeesPausesAndResumesALimit(t *testing.T) {
	r := cliNew(t)
	r.config = r.write("limits.yaml", fmt.Sprintf(limitCLIConfig, r.queue))
	cliAwaitText(t, r.serve().Stderr, `"consuming"`)
	limit := func(args ...string) testenv.Result { return r.consumer(append([]string{"limit"}, args...)...).Run() }

	cliWant(t, limit("pause", "bnak"), 1, `no consumer has had a limit named "bnak"`)
	cliWant(t, limit("pause"), 2)
	cliWant(t, limit("pause", "bank"), 0, "paused the limit bank")
	r.do("publisher cast --method pay --id paused", `{"tenant": "acme"}`)
	r.await(1, ledger.Held)
	r.do("publisher call --method mail", `{"tenant": "acme"}`)
	wantMatch(t, r.do("consumer show paused"), `^waits for +the limit bank, which is paused$`)
	wantMatch(t, r.do("consumer status"),
		`^bank +100/s, 5 at once, a breaker of 1h0m0s after 2 failures +0 +1 +paused$`, `^tenant +1 at once, for each value +0 +0 +-$`)
	cliWant(t, limit("resume", "bank"), 0, "resumed the limit bank")
	r.await(2, ledger.Done)

	for i := range 2 {
		r.do("publisher cast --method pay --id", fmt.Sprint("failed-", i), `{"down": true}`)
		r.await(i+1, ledger.Retrying)
	}
	r.do("publisher cast --method pay --id spared", `{}`)
	r.await(1, ledger.Held)
	wantMatch(t, r.do("consumer list --state held"), `the limit bank, whose breaker is open`)
	wantMatch(t, limit("list").Stdout, `^bank .* 0 +1 +breaker open, next probe in \w+: the bank is down$`)
	bank := cliJSON[ledger.LimitStatus](t, limit("list", "--json").Stdout)[0]
	equal(t, "the limit in JSON", fmt.Sprintln(bank.Name, bank.Rate, bank.Waiting, bank.OpenBreakers, bank.Lines[0].Cause),
		"bank 100 1 1 the bank is down\n")

	cliWant(t, r.command("consumer retry --rate 0").Run(), 2, "--rate is 0")
	cliWant(t, r.command("consumer retry --rate 0.002").Run(), 0, "retried 2 casts")
	r.await(2, ledger.Held) // a retry obeys the limit too
	if wait := time.Until(r.show("failed-1").DueAt); wait > 505*time.Second || wait < 500*time.Second-testenv.Timeout {
		t.Errorf("the second cast is to try again in %v", wait)
	}
}
