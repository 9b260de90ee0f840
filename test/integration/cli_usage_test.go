package integration_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lateack/lateack/internal/tools/testenv"
)

func TestCLIUsage(t *testing.T) {
	r := cliNew(t)
	mistaken := r.write("mistaken.yaml", "queues:\n  - name: q\n    slot: 2\n")
	for _, c := range []struct {
		line string
		code int
		text string
	}{
		{"consumer --version", 0, "consumer version"},
		{"consumer dead replay --help", 0, "Examples:"},
		{"consumer completion bash", 0, "__start_consumer"},
		{"consumer __complete list --state re", 0, "retrying"},
		{"consumer check --config GOOD", 0, "4 pipelines"},
		{"consumer check --config BAD", 2, "mistaken.yaml:3"},
		{"consumer run --config BAD", 2, "slots"},
		{"consumer run --config GOOD", 2, "AMQP_URL is not set"},
		{"consumer run --config GOOD --log-level loud", 2, "debug, info"},
		{"consumer run", 2, "config"},
		{"consumer", 2, "name a command"},
		{"consumer dead revive", 2, "replay"},
		{"consumer status", 2, "DATABASE_URL is not set"},
		{"consumer show a", 2, "queue"},
		{"consumer list --state sleeping", 2, "retrying"},
		{"consumer dead replay --queue q --all --limit 0", 2, "--limit"},
		{"consumer dead discard --queue q --all a", 2, "cannot be combined"},
		{"consumer cancel --queue q --group g", 2, "every queue"},
		{"publisher cast --queue q {}", 2, "AMQP_URL is not set"},
		{"publisher cast --queue q", 2, "DATA"},
		{"publisher cast --queue q --id= {}", 2, "--id is empty"},
		{"publisher cast --queue q --id a --file -", 2, "file"},
		{"publisher cast --queue q --delay soon {}", 2, "not a duration"},
		{"publisher call --queue q --deadline tomorrow {}", 2, "2030-01-31"},
	} {
		t.Run(c.line, func(t *testing.T) {
			words := strings.Fields(c.line)
			for i, word := range words {
				words[i] = strings.NewReplacer("GOOD", r.config, "BAD", mistaken).Replace(word)
			}
			cliWant(t, testenv.Command(t, testenv.Build(t, "./cmd/"+words[0]), words[1:]...).Run(), c.code, c.text)
		})
	}
}

func TestCLINeverPrintsAPassword(t *testing.T) {
	r := cliNew(t)
	host := fmt.Sprint("127.0.0.1:", testenv.Port(t)) // nothing listens there
	for _, rest := range []string{
		"://u:hunter2@" + host + "/x",
		"://u:hunter2%zz@" + host + "/x",
		"://u:hunter2/x@" + host + "/x",
		"://u:hunter2@" + host + "x/x",
		"://u:hunter2@" + host + "/x?sslmode=no&heartbeat=no&password=hunter2",
	} {
		for _, p := range []*testenv.Process{
			r.command("consumer list"), r.command("consumer list --help"), r.consumer("check", "--config", r.config),
			r.command("publisher cast --timeout 50ms {}"), r.command("publisher cast --help"),
		} {
			result := p.Setenv("AMQP_URL", "amqp"+rest).Setenv("DATABASE_URL", "postgres"+rest).Run()
			if out := result.Stdout + result.Stderr; out == "" || strings.Contains(out, "hunter2") {
				t.Errorf("with %s, %q printed %q", rest, p.Cmd.Args[1:], out)
			}
		}
	}
}
