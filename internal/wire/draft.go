package wire

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/payload"
	"github.com/lateack/lateack/ledger"
)

// Draft is a message as a user wrote it, not yet checked or encoded. Its fields
// are those of lateack.Message.
type Draft struct {
	Queue                string
	Exchange, RoutingKey string
	Target               interface{ Protocol() dialect.Target }
	ID, Method           string
	Data                 any
	Meta                 map[string]any
	Key, Group           string
	After                []string
	Delay                time.Duration
	Deadline             time.Time
	Priority             int
}

// Encode checks the draft, and gives it an id if it has none. The result has
// neither the delay, which the broker and the ledger keep differently, nor the target.
func (d *Draft) Encode() (Message, error) {
	m := Message{
		ID:         d.ID,
		Method:     d.Method,
		Key:        d.Key,
		Group:      d.Group,
		After:      sortedDistinct(d.After),
		Deadline:   d.Deadline,
		Priority:   d.Priority,
		Exchange:   d.Exchange,
		RoutingKey: d.RoutingKey,
	}
	if m.ID == "" {
		m.ID = NewID()
	}
	var err error
	if raw, ok := d.Data.([]byte); ok {
		m.Body = raw
	} else {
		m.ContentType = jsonType
		m.Body, err = payload.Marshal(d.Data)
		if err != nil {
			return m, fmt.Errorf("the data does not encode as JSON: %w", err)
		}
	}
	m.Meta, err = EncodeMeta(d.Meta)
	return m, cmp.Or(err, d.checkTimes(), d.checkPriority(), d.checkAddress(), m.check())
}

func (d *Draft) checkTimes() error {
	switch {
	case d.Delay < 0:
		return errors.New("the delay is negative")
	case d.Deadline.UTC().Year() < 1 || d.Deadline.Year() > 9998 || d.Delay > MaxWait:
		return errors.New("the deadline must be before the year 9999, and the delay at most ten years")
	}
	return nil
}

// MaxPriority is the highest that AMQP defines.
const MaxPriority = 9

func (d *Draft) checkPriority() error {
	if d.Priority < 0 || d.Priority > MaxPriority {
		return fmt.Errorf("the priority is %d; it must be from 0 to %d", d.Priority, MaxPriority)
	}
	return nil
}

func (d *Draft) checkAddress() error {
	switch {
	case d.Exchange != "":
		return cmp.Or(CheckName("the exchange", d.Exchange), CheckName("the routing key", d.RoutingKey))
	case d.RoutingKey != "":
		return errors.New("a routing key needs an exchange")
	}
	return CheckQueueName(d.Queue)
}

// EncodeMeta checks a message's meta, and returns a copy that holds only JSON values.
func EncodeMeta(meta map[string]any) (map[string]any, error) {
	if len(meta) == 0 {
		return nil, nil
	}
	text, err := payload.Marshal(meta)
	if err != nil {
		return nil, fmt.Errorf("the meta does not encode as JSON: %w", err)
	}
	if err := checkSize("the meta", len(text), maxMetaSize); err != nil {
		return nil, err
	}
	var encoded map[string]any
	if err := payload.Unmarshal(text, &encoded); err != nil {
		return nil, err
	}
	for name := range encoded {
		if !isMeta(name) {
			return nil, fmt.Errorf("the header %q is reserved", name)
		}
	}
	return encoded, checkHeaders(encoded)
}

// ForBroker returns the draft as a publisher sends it. caller is where a reply is to go, if anywhere.
func (d *Draft) ForBroker(caller dialect.Caller) (broker.Message, error) {
	m, err := d.Encode()
	if err != nil {
		return broker.Message{}, err
	}
	if d.Target != nil {
		return d.inDialect(&m, caller)
	}
	m.NotBefore = d.startTime()
	out := m.ForBroker(d.Queue)
	out.ReplyTo = caller.To
	out.CorrelationId = caller.CorrelationID
	return out, nil
}

// ForOutbox returns the draft as the outbox takes it. parent is the cast that emitted it, or nil.
func (d *Draft) ForOutbox(parent *Message) (ledger.Send, error) {
	m, err := d.Encode()
	if err != nil {
		return ledger.Send{}, err
	}
	delay := d.Delay
	if d.Target != nil {
		out, err := d.inDialect(&m, dialect.Caller{})
		if err != nil {
			return ledger.Send{}, err
		}
		m = Message{
			ID:          m.ID,
			Body:        out.Body,
			ContentType: out.ContentType,
			Meta:        mapValues(out.Headers, fromAMQP),
			Exchange:    out.Exchange,
			RoutingKey:  out.RoutingKey,
			Priority:    m.Priority,
		}
		delay = 0 // the dialect has encoded it
	}
	if parent != nil {
		m.Parent = parent.ID
		m.keepSecretsOf(parent)
	}
	return m.ForOutbox(d.Queue, delay), nil
}

// inDialect has the draft's target encode m, which is the draft as Encode returned it.
func (d *Draft) inDialect(m *Message, caller dialect.Caller) (broker.Message, error) {
	if d.Key != "" || len(d.After) > 0 || d.Exchange != "" {
		return broker.Message{}, errors.New("a message to another library's server cannot have a key, predecessors or an exchange")
	}
	out, err := d.Target.Protocol().Encode(d.Queue, dialect.Request{
		ID:          m.ID,
		Method:      m.Method,
		Data:        m.Body,
		ContentType: m.ContentType,
		Meta:        m.Meta,
		Caller:      caller,
		NotBefore:   d.startTime(),
		Deadline:    d.Deadline,
	})
	out.MessageId = m.ID
	out.Priority = uint8(m.Priority)
	return out, err
}

// startTime is when the delay will be over if the draft is sent now, or zero if it has none.
func (d *Draft) startTime() time.Time {
	if d.Delay == 0 {
		return time.Time{}
	}
	return time.Now().Add(d.Delay)
}
