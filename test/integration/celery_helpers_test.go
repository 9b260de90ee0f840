package integration_test

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// celeryPython is a Python that has Celery, and the address of a process of it that runs callers' code.
type celeryPython struct{ path, address string }

func celeryStartPython(t *testing.T, env *testenv.Env) celeryPython {
	path := testenv.Python(t, "celery.exceptions", "django", "msgpack", "redis")
	p := env.Start(path, "-B", "testdata/celery/caller.py")
	testenv.Eventually(t, "Python to listen", func() bool {
		if p.Exited() {
			t.Fatal("Python has exited")
		}
		return strings.HasSuffix(p.Stdout(), "\n")
	})
	return celeryPython{path: path, address: strings.TrimSpace(p.Stdout())}
}

// celeryStartRedis returns the URL of a new Redis.
func celeryStartRedis(t *testing.T) string {
	port := strconv.Itoa(testenv.Port(t))
	redis := testenv.Command(t, testenv.Need(t, "redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "").Start()
	cliAwaitText(t, redis.Stdout, "Ready to accept connections")
	return "redis://127.0.0.1:" + port
}

// A celeryRig is a rig whose queue is a Celery application's, with the real library on the other side.
type celeryRig struct {
	*rig
	python celeryPython
	// folder has the files that tasks write, and the results of the file:// backend.
	folder  string
	backend string

	toCaller   *json.Encoder
	fromCaller *json.Decoder
}

func celeryOn(t *testing.T, env *testenv.Env, python celeryPython) *celeryRig {
	folder := t.TempDir()
	r := &celeryRig{rig: rigOn(t, env), python: python, folder: folder}
	return r.onNewQueue("file://" + folder)
}

// onNewQueue returns a rig for another application, which shares the ledger and the folder.
func (r *celeryRig) onNewQueue(backend string) *celeryRig {
	other := r.in(r.t)
	other.backend = backend
	other.queue = strings.TrimPrefix(r.Queue("lateack.celery"), "lateack.") // so that its home is deleted
	r.t.Cleanup(func() {
		ch := r.Channel()
		defer ch.Close()
		_, err := ch.QueueDelete(other.queue, false, false, false)
		r.must(err)
		r.must(ch.ExchangeDelete(other.queue, false, false))
	})
	return other
}

// in returns the rig for a subtest, which gets a caller of its own.
func (r *celeryRig) in(t testing.TB) *celeryRig {
	inner := *r.rig
	inner.t = t
	return &celeryRig{rig: &inner, python: r.python, folder: r.folder, backend: r.backend}
}

func (r *celeryRig) subtest(t *testing.T, name string, test func(*celeryRig)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(r.in(t))
	})
}

// command prepares a program in the application's folder, with its settings.
func (r *celeryRig) command(program string, args ...string) *testenv.Process {
	application, err := filepath.Abs("testdata/celery")
	r.must(err)
	runtime, err := filepath.Abs("../../workers/python")
	r.must(err)
	p := testenv.Command(r.t, program, args...).Setenv("AMQP_URL", r.AMQPURL).Setenv("DATABASE_URL", r.DatabaseURL)
	p.Setenv("PYTHON", r.python.path).Setenv("PYTHONDONTWRITEBYTECODE", "1")
	p.Setenv("PYTHONPATH", application+string(os.PathListSeparator)+runtime)
	p.Setenv("QUEUE", r.queue).Setenv("BACKEND", r.backend).Setenv("FOLDER", r.folder)
	p.Cmd.Dir = r.folder
	return p
}

// celeryConfig serves every task of the rig's application.
const celeryConfig = `
lease: 3s
workers:
  app: {command: ["${PYTHON}", -m, lateack.celery, proj], processes: "${PROCESSES:-1}"}
queues:
  - name: ${QUEUE}
    slots: 4
    celery: {}
    pipelines:
      - {method: "*", stages: [{name: run, worker: app}]}
`

