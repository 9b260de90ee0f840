package lateack

import (
	"time"

	"github.com/lateack/lateack/internal/wire"
)

// The limits. A [Publisher] refuses a message beyond them. One that another
// client sends, and a stage that saves too much, makes a dead letter.
const (
	// MaxDataSize bounds, each by itself and in bytes, a cast's body, its saved
	// data, its outputs, its result and its list of predecessors. It is 4 MiB.
	MaxDataSize = wire.MaxDataSize
	// MaxNameSize bounds an id, a key, a group, a method and a stage's name. It is 255 bytes.
	MaxNameSize = wire.MaxNameSize
	// MaxFollowUps bounds the follow-ups of one try. It is 100,000, and they may add up to 256 MiB.
	MaxFollowUps = wire.MaxFollowUps
)

// Message is a cast to be sent.
type Message struct {
	// Queue is where the cast goes; it is declared if it is missing. The default
	// is the publisher's queue, or for a follow-up its parent's.
	Queue string
	// Exchange, if set, sends the message there with RoutingKey, and Queue is not used.
	Exchange, RoutingKey string
	// Target, if set, addresses the server of another RPC library, to which Queue
	// means what that library says. Key, After, Delay and Exchange are refused with one,
	// and Group, which a follow-up inherits, is not sent.
	Target Target

	// ID identifies the cast within its queue: sending it again does not run it
	// again. The default is a new id, so set one wherever you may repeat a send.
	ID     string
	Method string
	// Data is encoded as JSON, except that a []byte is the body as it is.
	Data any
	// Meta becomes the message's headers. Values are anything that encodes as JSON.
	Meta map[string]any

	// Key excludes other casts of the queue with the same key while this one runs.
	Key string
	// Group names casts that can be listed and cancelled together, across queues.
	Group string
	// After lists casts of the same queue that must all be done before this one starts.
	After []string
	// Delay is how long after sending the cast may start.
	Delay time.Duration
	// Deadline, if set, is when an unfinished cast ends as failed.
	Deadline time.Time
	// Priority is AMQP's, from 0 to 9. A higher one goes first in the lines of keys and limits,
	// and on a queue that has priorities. The cast keeps it through retries and replays.
	Priority int
}

// Check reports why the message, which must name its queue or exchange, could not be sent.
func (m Message) Check() error {
	draft := m.draft()
	_, err := draft.ForOutbox(nil)
	return err
}

func (m Message) draft() wire.Draft {
	return wire.Draft{
		Queue: m.Queue, Exchange: m.Exchange, RoutingKey: m.RoutingKey, Target: m.Target,
		ID: m.ID, Method: m.Method, Data: m.Data, Meta: m.Meta,
		Key: m.Key, Group: m.Group, After: m.After, Delay: m.Delay, Deadline: m.Deadline, Priority: m.Priority,
	}
}

func messageOf(d *wire.Draft) Message {
	return Message{
		Queue: d.Queue, Exchange: d.Exchange, RoutingKey: d.RoutingKey, Target: d.Target,
		ID: d.ID, Method: d.Method, Data: d.Data, Meta: d.Meta,
		Key: d.Key, Group: d.Group, After: d.After, Delay: d.Delay, Deadline: d.Deadline, Priority: d.Priority,
	}
}
