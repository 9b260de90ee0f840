package integration_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

const sagaFile = `
lease: 2s
queues:
  - name: ${QUEUE}
    slots: 16
    pipelines:
      - method: order
        retry: {initial: 50ms}
        stages:
          - &sql
            name: a
            sql: {query: "insert into effects (id, step) values ($1, $2)", args: [.id, .stage]}
            undo: {sql: {query: "insert into effects (id, step) values ($1, $2)", args: [.id, '"-" + .stage']}}
          - &http
            name: b
            http: {url: "${SERVICE}"}
            outcomes: [{if: .response.status == 402, then: fail}]
            undo: {http: {url: "${SERVICE}"}}
          - {name: nothing to undo, output: "1"}
          - {<<: *sql, name: c}
          - {<<: *http, name: d}
          - {<<: *http, name: e}
`

var sagaSteps = []string{"a", "b", "c", "d", "e"}

// A sagaEvent is what the service makes of one request. Only refuses and breaks leave no effect.
type sagaEvent string

const (
	sagaRefuses sagaEvent = "refuses"
	sagaBreaks  sagaEvent = "breaks" // the cast is a dead letter
	sagaErrs    sagaEvent = "errs"
	sagaHangs   sagaEvent = "hangs"   // until the cast's deadline
	sagaCancels sagaEvent = "cancels" // the cast, and hangs
	sagaKills   sagaEvent = "kills"   // the consumer, and hangs
	sagaWaits   sagaEvent = "waits"   // asks for a retry in an hour, and the cast is cancelled meanwhile
)

// A sagaService is an outside service such as the manual asks for: it acts once for each key, and not after that key's undo.
// It writes to the same table as the SQL stages, which puts all effects in one order.
type sagaService struct {
	rig   *rig
	kills chan int // the number of a consumer

	mu     sync.Mutex
	events map[string][]sagaEvent // by id and step, for its requests in turn
	acted  map[string]bool        // by key
	undone map[string]bool        // by key, and by id
}

func (s *sagaService) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var doc sagaDocument
	if json.NewDecoder(request.Body).Decode(&doc) != nil {
		return // its consumer has been killed
	}
	switch s.act(doc) {
	case sagaRefuses:
		w.WriteHeader(http.StatusPaymentRequired)
	case sagaBreaks:
		w.WriteHeader(http.StatusBadRequest)
	case sagaWaits:
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusServiceUnavailable)
	case sagaErrs:
		w.WriteHeader(http.StatusServiceUnavailable)
	case sagaHangs:
		<-request.Context().Done()
	case sagaCancels:
		_, err := s.rig.ledger.Cancel(s.rig.t.Context(), s.rig.queue, doc.ID)
		s.check(err)
		<-request.Context().Done()
	case sagaKills:
		consumer, _ := strconv.Atoi(request.URL.Path[1:])
		s.kills <- consumer
		<-request.Context().Done()
	}
}

type sagaDocument struct {
	ID, Stage string
	Key       string `json:"idempotency_key"`
	Undo      *struct {
		Key string `json:"idempotency_key"`
	}
}

func (s *sagaService) act(doc sagaDocument) (event sagaEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	step := doc.Stage
	if doc.Undo != nil {
		step = "-" + step
	}
	if events := s.events[doc.ID+step]; len(events) > 0 {
		event = events[0]
		if event != sagaRefuses { // a refusal stands, even if a kill loses the answer
			s.events[doc.ID+step] = events[1:]
		}
	}
	var hasEffect bool
	switch {
	case event == sagaRefuses || event == sagaBreaks:
	case doc.Undo != nil:
		hasEffect = s.acted[doc.Undo.Key] && !s.undone[doc.Undo.Key]
		s.undone[doc.Undo.Key] = true
		s.undone[doc.ID] = true
	case !s.acted[doc.Key] && !s.undone[doc.Key]:
		hasEffect = true
		s.acted[doc.Key] = true
	}
	if hasEffect {
		_, err := s.rig.DB.Exec(s.rig.t.Context(), `insert into effects (id, step) values ($1, $2)`, doc.ID, step)
		s.check(err)
	}
	return event
}

func (s *sagaService) check(err error) {
	if err != nil {
		s.rig.t.Error(err)
	}
}

