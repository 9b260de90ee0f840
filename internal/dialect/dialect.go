// Package dialect is what a foreign RPC wire format has to provide. It is
// internal so that it can change: users only pass dialects along.
package dialect

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/ledger"
)

// Server lets a queue take the place of another RPC library's server.
type Server interface {
	// Sources lists where the messages for a queue arrive. It fails on bad
	// settings, or on a method that the dialect could never route to.
	Sources(queue string, methods []string) ([]Source, error)
	// Decode reads a message. With an error it still returns what it could,
	// in particular Data with no secrets in it, for the dead letter.
	Decode(*amqp.Publishing) (Request, error)
	// Route returns the one of methods that serves a request's method. The error
	// is what a caller is told if there is none.
	Route(method string, methods []string) (string, error)
	// Reply encodes an answer for the queue to.To. It reports false if the caller is to get none.
	Reply(to Caller, answer Answer) (reply amqp.Publishing, send bool)
	// CallersCause returns the part of a stage's error that a caller must get exactly, as Answer.Cause,
	// although the ledger shortens a cause and hides its secrets. It returns "" if there is none.
	CallersCause(err error) string
	// Policy says where the dialect's callers expect other rules than ours.
	Policy() Policy
}

// Policy is a dialect's departures from our own rules. The zero value has none.
type Policy struct {
	// FailUnknownCalls ends a call that no pipeline serves as failed at once,
	// where it would otherwise wait for a deploy.
	FailUnknownCalls bool
	// RoutesChange says that two deploys may route one request to different
	// methods. A repeat of a request is then recognised by its id and body alone.
	RoutesChange bool
	// ReplyQueuesReturn says that a caller who has lost its connection declares the same
	// reply queue again. A reply whose queue is missing is then repeated for a minute or two.
	ReplyQueuesReturn bool
	// CallHeartbeats says that a caller may ask to hear that its call is alive.
	CallHeartbeats bool
	// ReusesIDs says that two different requests may rightly have one id. The
	// later one then runs under a derived id, where it would otherwise be a dead letter.
	ReusesIDs bool
}

// Source is a broker queue in the dialect's own topology. One that exists is used as it is.
type Source struct {
	// CastQueue is the ledger's queue for its casts.
	CastQueue string

	Name       string
	Durable    bool
	Args       amqp.Table
	Exchange   broker.Exchange // has no name if the queue is not to be bound
	RoutingKey string
}

// Home is the broker queue that the source's casts return to. The source itself may have
// other servers, which must not get our copies.
func (s Source) Home() string { return "lateack." + s.CastQueue }

// Request is a decoded message.
type Request struct {
	ID, Method string
	Data       []byte
	// ContentType is that of Data. Decode may leave it empty for JSON.
	ContentType string
	// Meta holds JSON values, with numbers as json.Number. Where Secrets has the
	// same key, Meta's value is a redacted one and only stages see the other.
	Meta, Secrets map[string]any
	// Caller.To is empty for a cast.
	Caller Caller
	// NotBefore is the earliest start, and Deadline the latest end. Either may be zero.
	NotBefore, Deadline time.Time
	Parent, Group       string
	// Identity, if set, takes the place of Data in telling a repeat from another request with the same id.
	Identity string
}

// Caller is where a call's answers go.
type Caller struct {
	To, CorrelationID string
	// Heartbeat, if positive, is how often the caller wants to hear that the call is alive.
	Heartbeat time.Duration
}

// Unanswered is the state of an [Answer] that stands in for a result which could not be sent.
const Unanswered ledger.State = "unanswered"

// Answer is a call's ending or, with the state Running, a heartbeat.
type Answer struct {
	State        ledger.State
	Stage, Cause string
	// Attempt counts the stage's failed tries.
	Attempt int
	// Expired reports that the cast failed because its deadline passed.
	Expired bool
	Result  []byte // JSON; empty for null
}

// ResultOrNull returns the result as JSON.
func (a Answer) ResultOrNull() []byte {
	if len(a.Result) == 0 {
		return []byte("null")
	}
	return a.Result
}

// Target lets a message address another RPC library's server.
type Target interface {
	// Encode returns the message for a request to a queue, with its Exchange and
	// RoutingKey set. It refuses what the dialect cannot express. Of a message that
	// goes through the outbox, the body, the content type and the headers are kept.
	Encode(queue string, r Request) (broker.Message, error)
	// ReadReply decodes a message from the reply queue. It reports false if that is not this dialect's.
	ReadReply(reply *amqp.Delivery) (correlationID string, answer Answer, ok bool)
}
