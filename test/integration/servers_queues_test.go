//go:build unix

package integration_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// serversLogs collects what a consumer that has yet to start will log.
func serversLogs(cfg *lateack.Config) *observer.ObservedLogs {
	core, logs := observer.New(zap.InfoLevel)
	cfg.Logger = zap.New(zapcore.NewTee(cfg.Logger.Core(), core))
	return logs
}

// besideTroubledQueue runs a consumer of the rig's queue and of one that cannot work. It sees that
// the consumer names the cause and that the rig's queue works, and returns what counts that queue's subscriptions.
func (r *faultRig) besideTroubledQueue(troubled, cause string) (subscriptions func() int) {
	cfg := r.local(1, stage("only", succeed))
	cfg.Queues = append(cfg.Queues, lateack.Queue{Name: troubled, Pipelines: cfg.Queues[0].Pipelines})
	logs := serversLogs(&cfg)
	consumer := r.startUnready(cfg)
	r.done(r.castPlain("before", 1)...)

	testenv.Eventually(r.t, "the consumer to say what is wrong with "+troubled, func() bool {
		reason := fmt.Sprint(consumer.Ready())
		return strings.Contains(reason, troubled+": ") && strings.Contains(reason, cause)
	})
	r.done(r.castPlain("after", 1)...)
	return func() int { return logs.FilterMessage("consuming").FilterField(zap.String("queue", r.queue)).Len() }
}

func serversQueueLimit(t *testing.T, site *serversSite) {
	r := faultOn(t, site.broker.URL+"/limited", site.postgres.URL)
	r.declareAsAdministrator()
	subscriptions := r.besideTroubledQueue("surplus", "queue limit")

	pub, err := lateack.NewPublisher(lateack.PublisherConfig{BrokerURL: r.AMQPURL, Queue: "surplus", Timeout: faultLease})
	r.must(err)
	defer pub.Close()
	cliAwaitText(t, func() string { return fmt.Sprint(pub.Cast(t.Context(), lateack.Message{})) }, "queue limit")
	equal(t, "subscriptions to the healthy queue", subscriptions(), 1)
}

// RabbitMQ 4 can be set to refuse a transient queue, which it does by closing the connection.
func serversTransientQueue(t *testing.T, site *serversSite) {
	r := site.rig(t)
	client, err := broker.New(broker.Config{URL: r.AMQPURL})
	r.must(err)
	defer client.Close()
	inbox, replies, err := client.Inbox(t.Context())
	r.must(err)
	version, err := client.Version(t.Context())
	r.must(err)

	err = client.DeclareAs(t.Context(), "transient", false, nil)
	if !strings.HasPrefix(version, "RabbitMQ 3.") {
		serversWantError(t, "declaring the queue", err, "transient_nonexcl_queues")
	}
	r.must(client.Publish(t.Context(), testenv.Timeout, broker.Message{RoutingKey: inbox})[0])
	_, subscribed := <-replies
	equal(t, "the client's subscription has survived", subscribed, true)
}

// A broker that is killed just after a declaration can come back with a queue that has no process behind it.
func serversBrokenQueue(t *testing.T, site *serversSite) {
	r := site.rig(t)
	r.cast(lateack.Message{ID: "stuck", Queue: "broken"})
	_, err := site.broker.Ctl("eval", "ok = ra:stop_server(quorum_queues, {'%2F_broken', node()}).")
	r.must(err)
	subscriptions := r.besideTroubledQueue("broken", "")

	_, err = site.broker.Ctl("eval", "ra:restart_server(quorum_queues, {'%2F_broken', node()}).")
	r.must(err)
	r.done("stuck")
	// The first try can make the broker close the connection that the queues share.
	if n := subscriptions(); n > 2 {
		t.Errorf("the healthy queue was subscribed to %d times", n)
	}
}

// The slots are all busy when the queue is resumed, and come free one by one. The
// queue serves one consumer only, and the broker allows a channel no second.
func serversOneSubscription(t *testing.T, site *serversSite) {
	const slots = 8
	r := site.rig(t)
	r.declareQueue(r.queue, amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true})
	gates := map[any]chan struct{}{"first": make(chan struct{}), "second": make(chan struct{})}
	cfg := r.local(slots, stage("wait", func(ctx context.Context, c *anyCast) error { return faultWait(ctx, gates[c.Data]) }))
	cfg.Lease = testenv.Timeout / 10
	logs := serversLogs(&cfg)
	r.run(cfg)
	fillSlots := func(gate string) {
		for range slots {
			r.cast(lateack.Message{Data: gate})
		}
	}
	consumers := func() int {
		ch := r.Channel()
		defer ch.Close()
		queue, err := ch.QueueDeclarePassive(r.queue, true, false, false, false, nil)
		r.must(err)
		return queue.Consumers
	}

	fillSlots("first")
	r.awaitCount(slots, ledger.Running)
	r.must(r.ledger.SetPaused(t.Context(), r.queue, true))
	serversAwaitLog(t, logs, "paused")
	r.must(r.ledger.SetPaused(t.Context(), r.queue, false))
	fillSlots("second")
	for freed := 1; freed <= slots; freed++ {
		gates["first"] <- struct{}{}
		r.awaitCount(freed, ledger.Done)
	}
	r.awaitCount(slots, ledger.Running)
	close(gates["second"])
	r.awaitCount(2*slots, ledger.Done)

	testenv.Eventually(t, "the queue to have one consumer", func() bool { return consumers() == 1 })
	equal(t, "lost subscriptions", logs.FilterMessageSnippet("consuming failed").Len(), 0)
}
