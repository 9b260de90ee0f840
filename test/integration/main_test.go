package integration_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A rig is one queue with a publisher, a view of the ledger, and consumers in this process.
type rig struct {
	*testenv.Env
	t      testing.TB
	queue  string
	pub    *lateack.Publisher
	ledger *ledger.Ledger
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return rigOn(t, testenv.New(t))
}

// rigOn keeps the URLs that env has now, so a proxy put in afterwards affects consumers alone.
func rigOn(t testing.TB, env *testenv.Env) *rig {
	r := &rig{Env: env, t: t, queue: env.Queue("q")}
	var err error
	r.pub, err = lateack.NewPublisher(lateack.PublisherConfig{BrokerURL: env.AMQPURL, Queue: r.queue})
	r.must(err)
	t.Cleanup(r.pub.Close)
	r.ledger, err = ledger.Open(env.DatabaseURL)
	r.must(err)
	t.Cleanup(r.ledger.Close)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) config(slots int, pipelines ...lateack.AnyPipeline) lateack.Config {
	return lateack.Config{
		BrokerURL: r.AMQPURL, DatabaseURL: r.DatabaseURL, DrainTimeout: time.Second,
		Logger: zaptest.NewLogger(r.t, zaptest.Level(zap.InfoLevel)),
		Queues: []lateack.Queue{{Name: r.queue, Slots: slots, Pipelines: pipelines}},
	}
}

// run starts a consumer and waits until it consumes. stop drains it, as the end of the test does.
func (r *rig) run(cfg lateack.Config) (stop func()) {
	r.t.Helper()
	c, err := lateack.NewConsumer(cfg)
	r.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- c.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Error(err)
		}
	})
	r.t.Cleanup(stop)
	testenv.Eventually(r.t, "the consumer to be ready", func() bool { return c.Ready() == nil })
	return stop
}

func (r *rig) consume(slots int, pipelines ...lateack.AnyPipeline) (stop func()) {
	r.t.Helper()
	return r.run(r.config(slots, pipelines...))
}

func (r *rig) cast(messages ...lateack.Message) {
	r.t.Helper()
	r.must(r.pub.CastMany(r.t.Context(), messages))
}

// await waits until a cast is in a state, and returns it.
func (r *rig) await(id string, state ledger.State) (c ledger.Cast) {
	r.t.Helper()
	testenv.Eventually(r.t, "the cast "+id+" to be "+string(state), func() bool {
		var err error
		if c, err = r.ledger.Get(r.t.Context(), r.queue, id); !errors.Is(err, ledger.ErrNotFound) {
			r.must(err)
		}
		if c.State.Ended() && c.State != state {
			r.t.Fatalf("the cast %s is %s, not %s: %s", id, c.State, state, c.Error)
		}
		return c.State == state
	})
	return c
}

// awaitCount waits until n of the queue's casts are in a state.
func (r *rig) awaitCount(n int, state ledger.State) {
	r.t.Helper()
	testenv.Eventually(r.t, "the casts to be "+string(state), func() bool {
		return r.number(`select count(*) from lateack.casts where queue = $1 and state = $2`, r.queue, state) == n
	})
}

func (r *rig) number(query string, args ...any) (n int) {
	r.t.Helper()
	r.must(r.DB.QueryRow(r.t.Context(), query, args...).Scan(&n))
	return n
}

func (r *rig) exec(query string, args ...any) {
	r.t.Helper()
	_, err := r.DB.Exec(r.t.Context(), query, args...)
	r.must(err)
}

type (
	anyCast  = lateack.Cast[any]
	anyStage = lateack.Stage[any]
)

func stage(name string, run func(context.Context, *anyCast) error) anyStage {
	return anyStage{Name: name, Run: run}
}

func succeed(context.Context, *anyCast) error { return nil }

// tally counts events by name.
type tally struct {
	mu sync.Mutex
	n  map[string]int
}

func (t *tally) add(name string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.n == nil {
		t.n = map[string]int{}
	}
	t.n[name]++
	return t.n[name]
}

func (t *tally) get(name string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.n[name]
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
