package stages

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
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

// Map is for [lateack.Queue.Message]. The id comes first, so that a dead letter has it if at all possible.
func (m *Mapping) Map(in lateack.Incoming) (lateack.Mapping, error) {
	doc, bodyErr := messageDocument(in)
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
		data, errs[6] = doc.eval(context.Background(), "data", m.Data)
		out.Data = jq.Encode(data)
	}
	err := errors.Join(errs[:]...)
	// Null for the id or the data of a body that could not be read would pass for a cast.
	if bodyErr != nil && (err != nil || m.readsBody()) {
		err = errors.Join(bodyErr, err)
	}
	return out, err
}

// readsBody reports whether the rule needs the body as JSON, and has no other use for its bytes.
func (m *Mapping) readsBody() bool {
	fields := map[string]bool{}
	for _, e := range []*jq.Expr{m.Method, m.ID, m.Data, m.Key, m.Group, m.NotBefore, m.Deadline} {
		if e != nil {
			for _, path := range e.Paths() {
				fields[path.Field] = true
			}
		}
	}
	return fields["body"] && !fields["body_base64"]
}

// messageDocument returns the document even with an error, which says why it has no body.
func messageDocument(in lateack.Incoming) (document, error) {
	doc := document{"routing_key": in.RoutingKey, "exchange": in.Exchange, "properties": propertiesOf(in.Properties), "meta": in.Meta}
	body, err := in.Decoded()
	if err == nil {
		doc["body"], err = jq.Decode(body)
		if err != nil {
			err = fmt.Errorf("the body is not JSON: %w", err)
		}
	}
	if err != nil {
		doc["body_base64"] = base64.StdEncoding.EncodeToString(in.Body)
	}
	return doc, err
}

func propertiesOf(p lateack.Properties) any {
	text, _ := payload.Marshal(p) // every field encodes
	properties, _ := jq.Decode(text)
	return properties
}

// name returns "" for null, or if there is no expression.
func (d document) name(what string, e *jq.Expr) (string, error) {
	if e == nil {
		return "", nil
	}
	v, err := d.eval(context.Background(), what, e)
	switch v.(type) {
	case nil:
		return "", err
	case map[string]any, []any, bool:
		return "", fmt.Errorf("%s: it gave %.100s, and not a string or a number", what, jq.Encode(v))
	}
	return jq.String(v), nil
}

// time reads an RFC 3339 time, or a number of seconds since 1970 as jq's own functions give them.
func (d document) time(what string, e *jq.Expr) (time.Time, error) {
	text, err := d.name(what, e)
	if text == "" {
		return time.Time{}, err
	}
	const year9999 = 253402300799
	var seconds float64
	if json.Unmarshal([]byte(text), &seconds) == nil && seconds >= 0 && seconds <= year9999 {
		return time.UnixMicro(int64(seconds * 1e6)), nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return at, fmt.Errorf("%s: %.100q is neither a time such as 2030-01-31T12:00:00Z nor seconds since 1970", what, text)
	}
	return at, nil
}

// ShapeReply returns a func for [lateack.Queue.Reply].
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
		body, err := doc.eval(context.Background(), "reply", e)
		return jq.Encode(body), err
	}
}
