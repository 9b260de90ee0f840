//go:build unix

package integration_test

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/broker"
)

// A consumer that took any of these for an outage would never exit.
func serversRefusals(t *testing.T, site *serversSite) {
	r := site.rig(t)
	r.migrate()
	r.exec(`grant usage on schema lateack to reader; grant select on all tables in schema lateack to reader`)
	r.exec(`create database latin encoding 'LATIN1' template template0`)
	r.exec(`create database bare`)
	stream := r.Queue("stream")
	r.declareQueue(stream, amqp.Table{"x-queue-type": "stream"})
	r.declareAsAdministrator()

	wrongPassword := func(url string) string {
		return strings.Replace(serversAs(t, "consumer", url), serversPassword, serversPassword+"-wrong", 1)
	}
	database := func(name string) string { return strings.Replace(r.DatabaseURL, r.databaseName(), name, 1) }
	for _, refused := range []struct{ variable, url, queue, reason string }{
		{"AMQP_URL", wrongPassword(r.AMQPURL), r.queue, "check the user name and password"},
		{"AMQP_URL", r.AMQPURL + "/missing", r.queue, "check the virtual host"},
		{"AMQP_URL", serversAs(t, "no-read", r.AMQPURL), r.queue, "ACCESS_REFUSED"},
		{"AMQP_URL", serversAs(t, "no-configure", r.AMQPURL), r.Queue("undeclared"), "ACCESS_REFUSED"},
		{"AMQP_URL", r.AMQPURL, stream, "a stream cannot hold casts"},
		{"DATABASE_URL", wrongPassword(r.DatabaseURL), r.queue, "password authentication failed"},
		{"DATABASE_URL", database("missing"), r.queue, `"missing" does not exist`},
		{"DATABASE_URL", database("latin"), r.queue, "its encoding is LATIN1"},
		{"DATABASE_URL", serversAs(t, "consumer", database("bare")), r.queue, "permission denied for database"},
		{"DATABASE_URL", serversAs(t, "reader", r.DatabaseURL), r.queue, "insert, delete on lateack.ended"},
	} {
		result := r.consumerCommand("run", "--config", serversYAML(t, refused.queue)).Setenv(refused.variable, refused.url).Run()
		cliWant(t, result, 1, refused.reason)
		equal(t, "the password is printed with "+refused.reason, strings.Contains(result.Stderr, serversPassword), false)
	}

	err := r.publisherAt(wrongPassword(r.AMQPURL)).Cast(t.Context(), lateack.Message{})
	serversWantError(t, "a cast with a wrong password", err, "check the user name and password")
	equal(t, "a wrong password is retried", broker.Temporary(err), false)
	err = r.publisherAt(serversAs(t, "no-write", r.AMQPURL)).Cast(t.Context(), lateack.Message{})
	serversWantError(t, "a cast without write", err, "ACCESS_REFUSED")
	equal(t, "a missing right is retried", broker.Temporary(err), false)
}
