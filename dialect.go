package lateack

import (
	"cmp"
	"errors"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
)

// Dialect is another RPC library's wire format, on the server's side. Package
// oslo has one; they cannot be written outside this module.
type Dialect interface{ Protocol() dialect.Server }

// Target is a server that speaks another RPC library's wire format. Package oslo has one.
type Target interface{ Protocol() dialect.Target }

// read decodes the delivery's message. With an error it keeps all that could be read.
func (d *delivery) read() (err error) {
	p := &d.from.Publishing
	if d.source != dialectQueue {
		d.caller = storedCaller(dialect.Caller{To: p.ReplyTo, CorrelationID: p.CorrelationId}, false)
		d.letter, err = readLetter(p)
		return err
	}
	r, err := d.Dialect.Protocol().Decode(p)
	d.caller = storedCaller(r.Caller, true)
	d.letter = letter{id: cmp.Or(r.ID, p.MessageId), method: r.Method, body: r.Data, envelope: envelope{
		ContentType: jsonType, Meta: r.Meta, Secrets: r.Secrets, Deadline: r.Deadline,
	}}
	return cmp.Or(err, d.letter.check())
}

// foreign encodes a checked message for its target: as the outbox keeps it, and as it is published.
func (m Message) foreign(l letter, caller dialect.Caller) (letter, broker.Message, error) {
	if m.Key != "" || len(m.After) > 0 || m.Delay > 0 || m.Exchange != "" {
		return l, broker.Message{}, errors.New("a message to another library's server cannot have a key, predecessors, a delay or an exchange")
	}
	out, err := m.Target.Protocol().Encode(m.Queue, dialect.Request{
		ID: l.id, Method: l.method, Data: l.body, Meta: l.Meta, Caller: caller, Deadline: m.Deadline,
	})
	out.MessageId = l.id
	return letter{id: l.id, body: out.Body, envelope: envelope{
		ContentType: out.ContentType, Exchange: out.Exchange, RoutingKey: out.RoutingKey,
	}}, out, err
}
