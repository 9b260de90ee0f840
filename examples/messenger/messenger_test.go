package main

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestEveryDebitHasItsCreditFromFourConsumersDownToOne(t *testing.T) {
	t.Parallel()
	const hires, writesEach = 40, 30
	env, bin, network := testenv.New(t), testenv.Build(t, "."), newStandIn()
	queue := env.Queue("messages")
	start := func(ao http.Handler) *testenv.Process {
		server := httptest.NewServer(ao)
		t.Cleanup(server.Close)
		return env.Command(bin, "run", "--config", "lateack.yaml").
			Setenv("QUEUE", queue).Setenv("AO_URL", server.URL).Setenv("NODE", testenv.Need(t, "node")).Start()
	}

	// Once the four have made their share of the writes, no later write is
	// answered. So they die with writes that took effect and were not recorded.
	var writes atomic.Int32
	trap := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		network.ServeHTTP(w, r) // net/http keeps a short answer until the handler returns
		if r.URL.Path == "/scheduler" && writes.Add(1) > 4*writesEach {
			<-r.Context().Done()
		}
	})
	four := []*testenv.Process{start(trap), start(trap), start(trap), start(trap)}
	must(t, send(t.Context(), env.AMQPURL, queue, hires))
	// Three consumers have 24 slots, so this many unanswered writes involve all four.
	testenv.Eventually(t, "all four to wait for an answer", func() bool { return writes.Load() > 4*writesEach+24 })
	for _, consumer := range four {
		consumer.Kill()
	}

	// The addresses that the four looked up stay good, and now answer.
	writes.Store(-1 << 30)
	start(network)
	book, err := ledger.Open(env.DatabaseURL)
	must(t, err)
	defer book.Close()
	var done map[string]int
	testenv.Eventually(t, "every cast", func() bool {
		done, err = countDone(t.Context(), book, queue)
		must(t, err)
		return done["message"]+done["spawn"]+done["assign"] >= hires*castsPerHire
	})

	if want := map[string]int{"message": 7 * hires, "spawn": hires, "assign": hires}; !maps.Equal(done, want) {
		t.Errorf("the casts done are %v, want %v", done, want)
	}
	transfers, err := network.audit()
	must(t, err)
	network.mu.Lock()
	defer network.mu.Unlock()
	// A spawn makes two writes, and any other cast one.
	if got, want := fmt.Sprint(transfers, len(network.schedule)), fmt.Sprint(2*hires, (castsPerHire+1)*hires); got != want {
		t.Errorf("the transfers and writes number %s, want %s", got, want)
	}
	if network.repeats == 0 {
		t.Error("no write was repeated")
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	testenv.Need(t, "node")
	demo := env.Command(testenv.Build(t, ".")).Setenv("QUEUE", env.Queue("messages"))
	demo.Cmd.Dir = "../.."
	if got := demo.Run(); got.Code != 0 || !strings.Contains(got.Stdout, "Each of 20 transfers") {
		t.Errorf("the demo exited %d, or did not make 20 transfers", got.Code)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