// draw makes a cast, plans what befalls it, and returns the endings that it may have.
func (s *sagaService) draw(random *rand.Rand, id string, isKilled bool) (lateack.Message, []ledger.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	add := func(step string, event sagaEvent) { s.events[id+step] = append(s.events[id+step], event) }
	anyStep := func() string { return []string{"b", "d", "e"}[random.IntN(3)] }
	m := lateack.Message{ID: id}
	step := anyStep()
	for range random.IntN(3) {
		add(anyStep(), sagaErrs)
		add("-"+anyStep(), []sagaEvent{sagaErrs, sagaErrs, sagaBreaks}[random.IntN(3)])
	}
	if isKilled {
		add([]string{"d", "-b"}[random.IntN(2)], sagaKills)
		add("e", sagaRefuses)
		return m, []ledger.State{ledger.Failed}
	}
	switch random.IntN(8) {
	case 0:
		add(step, sagaRefuses)
		return m, []ledger.State{ledger.Failed}
	case 1:
		add(step, sagaHangs)
		m.Deadline = time.Now().Add(time.Duration(random.IntN(3000)) * time.Millisecond)
	case 2:
		m.Deadline = time.Now().Add(time.Duration(random.IntN(1000)) * time.Millisecond)
	case 3:
		add(step, sagaCancels)
		return m, []ledger.State{ledger.Cancelled}
	case 4:
		add(step, sagaWaits)
	case 5:
		add(step, sagaBreaks)
	default:
		return m, []ledger.State{ledger.Done}
	}
	return m, nil // a race or a kill may spare it
}

// operate does what an operator would, and returns how many casts have not ended.
func (s *sagaService) operate() int {
	r := s.rig
	unfinished := r.unfinished()
	for _, c := range unfinished {
		switch {
		case c.State == ledger.Dead && c.Undoing:
			r.replay(c.ID)
		case c.State == ledger.Dead:
			_, err := r.ledger.Discard(r.t.Context(), ledger.Filter{IDs: []string{c.ID}})
			r.must(err)
		case c.State == ledger.Retrying && time.Until(c.DueAt) > time.Minute:
			r.cancel(c.ID)
		}
	}
	return len(unfinished)
}

// LATEACK_TEST_SEED chooses other casts.
func TestUnderFailuresCancelsDeadlinesAndKillsEveryCastIsDoneOrUndoneInReverse(t *testing.T) {
	const casts, kills = 100, 4
	r := yamlNew(t)
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("LATEACK_TEST_SEED"), "1"), 10, 64)
	r.must(err)
	random := rand.New(rand.NewPCG(seed, 0))
	r.sql(`create table effects (serial serial, id text, step text)`)
	service := &sagaService{
		rig: r.rig, kills: make(chan int, kills), events: map[string][]sagaEvent{}, acted: map[string]bool{}, undone: map[string]bool{},
	}
	server := httptest.NewServer(service)
	t.Cleanup(server.Close)
	file := r.write("lateack.yaml", sagaFile)
	start := func(n int) *testenv.Process {
		consumer := r.Command(testenv.Build(t, "./cmd/consumer"), "run", "--config", file)
		return consumer.Setenv("QUEUE", r.queue).Setenv("SERVICE", fmt.Sprint(server.URL, "/", n)).Start()
	}
	_, err = r.ledger.Migrate(t.Context())
	r.must(err)
	consumers := []*testenv.Process{start(0), start(1)}
	r.rig.cast(lateack.Message{ID: "first"})
	r.await("first", ledger.Done)

	endings := map[string][]ledger.State{"first": {ledger.Done}}
	for i := range casts {
		m, allowed := service.draw(random, fmt.Sprint("c", i, "/"), i%(casts/kills) == 1)
		endings[m.ID] = allowed
		r.rig.cast(m)
	}
	killed := 0
	testenv.Eventually(t, "every kill to come, and every cast to end", func() bool {
		select {
		case n := <-service.kills:
			consumers[n].Kill()
			consumers[n] = start(n)
			killed++
		case <-time.After(100 * time.Millisecond):
		}
		return r.count(ledger.Filter{}) == len(endings) && service.operate() == 0 && killed == kills
	})

	service.mu.Lock()
	defer service.mu.Unlock()
	undoneBy := map[ledger.State]int{}
	for _, c := range r.casts(ledger.Filter{}) {
		var steps []string
		r.must(r.DB.QueryRow(t.Context(), `select array(select step from effects where id = $1 order by serial)`, c.ID).Scan(&steps))
		want := sagaSteps
		if c.State != ledger.Done {
			want = thereAndBack(sagaSteps[:min((len(steps)+1)/2, len(sagaSteps))])
			undoneBy[c.State] += len(want) / 2
		}
		isAllowed := endings[c.ID] == nil || slices.Contains(endings[c.ID], c.State)
		if !slices.Equal(steps, want) || !isAllowed || c.State == ledger.Done && service.undone[c.ID] {
			t.Errorf("%s is %s (%s) after %s\n%+v", c.ID, c.State, c.Error, strings.Join(steps, " "), r.get(c.ID).History)
		}
	}
	if undoneBy[ledger.Failed] == 0 || undoneBy[ledger.Cancelled] == 0 {
		t.Errorf("effects undone: %v", undoneBy)
	}
}

// thereAndBack returns the steps, and then their undos in reverse.
func thereAndBack(steps []string) []string {
	all := slices.Clone(steps)
	for _, step := range slices.Backward(steps) {
		all = append(all, "-"+step)
	}
	return all
}
