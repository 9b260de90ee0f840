package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// takePriorities takes n messages from the rig's queue, and returns the priority of each id.
func (r *rig) takePriorities(n int) map[string]uint8 {
	r.t.Helper()
	ch := r.Channel()
	priorities := map[string]uint8{}
	testenv.Eventually(r.t, fmt.Sprint(n, " casts to be on the broker"), func() bool {
		d, ok, err := ch.Get(r.queue, true)
		r.must(err)
		if ok {
			priorities[d.MessageId] = d.Priority
		}
		return len(priorities) == n
	})
	return priorities
}

func TestEveryPublisherGivesAPriority(t *testing.T) {
	r := yamlNew(t)
	r.rig.cast(lateack.Message{ID: "go", Priority: 1})

	// The consumer serves another queue, so what it sends to the rig's stays there.
	other := r.Queue("other")
	config := fmt.Sprintf(`{queues: [{name: %s, pipelines: [{method: m, stages: [{name: s,
		emit: '{queue: .data, id: "yaml", priority: 2}, {queue: .data, id: "not inherited"}'}]}]}]}`, other)
	r.Start(testenv.Build(t, "./cmd/consumer"), "run", "--config", r.write("lateack.yaml", config))
	_, err := r.pub.Call(t.Context(), lateack.Message{Queue: other, Data: r.queue, Priority: 9})
	r.must(err)

	r.must(pgx.BeginFunc(t.Context(), r.DB, func(tx pgx.Tx) error {
		return r.pub.CastTx(t.Context(), tx, lateack.Message{ID: "tx", Priority: 3})
	}))
	r.exec(`select lateack.cast($1, 'm', id => 'sql', priority => 4)`, r.queue)
	publisher := func(args ...string) *testenv.Process {
		return r.Command(testenv.Build(t, "./cmd/publisher"), append([]string{"cast", "--queue", r.queue}, args...)...)
	}
	cliWant(t, publisher("--id", "flag", "--priority", "5", "{}").Run(), 0)
	cliWant(t, publisher("--file", "-", "--priority", "7").Stdin(`{"id": "line", "priority": 6}`+"\n"+`{"id": "line and flag"}`).Run(), 0)

	equal(t, "the priorities", fmt.Sprint(r.takePriorities(8)), "map[flag:5 go:1 line:6 line and flag:7 not inherited:0 sql:4 tx:3 yaml:2]")

	cliWant(t, publisher("--priority", "10", "{}").Run(), 2, "from 0 to 9")
	wantText(t, "a priority of -1", fmt.Sprint(r.pub.Cast(t.Context(), lateack.Message{Priority: -1})), "from 0 to 9")
	_, err = r.DB.Exec(t.Context(), `select lateack.cast($1, 'm', priority => 10)`, r.queue)
	wantText(t, "a priority of 10 in SQL", fmt.Sprint(err), "from 0 to 9")
}

func TestACastKeepsItsPriorityThroughRetriesAndReplays(t *testing.T) {
	r := newRig(t)
	relay := r.config(1, limited("m", succeed))
	relay.Queues[0].Name = r.Queue("other")
	r.run(relay)

	// The tries end only once their consumer is draining, so that what comes back stays on the broker.
	outcomes := map[string]error{
		"short retry": lateack.RetryAfter(errors.New("soon"), time.Millisecond),
		"long retry":  lateack.RetryAfter(errors.New("later"), 20*time.Minute),
		"replay":      lateack.Permanent(errors.New("no")),
		"parent":      nil,
	}
	gate := make(chan struct{})
	var starts startTimes
	cfg := r.config(len(outcomes), limited("m", func(_ context.Context, c *anyCast) error {
		starts.add()
		<-gate
		c.Emit(lateack.Message{ID: "follow-up", Priority: 8})
		return outcomes[c.ID]
	}))
	cfg.DrainTimeout = testenv.Timeout
	logs := observeLogs(&cfg)
	stop := r.run(cfg)
	for id := range outcomes {
		r.cast(lateack.Message{ID: id, Priority: 9})
	}
	testenv.Eventually(t, "the tries to start", func() bool { return len(starts.all()) == len(outcomes) })
	go stop()
	testenv.Eventually(t, "the drain", func() bool { return logs.FilterMessage("draining").Len() > 0 })
	close(gate)
	stop()

	equal(t, "the letter's priority", r.get("replay").Priority, 9)
	_, err := r.ledger.Replay(t.Context(), ledger.Filter{Queue: r.queue}, ledger.ReplayOptions{})
	r.must(err)
	r.makeOutboxDue()
	equal(t, "the priorities", fmt.Sprint(r.takePriorities(4)), "map[follow-up:8 long retry:9 replay:9 short retry:9]")
}

