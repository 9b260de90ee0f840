//go:build unix

package integration_test

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// A countingService knows how many calls are under way. It cannot see at once that a caller has
// gone, so a test tells it beforehand which consumer it will strike, or which cast it will cancel.
type countingService struct {
	url string

	mu         sync.Mutex
	underWay   map[serviceCall]bool
	discounted map[string]bool // consumers and casts
	calls      int
	most       int
	gate       chan struct{} // if not nil, calls wait until it is closed
}

type serviceCall struct{ consumer, cast string }

func newCountingService(t *testing.T) *countingService {
	s := &countingService{underWay: map[serviceCall]bool{}, discounted: map[string]bool{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *countingService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // or the context would not end with the connection
	call := serviceCall{r.Header.Get("Consumer"), r.Header.Get("Cast")}
	s.mu.Lock()
	s.calls++
	number, gate := s.calls, s.gate
	if !s.discounted[call.consumer] && !s.discounted[call.cast] {
		s.underWay[call] = true
	}
	s.most = max(s.most, len(s.underWay))
	s.mu.Unlock()

	if gate != nil {
		select {
		case <-gate:
		case <-r.Context().Done():
		}
	}
	time.Sleep(time.Duration(10+number%30) * time.Millisecond) // the work
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.underWay, call)
	if number%6 == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func (s *countingService) discount(consumerOrCast string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discounted[consumerOrCast] = true
	maps.DeleteFunc(s.underWay, func(call serviceCall, _ bool) bool {
		return call.consumer == consumerOrCast || call.cast == consumerOrCast
	})
}

func (s *countingService) keepCallsWaiting() (answer func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gate := make(chan struct{})
	s.gate = gate
	return func() { close(gate) }
}

func (s *countingService) count() (calls, underWay, most int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls, len(s.underWay), s.most
}

func (s *countingService) awaitUnderWay(t *testing.T, n int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(n, " calls to be under way"), func() bool {
		_, underWay, _ := s.count()
		return underWay == n
	})
}

const threeAtOnce = `
lease: ${LEASE}
limits:
  service: {concurrency: 3}
queues:
  - name: ${QUEUE}
    slots: 4
    pipelines:
      - method: m
        retry: {initial: 10ms}
        stages:
          - name: call
            limit: service
            timeout: 5m
            http: {url: "${SERVICE}", headers: {Consumer: "${NAME}", Cast: {jq: .id}}}
`

func (s *countingService) startConsumer(r *yamlRig, name, lease string) *testenv.Process {
	r.t.Helper()
	p := r.Command(testenv.Build(r.t, "./cmd/consumer"), "run", "--config", r.write(name+".yaml", threeAtOnce))
	p.Setenv("QUEUE", r.queue).Setenv("SERVICE", s.url).Setenv("NAME", name).Setenv("LEASE", lease).Start()
	cliAwaitText(r.t, p.Stderr, `"consuming"`)
	return p
}

// LATEACK_TEST_SEED chooses other cancels and kills.
func TestConcurrencyHoldsThroughRandomCancelsAndKills(t *testing.T) {
	const casts, steps = 120, 24
	r := yamlNew(t)
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("LATEACK_TEST_SEED"), "1"), 10, 64)
	r.must(err)
	random := rand.New(rand.NewPCG(seed, 0))
	service := newCountingService(t)
	// The lease is long, so that a starved consumer is not taken over.
	names := []string{"a", "b"}
	consumers := []*testenv.Process{service.startConsumer(r, "a", "1m"), service.startConsumer(r, "b", "1m")}

	for step := range steps {
		batch := numbered(fmt.Sprint(step, "-"), casts/steps, lateack.Message{Data: 1})
		before, _, _ := service.count()
		r.rig.cast(batch...)
		testenv.Eventually(t, "more calls", func() bool {
			calls, _, _ := service.count()
			return calls >= before+2
		})
		if step%8 == 4 {
			i := random.IntN(len(consumers))
			service.discount(names[i])
			consumers[i].Kill()
			names[i] = fmt.Sprint("after step ", step)
			consumers[i] = service.startConsumer(r, names[i], "1m")
			continue
		}
		id := batch[random.IntN(len(batch))].ID
		service.discount(id)
		_, err := r.ledger.Cancel(t.Context(), r.queue, id)
		r.must(err)
	}
	testenv.Eventually(t, "every cast to end", func() bool { return r.countIn(ledger.Done)+r.countIn(ledger.Cancelled) == casts })
	r.awaitLine("service", 0, 0)

	answer := service.keepCallsWaiting()
	defer answer()
	r.rig.cast(numbered("last", 4, lateack.Message{Data: 1})...)
	service.awaitUnderWay(t, 3)
	r.awaitLine("service", 3, 1)
	_, _, most := service.count()
	equal(t, "the most calls at once", most, 3)
}

func TestADeadOrFrozenConsumersPermitsComeBack(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"dead": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			r := yamlNew(t)
			service := newCountingService(t)
			answer := service.keepCallsWaiting()
			first := service.startConsumer(r, "first", "2s")
			r.rig.cast(numbered("c", 6, lateack.Message{Data: 1})...)
			r.awaitLine("service", 3, 3)
			service.startConsumer(r, "second", "2s")

			service.discount("first")
			first.Signal(signal)
			service.awaitUnderWay(t, 3)
			answer()
			r.awaitDone(6)
			if signal == syscall.SIGSTOP { // its late commits give back nothing a second time
				first.Signal(syscall.SIGCONT)
				first.Signal(syscall.SIGTERM)
				equal(t, "the exit status", first.Wait(), 0)
			}
			r.awaitNoLimitRows()
		})
	}
}
