package stages

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/payload"
	"github.com/lateack/lateack/internal/yaml/jq"
)

// Mapping is a queue's rule for messages that others designed. An expression that was not given is nil.
type Mapping struct {
	Method, ID, Data, Key, Group *jq.Expr
	NotBefore, Deadline          *jq.Expr
	NoReply                      bool
}

// The fields of what a [Mapping]'s expressions see, of its properties, and of what the expression for a reply sees.
var (
	MessageFields  = []string{"routing_key", "exchange", "properties", "meta", "body", "body_base64"}
	PropertyFields = []string{
		"message_id", "type", "content_type", "content_encoding", "correlation_id", "reply_to",
		"app_id", "user_id", "expiration", "timestamp", "priority",
	}
	ReplyFields = []string{"id", "correlation_id", "state", "result", "stage", "error"}
)

// Map is for [lateack.Queue.Message]. With an error it still gives the id if it can, for the dead letter.
func (m *Mapping) Map(in lateack.Incoming) (lateack.Mapping, error) {
	doc := newMessageDocument(in)
	out := lateack.Mapping{NoReply: m.NoReply}
	var errs [7]error
	out.ID, errs[0] = doc.name("id", m.ID)
	out.Method, errs[1] = doc.name("method", m.Method)
	if errs[1] == nil && m.Method != nil && out.Method == "" {
		errs[1] = errors.New("method: it gave no method")
	}
	out.Key, errs[2] = doc.name("key", m.Key)
	out.Group, errs[3] = doc.name("group", m.Group)
	out.NotBefore, errs[4] = doc.time("not_before", m.NotBefore)
	out.Deadline, errs[5] = doc.time("deadline", m.Deadline)
	if m.Data != nil {
		var data any
		data, errs[6] = doc.value("data", m.Data)
		out.Data = jq.Encode(data)
	}
	return out, cmp.Or(errs[:]...)
}

// A messageDocument is a message as a [Mapping]'s expressions see it.
type messageDocument struct {
	fields document
	// decodeErr is why it has neither body nor body_base64, and jsonErr why it has only the latter.
	decodeErr, jsonErr error
}

func newMessageDocument(in lateack.Incoming) *messageDocument {
	d := &messageDocument{fields: document{
		"routing_key": in.RoutingKey, "exchange": in.Exchange, "properties": propertiesOf(in.Properties), "meta": in.Meta,
	}}
	body, err := in.Decoded()
	if err != nil {
		d.decodeErr = err
		return d
	}
	d.fields["body"], err = jq.Decode(body)
	if err != nil {
		d.jsonErr = fmt.Errorf("the body is not JSON: %w", err)
		d.fields["body_base64"] = base64.StdEncoding.EncodeToString(body)
	}
	return d
}

// value returns nil if there is no expression. One that reads a missing body
// fails, since jq would give null for it, and a cast would run with no id or no data.
func (d *messageDocument) value(what string, e *jq.Expr) (any, error) {
	switch {
	case e == nil:
		return nil, nil
	case d.decodeErr != nil && (reads(e, "body") || reads(e, "body_base64")):
		return nil, fmt.Errorf("%s: %w", what, d.decodeErr)
	case d.jsonErr != nil && reads(e, "body") && !reads(e, "body_base64"):
		return nil, fmt.Errorf("%s: %w", what, d.jsonErr)
	}
	return d.fields.eval(context.Background(), what, e)
}

func reads(e *jq.Expr, field string) bool {
	return slices.ContainsFunc(e.Paths(), func(path jq.Path) bool { return path.Field == field })
}

func propertiesOf(p lateack.Properties) any {
	text, _ := payload.Marshal(p) // every field encodes
	properties, _ := jq.Decode(text)
	return properties
}

// name returns "" for null.
func (d *messageDocument) name(what string, e *jq.Expr) (string, error) {
	v, err := d.value(what, e)
	switch v.(type) {
	case nil:
		return "", err
	case map[string]any, []any, bool:
		return "", fmt.Errorf("%s: it gave %.100s, and not a string or a number", what, jq.Encode(v))
	}
	return jq.String(v), nil
}

// time reads an RFC 3339 time, or a number of seconds since 1970 as jq's own functions give them.
// Digits in a string are not seconds: "20300131" would be a deadline that passed long ago.
func (d *messageDocument) time(what string, e *jq.Expr) (time.Time, error) {
	v, err := d.value(what, e)
	if v == nil || v == "" {
		return time.Time{}, err
	}
	const year9999 = 253402300799
	encoded := jq.Encode(v)
	var seconds float64
	if json.Unmarshal(encoded, &seconds) == nil && seconds > 0 && seconds <= year9999 {
		return time.UnixMicro(int64(seconds * 1e6)), nil
	}
	for _, layout := range timeLayouts {
		if at, err := time.Parse(layout, jq.String(v)); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("%s: %.100s is neither a time with its zone, such as 2030-01-31T12:00:00Z, nor a number of seconds since 1970", what, encoded)
}

// timeLayouts is RFC 3339, also with the space that Python writes, and with the zone as Java's and C's formats give it.
var timeLayouts = []string{time.RFC3339, "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z0700"}

// ShapeReply returns a func for [lateack.Queue.Reply]. An expression that gives no value sends no reply.
func ShapeReply(e *jq.Expr) func(lateack.Reply) (any, error) {
	return func(r lateack.Reply) (any, error) {
		result, err := jq.Decode(r.Result)
		if err != nil {
			return nil, err
		}
		doc := document{
			"id": r.ID, "correlation_id": orNull(r.CorrelationID), "state": string(r.State),
			"result": result, "stage": orNull(r.Stage), "error": orNull(r.Cause),
		}
		bodies, err := e.All(context.Background(), map[string]any(doc))
		switch {
		case err != nil:
			return nil, fmt.Errorf("reply: %w", err)
		case len(bodies) == 0:
			return nil, lateack.ErrNoReply
		case len(bodies) > 1:
			return nil, fmt.Errorf("reply: %w", jq.ErrSeveral)
		}
		return jq.Encode(bodies[0]), nil
	}
}
