package integration_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// A yamlRig runs the consumer command on one queue's pipelines.
type yamlRig struct {
	*rig
	t   *testing.T
	dir string
}

func yamlNew(t *testing.T) *yamlRig {
	return &yamlRig{rig: newRig(t), t: t, dir: t.TempDir()}
}

func (r *yamlRig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *yamlRig) write(name, text string) string {
	path := filepath.Join(r.dir, name)
	r.check(os.WriteFile(path, []byte(text), 0o700))
	return path
}

// consumer prepares a process for a list of pipelines that is not indented.
func (r *yamlRig) consumer(pipelines string) *testenv.Process {
	text := "queues:\n- name: " + r.queue + "\n  pipelines:" + strings.ReplaceAll(pipelines, "\n", "\n  ")
	return r.Command(testenv.Build(r.t, "./cmd/consumer"), "run", "--config", r.write("lateack.yaml", text))
}

// cast sends JSON text.
func (r *yamlRig) cast(id, method, data string) {
	r.t.Helper()
	r.check(r.pub.Cast(r.t.Context(), lateack.Message{ID: id, Method: method, Data: json.RawMessage(data)}))
}

// end waits until a cast has ended or is dead.
func (r *yamlRig) end(id string) (c ledger.Cast) {
	r.t.Helper()
	testenv.Eventually(r.t, id+" to end", func() bool {
		c, _ = r.ledger.Get(r.t.Context(), r.queue, id)
		return c.State.Ended() || c.State == "dead"
	})
	return c
}

func (r *yamlRig) wantResult(id, want string) {
	r.t.Helper()
	var compact bytes.Buffer
	r.check(json.Compact(&compact, []byte(want)))
	if c := r.end(id); c.State != "done" || string(c.Result) != compact.String() {
		r.t.Errorf("%s is %s (%s) with the result\n%.2000s, want\n%s", id, c.State, c.Error, c.Result, &compact)
	}
}

func (r *yamlRig) wantFailure(id string, state ledger.State, cause string) ledger.Cast {
	r.t.Helper()
	c := r.end(id)
	if c.State != state || !strings.Contains(c.Error, cause) {
		r.t.Errorf("%s is %s because %q, want %s because %q", id, c.State, c.Error, state, cause)
	}
	return c
}

func (r *yamlRig) sql(statements string) {
	r.t.Helper()
	_, err := r.DB.Exec(r.t.Context(), statements)
	r.check(err)
}

func (r *yamlRig) wantRow(query, want string) {
	r.t.Helper()
	var got string
	r.check(r.DB.QueryRow(r.t.Context(), query).Scan(&got))
	if got != want {
		r.t.Errorf("%s: got %s, want %s", query, got, want)
	}
}
