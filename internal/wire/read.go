package wire

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
)

// An Origin is the kind of broker queue that a message came from.
type Origin int

// The origins.
const (
	HomeQueue    Origin = iota // where casts return to, in our own format
	DialectQueue               // in the queue's dialect
	DeadQueue                  // what the broker itself has dead-lettered, in our own format
)

// Read decodes a message in our own format, and says where its sender waits for a
// reply. With an error it still returns all that could be read.
func Read(p *amqp.Publishing) (Message, ReplyAddress, error) {
	m := Message{ID: p.MessageId, Method: p.Type, Body: p.Body, ContentType: clipName(p.ContentType)}
	m.ContentEncoding = clipName(p.ContentEncoding)
	m.Priority = int(p.Priority)
	var errs []error
	for name, value := range p.Headers {
		err := m.readHeader(name, value)
		if err != nil {
			errs = append(errs, fmt.Errorf("the header %s %w", name, err))
		}
		// A header of ours that makes no sense is kept too, for whoever reads the dead letter.
		if err != nil || isMeta(name) || name == broker.RawHeaders {
			if m.Meta == nil {
				m.Meta = map[string]any{}
			}
			m.Meta[name] = fromAMQP(value)
		}
	}
	m.After = sortedDistinct(m.After)
	caller := addressOf(dialect.Caller{To: p.ReplyTo, CorrelationID: p.CorrelationId}, false)
	return m, caller, cmp.Or(errors.Join(errs...), m.check())
}

// ReadDialect is [Read] for a message in another library's format.
func ReadDialect(server dialect.Server, p *amqp.Publishing) (Message, ReplyAddress, error) {
	request, err := server.Decode(p)
	m := Message{
		ID:          cmp.Or(request.ID, p.MessageId),
		Method:      request.Method,
		Body:        request.Data,
		ContentType: clipName(cmp.Or(request.ContentType, jsonType)),
		Meta:        request.Meta,
		Secrets:     request.Secrets,
		NotBefore:   request.NotBefore,
		Deadline:    request.Deadline,
		Parent:      request.Parent,
		Group:       request.Group,
		Identity:    request.Identity,
		Priority:    int(p.Priority),
	}
	return m, addressOf(request.Caller, true), cmp.Or(err, m.check())
}

// MetaOf returns the user's headers as JSON values.
func MetaOf(headers amqp.Table) map[string]any {
	meta := mapValues(headers, fromAMQP)
	maps.DeleteFunc(meta, func(name string, _ any) bool { return !isMeta(name) })
	return meta
}

// readHeader fills in the field that one of our headers stands for, and ignores any other header.
func (m *Message) readHeader(name string, value any) (err error) {
	switch name {
	case keyHeader:
		m.Key, err = readText(value)
	case groupHeader:
		m.Group, err = readText(value)
	case parentHeader:
		m.Parent, err = readText(value)
	case identityHeader:
		err = m.readIdentity(value)
	case notBeforeHeader:
		m.NotBefore, err = readTime(value)
	case deadlineHeader:
		m.Deadline, err = readTime(value)
	case afterHeader:
		err = m.readAfter(value)
	case afterBytesHeader:
		err = m.readAfterFromBody(value)
	}
	return err
}

// readIdentity takes only what our copies of the message could carry unchanged.
func (m *Message) readIdentity(value any) error {
	identity, err := readText(value)
	if err != nil || CheckName("it", identity) != nil {
		return errors.New("is set by a consumer on its own copies; do not send it")
	}
	m.Identity = identity
	return nil
}

func (m *Message) readAfter(value any) error {
	list, isList := value.([]any)
	if !isList && value != nil {
		list = []any{value}
	}
	for _, item := range list {
		id, err := readText(item)
		if err != nil {
			return errors.New("must be an id or an array of ids")
		}
		m.After = append(m.After, id)
	}
	return nil
}

func (m *Message) readAfterFromBody(value any) error {
	text, _ := readText(value) // what is not text is no number either
	size, err := strconv.Atoi(text)
	var ids []string
	if err != nil || size < 0 || size > len(m.Body) || json.Unmarshal(m.Body[:size], &ids) != nil {
		return errors.New("must be the length of a JSON array of ids at the start of the body")
	}
	m.After = append(m.After, ids...)
	m.Body = m.Body[size:]
	return nil
}

// readText takes an integer too, since clients send a numeric id as one.
func readText(value any) (string, error) {
	switch v := value.(type) {
	case nil:
		return "", nil
	case string:
		return v, nil
	case []byte:
		return string(v), nil
	case int8, uint8, int16, uint16, int32, uint32, int64:
		return fmt.Sprint(v), nil
	}
	return "", errors.New("must be a string")
}

func readTime(value any) (time.Time, error) {
	var t time.Time
	var err error
	switch v := value.(type) {
	case nil:
	case time.Time:
		t = v
	default:
		text, _ := readText(value) // what is not text is no time either
		t, err = time.Parse(time.RFC3339Nano, text)
	}
	t = t.UTC()
	if err != nil || t.Year() < 1 || t.Year() > 9999 {
		return time.Time{}, errors.New("must be a timestamp or an RFC 3339 time")
	}
	return t, nil
}
