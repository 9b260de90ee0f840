package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lateack/lateack/internal/yaml/worker"
)

func withWorkers(workers, stage string) []byte {
	return fmt.Appendf(nil, "workers: %s\nqueues: [{name: q, pipelines: [{method: m, stages: [{name: a, %s}]}]}]", workers, stage)
}

func TestWorkerKeysAreRead(t *testing.T) {
	for settings, want := range map[string][]any{
		"": {1, []string(nil), time.Minute, 5 * time.Second},
		"processes: 3, env: {A: 1, B: ''}, start_timeout: 2m, stop_timeout: 1s": {3, []string{"A=1", "B="}, 2 * time.Minute, time.Second},
	} {
		cfg, err := parse("f", withWorkers("{w: {command: [go, --concurrency, 4], "+settings+"}}", "worker: {name: w, function: b}"))
		if err != nil {
			t.Fatal(err)
		}
		need := (*cfg.Queues[0].Workers.(*worker.Needs))[0]
		p := need.Pool
		if got := []any{p.Processes, p.Env, p.StartTimeout, p.StopTimeout}; !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		if got := fmt.Sprint(need.Queue, p.Command[1:], need.Function); got != "q[--concurrency 4]b" {
			t.Errorf("the queue, arguments and function are %s", got)
		}
	}
}

func TestWorkerMistakes(t *testing.T) {
	const good = "{w: {command: [go]}}"
	for _, test := range []struct{ workers, stage, want string }{
		{"[w]", "output: .id", "f:1: workers: it must be a mapping"},
		{"{w: {processes: 1}}", "worker: w", `"command" is missing`},
		{"{w: {command: []}}", "worker: w", "it is empty"},
		{"{w: {command: go run}}", "worker: w", "it must be a list"},
		{"{w: {command: [./missing]}}", "worker: w", "does not exist"},
		{"{w: {command: [go], processes: 0}}", "worker: w", "from 1 to 256"},
		{"{w: {command: [go], concurrency: 2}}", "worker: w", "the keys are command, processes"},
		{"{w: {command: [go], stop_timeout: 5}}", "worker: w", "not a duration"},
		{"{w: {command: [go], env: [A=1]}}", "worker: w", "it must be a mapping"},
		{"{w: {command: [go], env: {A-B: c}}}", "worker: w", `"A-B" is not a variable's name`},
		{`{w: {command: [go], env: {A: "\0"}}}`, "worker: w", "NUL"},
		{good, "worker: x", `f:2: worker: there is no worker "x"; those under workers are ["w"]`},
		{good, "worker: {function: f}", `"name" is missing`},
		{good, "worker: {name: w, func: f}", "the keys are name, function"},
		{good, "worker: w, exec: [go]", "worker"},
		{good, "worker: w, output: .response.body", ".response.output"},
		{good, "exec: {env: {A: b}}", `"command" is missing`},
		{good, "exec: {command: go}", "it must be a list"},
		{good, "exec: {command: [go], env: {1A: b}}", "not a variable's name"},
	} {
		_, err := parse("f", withWorkers(test.workers, test.stage))
		if got := fmt.Sprint(err); !strings.Contains(got, test.want) || strings.Contains(got, "\n") {
			t.Errorf("%s with %s: got %s, want only %s", test.workers, test.stage, got, test.want)
		}
	}
}
