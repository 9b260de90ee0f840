//go:build unix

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
	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// inTransactionAs commits what fn does as a role.
func (r *rig) inTransactionAs(role string, fn func(pgx.Tx) error) error {
	conn, err := pgx.Connect(r.t.Context(), serversAs(r.t, role, r.DatabaseURL))
	r.must(err)
	defer conn.Close(r.t.Context())
	return pgx.BeginFunc(r.t.Context(), conn, fn)
}

func (r *rig) execAs(role, statements string) error {
	return r.inTransactionAs(role, func(tx pgx.Tx) error {
		_, err := tx.Exec(r.t.Context(), statements)
		return err
	})
}

func (r *rig) castTxAs(role string, m lateack.Message) error {
	return r.inTransactionAs(role, func(tx pgx.Tx) error { return r.pub.CastTx(r.t.Context(), tx, m) })
}

// commandAs runs a consumer command as a role, with the broker user that the manual gives operators and readers.
func (r *rig) commandAs(role, line string) testenv.Result {
	return r.consumerCommand(strings.Fields(line)...).
		Setenv("DATABASE_URL", serversAs(r.t, role, r.DatabaseURL)).Setenv("AMQP_URL", serversAs(r.t, "operator", r.AMQPURL)).Run()
}

// serversOrderStage does what a cast's data says, the first time that it runs the cast.
func serversOrderStage(tries *tally) anyStage {
	return stage("order", func(ctx context.Context, c *anyCast) error {
		c.SetResult("thanks")
		if tries.add(c.ID) > 1 {
			return nil
		}
		switch c.Data {
		case "retry":
			return lateack.RetryAfter(errors.New("soon"), time.Millisecond)
		case "wait":
			return lateack.RetryAfter(errors.New("later"), time.Hour)
		case "die":
			return lateack.Permanent(errors.New("never"))
		case "block":
			return faultWait(ctx, nil)
		case "emit":
			c.Emit(lateack.Message{ID: "follow-up"})
		}
		return nil
	})
}

// Every party has exactly the rights that the manual lists for it.
func serversLeastPrivilege(t *testing.T, site *serversSite) {
	r := site.rig(t)
	r.queue = "orders"
	r.pub = r.publisherAt(r.AMQPURL)
	r.exec("grant create on database " + r.databaseName() + " to migrator")
	cliWant(t, r.commandAs("migrator", "migrate"), 0)
	r.must(r.execAs("migrator", serversManual(t, "```sql\n", "```")))

	cfg := r.config(4, lateack.NewPipeline("m", serversOrderStage(&tally{})))
	cfg.BrokerURL = serversAs(t, "consumer", r.AMQPURL)
	cfg.DatabaseURL = serversAs(t, "consumer", r.DatabaseURL)
	warnings := faultWarnings(&cfg)
	stop := r.run(cfg)

	serversPublishersSend(r)
	serversOperatorOperates(t, r)
	serversReaderReads(t, r)
	stop()

	// With so short a retention, the next consumer does all its upkeep at once.
	cfg.Retention = time.Millisecond
	cfg.Lease = faultLease
	stop = r.run(cfg)
	testenv.Eventually(t, "the ledger to be pruned", func() bool {
		return r.number(`select (select count(*) from lateack.ended) + (select count(*) from lateack.cancelled_groups)`) == 0
	})
	stop()
	for _, warning := range warnings.All() {
		if text := fmt.Sprint(warning); strings.Contains(text, "denied") || strings.Contains(text, "REFUSED") || strings.Contains(text, "lacks") {
			t.Errorf("the consumer lacked a right: %s", text)
		}
	}
}

