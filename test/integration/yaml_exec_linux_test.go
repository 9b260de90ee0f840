package integration_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lateack/lateack/internal/tools/testenv"
)

func TestYAMLExecAnswers(t *testing.T) {
	r := yamlNew(t)
	r.write("job", `#!/bin/sh
echo >> "tries-$1"
case $1 in
echo) cat ;;
huge) yes ;;
killed) kill -9 $$ ;;
[0-9]*) echo "said $1" >&2; exit "$1" ;;
*) echo "$1" ;;
esac`)
	r.consumer(`
- method: m
  retry: {attempts: 2, initial: 1ms}
  stages:
    - name: a
      exec: [./job, {jq: .id}]
      output: '.response.stdout | .data? // .'
      outcomes: [{if: '.response.exit_code | IN(0, 1, 65) | not', then: next, output: .response.stderr}]`).Start()
	for _, id := range []string{"echo", "$(exit 1); *", "1", "3", "65", "huge", "killed"} {
		r.cast(id, "m", `1.50`)
	}
	r.wantResult("echo", `1.50`)
	r.wantResult("$(exit 1); *", `"$(exit 1); *"`)
	r.wantResult("3", `"said 3"`)
	r.wantFailure("1", "dead", "job: exit status 1: said 1")
	r.wantFailure("65", "dead", "said 65")
	r.wantFailure("huge", "dead", "over the limit of 4194304 bytes")
	r.wantFailure("killed", "dead", "signal: killed")
	for id, want := range map[string]int{"1": 2, "65": 1, "huge": 1, "killed": 2} {
		if tries, _ := os.ReadFile(filepath.Join(r.dir, "tries-"+id)); len(tries) != want {
			t.Errorf("%s was tried %d times, want %d", id, len(tries), want)
		}
	}
}

// yamlFamily starts a grandchild, notes both ids, and waits for the file open.
const yamlFamily = `#!/bin/sh
sleep 600 &
echo $$ $! > pids.new && mv pids.new pids
until [ -e open ]; do sleep 0.05; done
echo finished`

func (r *yamlRig) awaitFamily() (pids []string) {
	testenv.Eventually(r.t, "the program to start", func() bool {
		text, _ := os.ReadFile(filepath.Join(r.dir, "pids"))
		pids = strings.Fields(string(text))
		return len(pids) == 2
	})
	return pids
}

func (r *yamlRig) awaitGone(pids []string) {
	for _, pid := range pids {
		testenv.Eventually(r.t, "process "+pid+" to end", func() bool {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			return err != nil || strings.Contains(string(stat), ") Z ")
		})
	}
}

func TestYAMLExecDiesWithItsConsumer(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]string{"plain": "./job", "in a group of its own": "timeout, '600', ./job"} {
		t.Run(name, func(t *testing.T) {
			r := yamlNew(t)
			r.write("job", yamlFamily)
			consumer := r.consumer(" [{method: m, stages: [{name: a, exec: [" + command + "]}]}]").Start()
			r.cast("c", "m", `{}`)
			pids := r.awaitFamily()
			consumer.Kill()
			r.awaitGone(pids)
		})
	}
}

func TestYAMLExecDiesAtItsTimeout(t *testing.T) {
	r := yamlNew(t)
	r.write("job", yamlFamily)
	r.consumer(" [{method: m, stages: [{name: a, exec: [./job], timeout: 1s, retry: {initial: 1ms}}]}]").Start()
	r.cast("c", "m", `{}`)
	r.awaitGone(r.awaitFamily())
}

func TestYAMLExecDrainsThroughCtrlC(t *testing.T) {
	r := yamlNew(t)
	r.write("job", yamlFamily)
	consumer := r.consumer(" [{method: m, stages: [{name: a, exec: [./job]}]}]")
	consumer.Cmd.SysProcAttr.Setpgid = true
	consumer.Start()
	r.cast("c", "m", `{}`)
	pids := r.awaitFamily()
	r.check(syscall.Kill(-consumer.Cmd.Process.Pid, syscall.SIGINT)) // as a terminal does
	r.write("open", "")
	if code := consumer.Wait(); code != 0 {
		t.Errorf("exit status %d", code)
	}
	r.wantResult("c", `"finished"`)
	r.awaitGone(pids)
}
