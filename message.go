package lateack

import (
	"cmp"
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/ledger"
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
}

// Check reports why the message, which must name its queue or exchange, could not be sent.
func (m Message) Check() error {
	_, err := m.outgoing()
	return err
}

// A letter is a checked and encoded message: what is on the broker or in the
// ledger, with no trace of where it came from.
type letter struct {
	id, method string
	body       []byte
	envelope
}

// An envelope is everything in a message but its id, method and body. Its JSON
// is part of the stored format.
type envelope struct {
	ContentType string         `json:"content_type,omitempty"`
	Meta        map[string]any `json:"meta,omitempty"`
	Secrets     map[string]any `json:"secrets,omitempty"` // what Meta has redacted; never published
	Key         string         `json:"key,omitempty"`
	Group       string         `json:"group,omitempty"`
	Parent      string         `json:"parent,omitempty"`
	After       []string       `json:"after,omitempty"`
	NotBefore   time.Time      `json:"not_before,omitzero"`
	Deadline    time.Time      `json:"deadline,omitzero"`

	// These are set only in the outbox, on a message for an exchange.
	Exchange   string `json:"exchange,omitempty"`
	RoutingKey string `json:"routing_key,omitempty"`
}

const jsonType = "application/json"

// encode checks the message and gives it an id if it has none. It leaves the
// delay to the caller, since the broker and the ledger keep it differently.
func (m Message) encode() (letter, error) {
	l := letter{id: m.ID, method: m.Method, envelope: envelope{
		Key: m.Key, Group: m.Group, After: distinct(m.After), Deadline: m.Deadline,
		Exchange: m.Exchange, RoutingKey: m.RoutingKey,
	}}
	if l.id == "" {
		l.id = newID()
	}
	var err error
	if raw, ok := m.Data.([]byte); ok {
		l.body = raw
	} else if l.body, err = marshal(m.Data); err != nil {
		return l, fmt.Errorf("the data does not encode as JSON: %w", err)
	} else {
		l.ContentType = jsonType
	}
	if l.Meta, err = encodeMeta(m.Meta); err != nil {
		return l, err
	}
	switch {
	case m.Delay < 0:
		return l, errors.New("the delay is negative")
	case m.Deadline.UTC().Year() < 1 || m.Deadline.Year() > 9998 || m.Delay > maxWait:
		return l, errors.New("the deadline must be before the year 9999, and the delay at most ten years")
	case m.Exchange != "":
		err = cmp.Or(checkName("the exchange", m.Exchange, MaxNameSize), checkName("the routing key", m.RoutingKey, MaxNameSize))
	case m.RoutingKey != "":
		err = errors.New("a routing key needs an exchange")
	default:
		err = checkQueueName(m.Queue)
	}
	return l, cmp.Or(err, l.check())
}

// outgoing is encode, in the target's dialect if the message has one.
func (m Message) outgoing() (letter, error) {
	l, err := m.encode()
	if err == nil && m.Target != nil {
		l, _, err = m.foreign(l, dialect.Caller{})
	}
	return l, err
}

// encodeMeta returns a copy that holds only JSON values.
func encodeMeta(meta map[string]any) (out map[string]any, err error) {
	if len(meta) == 0 {
		return nil, nil
	}
	text, err := marshal(meta)
	if err != nil {
		return nil, fmt.Errorf("the meta does not encode as JSON: %w", err)
	}
	if err := cmp.Or(checkSize("the meta", len(text), maxMetaSize), unmarshal(text, &out)); err != nil {
		return nil, err
	}
	for name := range out {
		if !isMeta(name) {
			return nil, fmt.Errorf("the header %q is reserved", name)
		}
	}
	return out, checkHeaders(out)
}

// check reports the first limit that the letter breaks.
func (l *letter) check() error {
	err := cmp.Or(
		checkName("the id", l.id, MaxNameSize),
		checkName("the method", l.method, MaxNameSize),
		checkName("the key", l.Key, MaxNameSize),
		checkName("the group", l.Group, MaxNameSize),
		checkName("the parent", l.Parent, MaxNameSize),
		checkSize("the body", len(l.body), MaxDataSize))
	size := 0
	for _, id := range l.After {
		err = cmp.Or(err, requireName("a predecessor's id", id, MaxNameSize))
		size += len(id)
	}
	return cmp.Or(err, checkSize("the list of predecessors", size, MaxDataSize))
}

// stored returns the letter as the ledger keeps it.
func (l *letter) stored(queue string) ledger.Message {
	env, _ := json.Marshal(&l.envelope) // holds only JSON values
	return ledger.Message{
		Queue: queue, ID: l.id, Body: l.body, Envelope: string(env),
		Method: clip(l.method, MaxNameSize), Key: clip(l.Key, MaxNameSize),
		Group: clip(l.Group, MaxNameSize), Parent: clip(l.Parent, MaxNameSize),
	}
}

func letterFrom(m ledger.Message) (letter, error) {
	l := letter{id: m.ID, method: m.Method, body: m.Body}
	if err := unmarshal([]byte(cmp.Or(m.Envelope, "{}")), &l.envelope); err != nil {
		return l, fmt.Errorf("the stored message is unreadable: %w", err)
	}
	l.Key, l.After = cmp.Or(m.Key, l.Key), distinct(l.After)
	return l, nil
}

// send returns the letter as the outbox takes it.
func (l *letter) send(queue string, delay time.Duration) ledger.Send {
	// A consumer has to see a join or a deadline before the delay is over, so it keeps the delay too.
	if delay > 0 && l.Exchange == "" && (len(l.After) > 0 || !l.Deadline.IsZero()) {
		l.NotBefore, delay = time.Now().Add(delay), 0
	}
	return ledger.Send{Message: l.stored(queue), Delay: delay, Foreign: l.Exchange != ""}
}

var idDigits = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// newID returns the time in milliseconds and 80 random bits. Ids that sort by
// age keep the ledger's writes to one end of its index, however large that is.
func newID() string {
	id := binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(time.Now().UnixMilli())<<16)[:16]
	_, _ = rand.Read(id[6:]) // never fails
	return idDigits.EncodeToString(id)
}

func distinct(ids []string) []string {
	if len(ids) < 2 {
		return ids
	}
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}