func serversPublishersSend(r *faultRig) {
	ctx := r.t.Context()
	publisher := r.publisherAt(serversAs(r.t, "publisher", r.AMQPURL))
	r.must(publisher.CastMany(ctx, []lateack.Message{
		{ID: "retried", Data: "retry", Key: "k"}, {ID: "same-key", Key: "k"}, {ID: "parent", Data: "emit"},
		{ID: "join", After: []string{"follow-up"}}, {ID: "delayed", Delay: time.Millisecond},
	}))
	r.must(r.castTxAs("publisher", lateack.Message{ID: "in-tx"}))
	r.must(r.execAs("publisher", `select lateack.cast(queue => 'orders', method => 'm', data => '{}', id => 'in-sql')`))
	r.done("retried", "same-key", "parent", "follow-up", "join", "delayed", "in-tx", "in-sql")

	result, err := r.publisherAt(serversAs(r.t, "caller", r.AMQPURL)).Call(ctx, lateack.Message{})
	r.must(err)
	equal(r.t, "the call's result", string(result), `"thanks"`)
	_, err = publisher.Call(ctx, lateack.Message{})
	serversWantError(r.t, "a call by a user who may only cast", err, `^amq\.gen-`)
}

func serversOperatorOperates(t *testing.T, r *faultRig) {
	for _, id := range []string{"replayed", "discarded"} {
		r.cast(lateack.Message{ID: id, Data: "die", Key: id})
		r.await(id, ledger.Dead)
	}
	for _, id := range []string{"hurried", "cancelled", "grouped"} {
		r.cast(lateack.Message{ID: id, Data: "wait", Key: id, Group: id})
		r.await(id, ledger.Retrying)
	}
	// Ending a cast lets the next of its key go on, and settles the joins that wait for it.
	r.cast(lateack.Message{ID: "running", Data: "block", Key: "k"})
	r.await("running", ledger.Running)
	for _, m := range []lateack.Message{{ID: "in-line", Key: "k"}, {ID: "next", Key: "k"}, {ID: "joined", After: []string{"cancelled"}}} {
		r.cast(m)
		r.await(m.ID, ledger.Held)
	}

	for _, line := range []string{
		"status", "pause --queue orders", "resume --queue orders", "dead causes", "dead export --queue orders",
		"dead replay --queue orders replayed", "dead discard --queue orders discarded", "retry --queue orders hurried",
		"cancel --queue orders cancelled unseen in-line", "cancel --queue orders running", "cancel --group grouped",
	} {
		cliWant(t, r.commandAs("operator", line), 0)
	}
	r.done("replayed", "hurried", "next")
	for _, id := range []string{"discarded", "cancelled", "joined", "in-line", "running", "unseen", "grouped"} {
		r.await(id, ledger.Cancelled)
	}
}

func serversReaderReads(t *testing.T, r *faultRig) {
	cliWant(t, r.commandAs("reader", "status"), 0, "orders")
	cliWant(t, r.commandAs("reader", "list"), 0, "in-sql")
	cliWant(t, r.commandAs("reader", "show --queue orders parent"), 0, "follow-up")
	cliWant(t, r.commandAs("reader", "pause --queue orders"), 1, "permission denied")
	serversWantError(t, "a reader's cast", r.castTxAs("reader", lateack.Message{}), "permission denied")

	address := fmt.Sprint("127.0.0.1:", testenv.Port(t))
	r.consumerCommand("dashboard", "--read-only", "--listen", address).
		Setenv("DATABASE_URL", serversAs(t, "reader", r.DatabaseURL)).Setenv("AMQP_URL", serversAs(t, "operator", r.AMQPURL)).Start()
	serversAwaitPage(t, address, "/metrics", `lateack_broker_ready{queue="orders"} 0`)
	serversAwaitPage(t, address, "/", "orders")
}

// The consumer binds its queue to an exchange, and relays to it what a publisher has recorded.
func serversExchangeRights(t *testing.T, site *serversSite) {
	r := site.rig(t)
	r.queue = "routed"
	r.migrate()
	r.exec(serversManual(t, "```sql\n", "```"))
	r.must(r.Channel().ExchangeDeclare("events", "topic", true, false, false, false, nil))
	cfg := r.local(1, stage("only", succeed))
	cfg.BrokerURL = serversAs(t, "router", r.AMQPURL)
	cfg.DatabaseURL = serversAs(t, "consumer", r.DatabaseURL)
	cfg.Queues[0].Bindings = []lateack.Binding{{Exchange: "events", RoutingKey: "#"}}
	r.run(cfg)

	r.must(r.castTxAs("publisher", lateack.Message{ID: "in-tx", Exchange: "events"}))
	r.must(r.publisherAt(serversAs(t, "announcer", r.AMQPURL)).Cast(t.Context(), lateack.Message{ID: "direct", Exchange: "events"}))
	r.done("in-tx", "direct")
}

