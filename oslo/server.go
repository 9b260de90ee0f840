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

// DefaultExchange is the default of oslo.messaging's control_exchange.
const DefaultExchange = "openstack"

// fanoutExpiry is that of its rabbit_transient_queues_ttl.
const fanoutExpiry = 30 * time.Minute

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
	// TransientQuorum must match their rabbit_transient_quorum_queue, which makes the fanout exchange durable.
	TransientQuorum bool
	// TopicOnly leaves what is sent to one server, or to all of them, to the Python servers. Server is then not used.
	TopicOnly bool
}

var _ lateack.Dialect = Server{}

// Protocol is for lateack to call. What it returns is internal.
func (s Server) Protocol() dialect.Server { return serving(s) }

type serving Server

// Policy follows a Python server: a caller hears at once of a method that does
// not exist, a request runs on whichever compatible version is deployed, and a
// reply waits for a caller that is reconnecting.
func (serving) Policy() dialect.Policy {
	return dialect.Policy{FailUnknownCalls: true, RoutesChange: true, ReplyQueuesReturn: true, CallHeartbeats: true}
}

// Sources returns the topic's queue and, unless they are left to Python, the server's own and its fanout queue.
func (s serving) Sources(topic string, methods []string) ([]dialect.Source, error) {
	if err := cmp.Or(wire.CheckName("the exchange", s.Exchange), checkMethods(methods)); err != nil {
		return nil, err
	}
	shared := s.controlQueue(topic)
	if s.TopicOnly {
		return []dialect.Source{shared}, nil
	}
	server, err := s.name()
	if err != nil {
		return nil, err
	}
	own := s.controlQueue(topic + "." + server)
	// No Python process declares this queue, so it can be durable, and keep its name over a restart.
	fanout := dialect.Source{
		CastQueue:  own.CastQueue,
		Name:       fanoutExchange(topic) + "_" + server,
		Durable:    true,
		Args:       s.queueArguments(),
		Exchange:   broker.Exchange{Name: fanoutExchange(topic), Kind: "fanout", Transient: !s.TransientQuorum, AutoDelete: true},
		RoutingKey: topic,
	}
	fanout.Args["x-expires"] = fanoutExpiry.Milliseconds()
	return []dialect.Source{shared, own, fanout}, nil
}

func (s serving) name() (string, error) {
	if s.Server != "" {
		return s.Server, wire.CheckName("the server", s.Server)
	}
	host, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("the server has no name, and the host's is unknown: %w", err)
	}
	return host, nil
}

// controlQueue is a queue that is bound to the control exchange by its own name.
func (s serving) controlQueue(name string) dialect.Source {
	durable := s.Durable || s.Quorum
	return dialect.Source{
		CastQueue:  name,
		Name:       name,
		Durable:    durable,
		Args:       s.queueArguments(),
		Exchange:   broker.Exchange{Name: cmp.Or(s.Exchange, DefaultExchange), Kind: "topic", Transient: !durable},
		RoutingKey: name,
	}
}

func (s serving) queueArguments() amqp.Table {
	if s.Quorum {
		return amqp.Table{"x-queue-type": "quorum"}
	}
	return amqp.Table{}
}

func fanoutExchange(topic string) string { return topic + "_fanout" }
