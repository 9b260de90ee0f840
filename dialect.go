package lateack

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
)

// Dialect is another RPC library's wire format, on the server's side. Package
// oslo has one; they cannot be written outside this module.
type Dialect interface{ dialect.Server }

// Target is a server that speaks another RPC library's wire format. Package oslo has one.
type Target interface{ dialect.Target }

// read decodes the delivery's message. With an error it keeps all that could be read.
func (d *delivery) read() (err error) {
	p := &d.from.Publishing
	if d.source != dialectQueue {
		d.caller = storedCaller(dialect.Caller{To: p.ReplyTo, CorrelationID: p.CorrelationId}, false)
		d.letter, err = readLetter(p)
		return err
	}
	r, err := d.Dialect.Decode(p)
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
	out, err := m.Target.Encode(m.Queue, dialect.Request{
		ID: l.id, Method: l.method, Data: l.body, Meta: l.Meta, Caller: caller, Deadline: m.Deadline,
	})
	out.MessageId = l.id
	return letter{id: l.id, body: out.Body, envelope: envelope{
		ContentType: out.ContentType, Exchange: out.Exchange, RoutingKey: out.RoutingKey,
	}}, out, err
}

// revealed returns the meta as stages see it.
func (e *envelope) revealed() map[string]any {
	if len(e.Secrets) == 0 {
		return e.Meta
	}
	meta := map[string]any{}
	maps.Copy(meta, e.Meta)
	maps.Copy(meta, e.Secrets)
	return meta
}

// keepSecretsOf keeps secret what a follow-up has copied from its parent's meta.
func (e *envelope) keepSecretsOf(parent *letter) {
	for name := range parent.Secrets {
		if value, copied := e.Meta[name]; copied {
			if e.Secrets == nil {
				e.Secrets = map[string]any{}
			}
			e.Secrets[name], e.Meta[name] = value, parent.Meta[name]
		}
	}
}

// redacted is redact for an error, which it keeps if there is nothing to remove.
func (e *envelope) redacted(err error) error {
	if text := fmt.Sprint(err); e.redact(text) != text {
		return errors.New(e.redact(text))
	}
	return err
}

// redact removes the cast's secrets from a cause, in which a handler may have quoted them.
func (e *envelope) redact(text string) string {
	var walk func(secret, shown any)
	walk = func(secret, shown any) {
		switch s := secret.(type) {
		case string:
			if len(s) >= 4 && secret != shown {
				quoted, _ := marshal(s) // as it is in a cause that holds JSON
				text = strings.NewReplacer(string(quoted[1:len(quoted)-1]), "***", s, "***").Replace(text)
			}
		case map[string]any:
			other, _ := shown.(map[string]any)
			for name, v := range s {
				walk(v, other[name])
			}
		case []any:
			other, _ := shown.([]any)
			for i, v := range s {
				if i < len(other) {
					walk(v, other[i])
				} else {
					walk(v, nil)
				}
			}
		}
	}
	walk(e.Secrets, e.Meta)
	return text
}