func TestPriorityOrdersEveryLineButAnOrderedKeys(t *testing.T) {
	r := newRig(t)
	gate := make(chan struct{})
	order := make(chan string, 4)
	run := func(ctx context.Context, c *anyCast) error {
		select {
		case <-gate:
		case <-ctx.Done():
		}
		order <- strings.TrimPrefix(c.ID, c.Method)
		return nil
	}
	ordered := limited("ordered", run)
	ordered.Ordered = true
	r.fleet(1, 4, limited("limit", run, lateack.Limit{Name: "l", Concurrency: 1}), limited("key", run), ordered)

	for method, want := range map[string]string{"limit": "0 9 5 1", "key": "0 9 5 1", "ordered": "0 1 9 5"} {
		state := ledger.Running
		for _, priority := range []int{0, 1, 9, 5} {
			m := lateack.Message{ID: fmt.Sprint(method, priority), Method: method, Priority: priority}
			if method != "limit" {
				m.Key = method
			}
			r.cast(m)
			r.await(m.ID, state)
			if state == ledger.Running { // it must have its key or its permit before the next asks
				testenv.Eventually(t, "its grant", func() bool { return r.number(`select count(*) from lateack.places where id = $1`, m.ID) == 1 })
			}
			state = ledger.Held
		}
		var got []string
		for range 4 {
			gate <- struct{}{}
			got = append(got, <-order)
		}
		equal(t, "the order for "+method, strings.Join(got, " "), want)
		testenv.Eventually(t, "the casts to end", func() bool { return len(r.unfinished()) == 0 })
	}
}

func TestAConsumerWarnsOnceOfAQueueThatIgnoresPriority(t *testing.T) {
	r := newRig(t)
	plain, prioritised, unused := r.Queue("plain"), r.Queue("prioritised"), r.Queue("unused")
	for queue, args := range map[string]amqp.Table{plain: nil, unused: nil, prioritised: {"x-max-priority": int32(9)}} {
		_, err := r.Channel().QueueDeclare(queue, true, false, false, false, args)
		r.must(err)
	}
	cfg := r.config(2, limited("m", succeed))
	for _, name := range []string{plain, prioritised, unused} {
		queue := cfg.Queues[0]
		queue.Name = name
		cfg.Queues = append(cfg.Queues, queue)
	}
	logs := observeLogs(&cfg)
	r.run(cfg)
	for queue, priority := range map[string]int{r.queue: 5, plain: 5, prioritised: 5, unused: 0} {
		r.cast(numbered("c", 3, lateack.Message{Queue: queue, Priority: priority})...)
	}
	r.awaitDone(12)

	want := map[any]int{plain: 1}
	conn, err := amqp.Dial(r.AMQPURL)
	r.must(err)
	defer conn.Close()
	if strings.HasPrefix(fmt.Sprint(conn.Properties["version"]), "3.") {
		want[r.queue] = 1
	}
	got := map[any]int{}
	for _, warning := range logs.FilterMessageSnippet("casts have priorities").All() {
		got[warning.ContextMap()["queue"]]++
	}
	equal(t, "the warnings by queue", fmt.Sprint(got), fmt.Sprint(want))
}
