//go:build unix

package integration_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func serversRoleSettings(t *testing.T, site *serversSite) {
	r := &yamlRig{rig: site.rig(t).rig, t: t, dir: t.TempDir()}
	database := r.databaseName()
	r.exec("grant create on database " + database + " to migrator")
	for _, setting := range []string{
		"client_encoding = 'LATIN1'", "datestyle = 'German'", "intervalstyle = 'sql_standard'", "timezone = 'Asia/Kathmandu'",
		"bytea_output = 'escape'", "extra_float_digits = -10", "standard_conforming_strings = off", "search_path = ''",
		"default_transaction_isolation = 'serializable'", "synchronous_commit = off",
	} {
		r.exec("alter role migrator in database " + database + " set " + setting)
	}
	r.consumer(`
- method: m
  stages:
    - name: a
      sql:
        query: |
          select length($1::text) a, chr(233) b, date '2030-01-31' c, interval '1 day 2 hours' d,
            decode('00ff', 'hex') e, 1 / 3::float8 f, timestamptz '2030-01-31 12:00Z' g
        args: [.data]
      output: .response.rows[0]`).Setenv("DATABASE_URL", serversAs(t, "migrator", r.DatabaseURL)).Start()

	// Casts that share a key contend for rows, which a stricter isolation level would turn into errors.
	const casts = 20
	for i := range casts {
		r.check(r.pub.Cast(t.Context(), lateack.Message{ID: fmt.Sprint(`é\`, i), Data: "José", Key: fmt.Sprint(i % 2)}))
	}
	for i := range casts {
		r.wantResult(fmt.Sprint(`é\`, i), `{"a": 4, "b": "é", "c": "2030-01-31", "d": "1 day 02:00:00",
			"e": "\\x00ff", "f": 0.3333333333333333, "g": "2030-01-31T12:00:00Z"}`)
	}
	equal(t, "casts that were retried", r.countWithEvent("retrying"), 0)
}

// The frozen consumer has a transaction open, which the other must end though its role is not the login's.
func serversSetRole(t *testing.T, site *serversSite) {
	r := site.rig(t)
	database := r.databaseName()
	r.exec("grant create on database " + database + " to migrator; grant all on effects to migrator")
	r.exec("grant migrator to deputy; alter role deputy in database " + database + " set role migrator")
	r.DatabaseURL = serversAs(t, "deputy", r.DatabaseURL)

	frozen := r.worker("frozen")
	ids := frozen.hold()
	frozen.Signal(syscall.SIGSTOP)
	r.open("heir")
	r.worker("heir")
	r.doneOnce(ids...)
}

func TestServersWithAStandby(t *testing.T) {
	t.Parallel()
	primary := testenv.Postgres(t, "autovacuum=off", "full_page_writes=off")
	r := faultOn(t, "", primary.URL)
	standby := testenv.Replica(t, primary)
	silent := testenv.Proxy(t, primary.URL)
	silent.BlackHole()
	through := func(servers ...string) string {
		var hosts []string
		for _, server := range servers {
			hosts = append(hosts, serversHost(t, server))
		}
		return strings.Replace(r.DatabaseURL, serversHost(t, primary.URL), strings.Join(hosts, ","), 1)
	}
	standbyFirst := through(standby.URL, primary.URL) + "&connect_timeout=60"

	// The lease is too short for each heartbeat's connection to wait for the silent host.
	cfg := r.local(1, stage("only", succeed))
	cfg.DatabaseURL = through(silent.URL(), standby.URL, primary.URL)
	warnings := faultWarnings(&cfg)
	r.run(cfg)
	r.done(r.castPlain("c", 1)...)
	risks := []string{"full_page_writes is off", "autovacuum is off", "replicas are not synchronous"}
	for _, risk := range risks {
		serversAwaitLog(t, warnings, risk)
	}
	on := func(url string, words ...string) testenv.Result {
		return r.consumerCommand(words...).Setenv("DATABASE_URL", url).Run()
	}

	t.Run("commands find the primary", func(t *testing.T) {
		cliWant(t, on(standbyFirst, "resume", "--queue", r.queue), 0)
		cliWant(t, on(standbyFirst+"&target_session_attrs=any", "pause", "--queue", r.queue), 1, "read-only")
	})
	t.Run("check warns", func(t *testing.T) {
		cliWant(t, on(standbyFirst, "check", "--servers", "--config", serversYAML(t, r.queue)), 0, risks...)
		cliWant(t, on(through(standby.URL), "check", "--servers", "--config", serversYAML(t, r.queue)), 1, "it is read-only")
	})
	t.Run("a standby can be read", func(t *testing.T) {
		r.must(standby.CatchUp(t.Context()))
		cliWant(t, on(through(standby.URL), "show", "--queue", r.queue, "c0"), 0, "done")
		cliWant(t, on(through(standby.URL), "list"), 0, "c0")
		testenv.Eventually(t, "status to list the consumer", func() bool {
			status := on(through(standby.URL), "status", "--json")
			cliWant(t, status, 0)
			return len(cliJSON[ledger.QueueStatus](t, status.Stdout)[0].Consumers) == 1
		})
	})
}
