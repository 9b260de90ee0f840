package lateack

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/ledger"
)

// Our headers, which are part of the stored format.
const (
	headerPrefix    = "lateack-"
	keyHeader       = "lateack-key"
	groupHeader     = "lateack-group"
	parentHeader    = "lateack-parent"
	afterHeader     = "lateack-after"
	notBeforeHeader = "lateack-not-before"
	deadlineHeader  = "lateack-deadline"
	// afterBytesHeader says that the body starts with this many bytes of JSON:
	// a list of predecessors too long for a header.
	afterBytesHeader = "lateack-after-bytes"

	// These inform people. The ledger decides.
	stageHeader   = "lateack-stage"
	attemptHeader = "lateack-attempt"
	errorHeader   = "lateack-error"
	stateHeader   = "lateack-state"
)

const (
	maxAfterInHeader = 64
	maxShortError    = 300
)

// isMeta reports whether a header is the user's.
func isMeta(header string) bool {
	return !strings.HasPrefix(header, headerPrefix) && !broker.Reserved(header)
}

func checkHeaders(meta map[string]any) error {
	return broker.CheckHeaders(toAMQP(meta).(amqp.Table), maxMetaSize)
}

// wire returns the letter as a message for the broker.
func (l *letter) wire(queue string) broker.Message {
	m := broker.Message{Queue: queue, Exchange: l.Exchange, RoutingKey: l.RoutingKey, Publishing: amqp.Publishing{
		MessageId: l.id, Type: l.method, ContentType: l.ContentType, Body: l.body, Headers: amqp.Table{},
	}}
	if len(l.Meta) > 0 && checkHeaders(l.Meta) == nil { // else the ledger alone has them
		m.Headers = toAMQP(l.Meta).(amqp.Table)
		maps.DeleteFunc(m.Headers, func(name string, _ any) bool { return broker.Reserved(name) })
	}
	for name, value := range map[string]string{keyHeader: l.Key, groupHeader: l.Group, parentHeader: l.Parent} {
		if value != "" {
			m.Headers[name] = clip(value, MaxNameSize)
		}
	}
	for name, t := range map[string]time.Time{notBeforeHeader: l.NotBefore, deadlineHeader: l.Deadline} {
		if !t.IsZero() {
			m.Headers[name] = t.UTC().Format(time.RFC3339Nano)
		}
	}
	if len(l.After) > maxAfterInHeader {
		list, _ := marshal(l.After)
		m.Headers[afterBytesHeader], m.Body = int64(len(list)), append(list, l.body...)
	} else if len(l.After) > 0 {
		ids := make([]any, len(l.After))
		for i, id := range l.After {
			ids[i] = id
		}
		m.Headers[afterHeader] = ids
	}
	return m
}

func setStageHeaders(headers amqp.Table, at ledger.Position) {
	headers[stageHeader], headers[attemptHeader] = at.Stage, int32(at.Attempt)
	if delete(headers, errorHeader); at.Error != "" {
		headers[errorHeader] = summary(at.Error)
	}
}

// summary is the start of a cause's first line.
func summary(cause string) string {
	line, _, _ := strings.Cut(cause, "\n")
	return clip(line, maxShortError)
}

// readLetter reads a message. With an error it still returns all that could be read.
func readLetter(p *amqp.Publishing) (letter, error) {
	l := letter{id: p.MessageId, method: p.Type, body: p.Body, envelope: envelope{ContentType: clip(p.ContentType, MaxNameSize)}}
	var errs []error
	for name, value := range p.Headers {
		err := l.readHeader(name, value)
		if err != nil {
			errs = append(errs, fmt.Errorf("the header %s %w", name, err))
		}
		if err != nil || isMeta(name) || name == broker.RawHeaders {
			if l.Meta == nil {
				l.Meta = map[string]any{}
			}
			l.Meta[name] = fromAMQP(value)
		}
	}
	l.After = distinct(l.After)
	return l, cmp.Or(errors.Join(errs...), l.check())
}

func (l *letter) readHeader(name string, value any) (err error) {
	switch name {
	case keyHeader:
		l.Key, err = readText(value)
	case groupHeader:
		l.Group, err = readText(value)
	case parentHeader:
		l.Parent, err = readText(value)
	case notBeforeHeader:
		l.NotBefore, err = readTime(value)
	case deadlineHeader:
		l.Deadline, err = readTime(value)
	case afterHeader:
		list, isList := value.([]any)
		if !isList && value != nil {
			list = []any{value}
		}
		for _, item := range list {
			id, err := readText(item)
			if err != nil {
				return errors.New("must be an id or an array of ids")
			}
			l.After = append(l.After, id)
		}
	case afterBytesHeader:
		text, _ := readText(value)
		n, err := strconv.Atoi(text)
		var ids []string
		if err != nil || n < 0 || n > len(l.body) || json.Unmarshal(l.body[:n], &ids) != nil {
			return errors.New("must be the length of a JSON array of ids at the start of the body")
		}
		l.After, l.body = append(l.After, ids...), l.body[n:]
	}
	return err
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

func readTime(value any) (t time.Time, err error) {
	t, isTime := value.(time.Time)
	if text, _ := readText(value); !isTime && value != nil {
		t, err = time.Parse(time.RFC3339Nano, text)
	}
	if t = t.UTC(); err != nil || t.Year() < 1 || t.Year() > 9999 {
		return time.Time{}, errors.New("must be a timestamp or an RFC 3339 time")
	}
	return t, nil
}

// fromAMQP turns a header's value into a JSON value.
func fromAMQP(value any) any {
	switch v := value.(type) {
	case nil, bool:
		return v
	case string:
		return strings.ToValidUTF8(v, "\uFFFD")
	case []byte:
		return base64.StdEncoding.EncodeToString(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case amqp.Decimal:
		return json.Number(fmt.Sprintf("%de-%d", v.Value, v.Scale))
	case []any:
		return mapSlice(v, fromAMQP)
	case amqp.Table:
		return mapValues(v, fromAMQP)
	}
	text := fmt.Sprint(value)
	if f, _ := strconv.ParseFloat(text, 64); math.IsNaN(f) || math.IsInf(f, 0) {
		return text
	}
	return json.Number(text)
}

// toAMQP turns a JSON value into a header's. A number that AMQP cannot hold becomes text.
func toAMQP(value any) any {
	switch v := value.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		} else if f, err := v.Float64(); err == nil && strings.ContainsAny(string(v), ".eE") {
			return f
		}
		return string(v)
	case []any:
		return mapSlice(v, toAMQP)
	case map[string]any:
		return amqp.Table(mapValues(v, toAMQP))
	}
	return value
}

func mapSlice(in []any, convert func(any) any) []any {
	out := make([]any, len(in))
	for i, v := range in {
		out[i] = convert(v)
	}
	return out
}

func mapValues(in map[string]any, convert func(any) any) map[string]any {
	out := make(map[string]any, len(in))
	for name, v := range in {
		out[name] = convert(v)
	}
	return out
}
