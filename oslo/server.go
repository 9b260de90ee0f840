// Package oslo speaks the RPC of OpenStack's oslo.messaging, as its RabbitMQ
// driver sends it. A queue whose Dialect is a [Server] takes the place of a
// Python server, and a message whose Target is a [Target] goes to one.
//
// A queue's name is the topic, a cast's data is the method's keyword arguments,
// and its meta is the request context. A method is written
// [namespace/]method[@version], with version 1.0 by default.
package oslo

import (
	"cmp"
	"fmt"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/wire"
)

// These are oslo.messaging's control_exchange and rabbit_transient_queues_ttl.
const (
	defaultExchange = "openstack"
	fanoutExpiry    = 30 * time.Minute
)

// Server is a [lateack.Dialect] that serves oslo.messaging clients. The ledger
// keeps casts to the topic under the queue's name, and those to this server and
// by fanout under "<topic>.<server>".
type Server struct {
	// Exchange is the clients' control_exchange. The default is openstack.
	Exchange string
	// Server is the name by which clients address this server. The default is the host's.
	Server string
	// Durable and Quorum must match the clients' amqp_durable_queues and
	// rabbit_quorum_queue. Quorum implies Durable.
	Durable, Quorum bool
}

var _ lateack.Dialect = Server{}

// Protocol is for lateack to call. What it returns is internal.
func (s Server) Protocol() dialect.Server { return serving(s) }

type serving Server

// Policy follows a Python server: a caller hears at once of a method that does
// not exist, and a request runs on whichever compatible version is deployed.
func (serving) Policy() dialect.Policy {
	return dialect.Policy{FailUnknownCalls: true, RoutesChange: true}
}

// Sources returns the topic's queue, the server's own and its fanout queue.
func (s serving) Sources(topic string, methods []string) ([]dialect.Source, error) {
	server := s.Server
	if server == "" {
		var err error
		if server, err = os.Hostname(); err != nil {
			return nil, fmt.Errorf("the server has no name, and the host's is unknown: %w", err)
		}
	}
	if err := cmp.Or(wire.CheckName("the exchange", s.Exchange), wire.CheckName("the server", server), checkMethods(methods)); err != nil {
		return nil, err
	}
	durable, own := s.Durable || s.Quorum, topic+"."+server
	control := broker.Exchange{Name: cmp.Or(s.Exchange, defaultExchange), Kind: "topic", Transient: !durable}
	args, fanoutArgs := amqp.Table{}, amqp.Table{"x-expires": fanoutExpiry.Milliseconds()}
	if s.Quorum {
		args["x-queue-type"], fanoutArgs["x-queue-type"] = "quorum", "quorum"
	}
	return []dialect.Source{
		{CastQueue: topic, Name: topic, Durable: durable, Args: args, Exchange: control, RoutingKey: topic},
		{CastQueue: own, Name: own, Durable: durable, Args: args, Exchange: control, RoutingKey: own},
		// No Python process declares this queue, so it can be durable, and keep its name over a restart.
		{
			CastQueue: own, Name: fanoutExchange(topic) + "_" + server, Durable: true, Args: fanoutArgs, RoutingKey: topic,
			Exchange: broker.Exchange{Name: fanoutExchange(topic), Kind: "fanout", Transient: true, AutoDelete: true},
		},
	}, nil
}

func fanoutExchange(topic string) string { return topic + "_fanout" }