// pg_read_all_data has usage on every schema, which is all that a publisher is granted.
func serversReaderCannotCast(t *testing.T, site *serversSite) {
	r := site.rig(t)
	r.run(r.local(1, stage("only", succeed)))
	r.must(r.Channel().QueueBind(r.queue, r.queue, "amq.direct", false, nil))
	r.exec(`grant pg_read_all_data to analyst`)
	toQueue := lateack.Message{ID: "to-queue"}
	toExchange := lateack.Message{ID: "to-exchange", Exchange: "amq.direct", RoutingKey: r.queue}

	const refusal = "permission denied to cast"
	serversWantError(t, "to a queue", r.castTxAs("analyst", toQueue), refusal)
	serversWantError(t, "to an exchange", r.castTxAs("analyst", toExchange), refusal)
	serversWantError(t, "in SQL", r.execAs("analyst", `select lateack.cast(queue => 'q', method => 'm', data => '{}')`), refusal)

	r.exec(`grant usage on schema lateack to analyst, publisher`)
	r.must(r.castTxAs("analyst", toQueue))
	r.must(r.castTxAs("publisher", toExchange))
	r.done("to-queue", "to-exchange")
}

func serversOwnSchemaOnly(t *testing.T, site *serversSite) {
	r := site.rig(t)
	r.exec(`create schema lateack authorization migrator`)
	cfg := r.local(1, stage("only", succeed))
	cfg.DatabaseURL = serversAs(t, "migrator", r.DatabaseURL)
	r.run(cfg)
	r.done(r.castPlain("c", 1)...)
}

// declareAsAdministrator makes the rig's queue and its dead queue.
func (r *rig) declareAsAdministrator() {
	client, err := broker.New(broker.Config{URL: r.AMQPURL})
	r.must(err)
	defer client.Close()
	r.must(client.Declare(r.t.Context(), r.queue))
}

func serversNoConfigure(t *testing.T, site *serversSite) {
	r := site.rig(t)
	r.declareAsAdministrator()
	r.must(r.Channel().Publish("", broker.DeadQueue(r.queue), false, false, amqp.Publishing{MessageId: "expired", Body: []byte("{}")}))
	cfg := r.local(1, faultNap[any](time.Millisecond))
	cfg.BrokerURL = serversAs(t, "no-configure", r.AMQPURL)
	r.run(cfg)

	r.done(r.castPlain("napper", 1)...)
	r.await("expired", ledger.Dead)
}

func serversNoWrite(t *testing.T, site *serversSite) {
	r := site.rig(t)
	r.declareAsAdministrator()
	cfg := r.config(2, lateack.NewPipeline("m", serversOrderStage(&tally{})))
	cfg.BrokerURL = serversAs(t, "no-write", r.AMQPURL)
	warnings := faultWarnings(&cfg)
	r.run(cfg)
	serversAwaitLog(t, warnings, "lacks the write permission")

	r.publish(amqp.Publishing{Body: []byte("{}")}) // with no id
	r.cast(lateack.Message{ID: "retried", Data: "retry"}, lateack.Message{ID: "parent", Data: "emit"})
	r.done("retried", "parent", "follow-up")
	r.awaitCount(4, ledger.Done)
}

func serversNoRead(t *testing.T, site *serversSite) {
	r := site.rig(t)
	unreadable := r.queue
	r.declareAsAdministrator()
	r.queue = "readable"
	cfg := r.local(1, stage("only", succeed))
	cfg.BrokerURL = serversAs(t, "no-read", r.AMQPURL)
	cfg.Queues = append(cfg.Queues, lateack.Queue{Name: unreadable, Pipelines: cfg.Queues[0].Pipelines})
	warnings := faultWarnings(&cfg)
	consumer := r.startUnready(cfg)

	serversAwaitLog(t, warnings, "ACCESS_REFUSED")
	cliAwaitText(t, func() string { return fmt.Sprint(consumer.Ready()) }, "access to queue '"+unreadable+"'")
	r.cast(lateack.Message{ID: "a", Queue: r.queue})
	r.done("a")
}