// serve starts a consumer, and waits until it takes from each of its queues. variables are NAME=VALUE.
func (r *celeryRig) serve(config string, variables ...string) *testenv.Process {
	r.t.Helper()
	r.write("lateack.yaml", config)
	p := r.command(testenv.Build(r.t, "./cmd/consumer"), "run", "--config", "lateack.yaml")
	p.Cmd.Env = append(p.Cmd.Env, variables...)
	p.Start()
	subscriptions := 2 * strings.Count(config, "celery: {") // Celery's queue, and the home of its casts
	testenv.Eventually(r.t, "the consumer to have its queues", func() bool {
		if p.Exited() || strings.Contains(p.Stderr(), "a worker process has ended") {
			r.t.Fatal("the consumer or a worker has exited")
		}
		return strings.Count(p.Stderr(), `"slots"`) >= subscriptions
	})
	return p
}

// call runs Python as a caller, which keeps its variables. It returns the repr of the last expression, or the exception.
func (r *celeryRig) call(code string) (answer string) {
	r.t.Helper()
	if r.toCaller == nil {
		conn, err := net.Dial("tcp", r.python.address)
		r.must(err)
		r.t.Cleanup(func() { conn.Close() })
		r.toCaller = json.NewEncoder(conn)
		r.fromCaller = json.NewDecoder(conn)
		r.must(r.toCaller.Encode(map[string]string{"queue": r.queue, "backend": r.backend, "folder": r.folder}))
	}
	r.must(r.toCaller.Encode(code))
	r.must(r.fromCaller.Decode(&answer))
	return answer
}

// want checks what a caller's code gives. An expectation that ends in "..." is only the start of that.
func (r *celeryRig) want(code, want string) {
	r.t.Helper()
	got := r.call(code)
	start, isStart := strings.CutSuffix(want, "...")
	if got != want && (!isStart || !strings.HasPrefix(got, start)) {
		r.t.Fatalf("%s\n got: %s\nwant: %s", code, got, want)
	}
}

// send sends a task, keeps its AsyncResult in the caller's variable sent, and returns its id.
func (r *celeryRig) send(expression string) (id string) {
	r.t.Helper()
	answer := r.call("sent = " + expression + "\nsent.id")
	if !strings.HasPrefix(answer, "'") {
		r.t.Fatalf("%s: %s", expression, answer)
	}
	return strings.Trim(answer, "'")
}

func (r *celeryRig) write(name, text string) {
	r.t.Helper()
	r.must(os.WriteFile(filepath.Join(r.folder, name), []byte(text), 0o600))
}

// runs counts the times that tasks have noted a name.
func (r *celeryRig) runs(name string) int {
	text, _ := os.ReadFile(filepath.Join(r.folder, name)) // there is no file until the first
	return strings.Count(string(text), "\n")
}

func (r *celeryRig) awaitRuns(name string, n int) {
	r.t.Helper()
	testenv.Eventually(r.t, "runs of "+name, func() bool { return r.runs(name) >= n })
}

func (r *celeryRig) awaitCause(id string, state ledger.State, cause string) ledger.Cast {
	r.t.Helper()
	c := r.await(id, state)
	if !strings.Contains(c.Error, cause) {
		r.t.Errorf("the cast is %s because %q, want %q", state, c.Error, cause)
	}
	return c
}

func (r *celeryRig) replay(id string, options ledger.ReplayOptions) {
	r.t.Helper()
	replayed, err := r.ledger.Replay(r.t.Context(), ledger.Filter{Queue: r.queue, IDs: []string{id}}, options)
	r.must(err)
	equal(r.t, "letters replayed", replayed.Sent, 1)
}

// children returns the casts that a cast or its task has sent.
func (r *celeryRig) children(id string) (children []ledger.Cast) {
	r.t.Helper()
	for _, c := range r.casts(ledger.Filter{Queue: r.queue}) {
		if c.Parent == id {
			children = append(children, c)
		}
	}
	return children
}
