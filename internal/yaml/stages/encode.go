package stages

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"unicode/utf8"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/payload"
)

// encodedDocument is the document as a program, a service or a worker gets it. The data and the
// results have not been through jq, which would sort their keys and replace their lone surrogates.
type encodedDocument struct {
	After          map[string]json.RawMessage `json:"after"`
	Attempt        int                        `json:"attempt"`
	Data           json.RawMessage            `json:"data,omitempty"`
	DataBase64     *string                    `json:"data_base64,omitempty"`
	Exchange       string                     `json:"exchange"`
	Group          any                        `json:"group"`
	ID             string                     `json:"id"`
	IdempotencyKey string                     `json:"idempotency_key"`
	IsCall         bool                       `json:"is_call"`
	Key            any                        `json:"key"`
	Meta           map[string]any             `json:"meta"`
	Method         string                     `json:"method"`
	Parent         any                        `json:"parent"`
	Properties     lateack.Properties         `json:"properties"`
	Queue          string                     `json:"queue"`
	Results        map[string]json.RawMessage `json:"results"`
	RoutingKey     string                     `json:"routing_key"`
	Stage          string                     `json:"stage"`
	Undo           map[string]any             `json:"undo,omitempty"`
}

// encode returns the document as JSON on one line.
func (in *input) encode() ([]byte, error) {
	c := in.cast
	message := c.Incoming()
	doc := encodedDocument{
		ID: c.ID, Queue: c.Queue, Method: c.Method, Stage: c.Stage, Attempt: c.Attempt, IdempotencyKey: c.IdempotencyKey(),
		Key: orNull(c.Key), Group: orNull(c.Group), Parent: orNull(c.Parent), IsCall: c.IsCall,
		Results: in.pipeline.outputsByName(c), After: orEmpty(c.After), Meta: orEmpty(c.Meta),
		Exchange: message.Exchange, RoutingKey: message.RoutingKey, Properties: message.Properties, Undo: undoOf(c),
	}
	data, otherBytes, err := in.data()
	if err != nil {
		return nil, lateack.Permanent(err)
	}
	doc.Data = data
	if data == nil {
		doc.DataBase64 = new(base64.StdEncoding.EncodeToString(otherBytes))
	}
	return payload.Marshal(doc)
}

func orEmpty[V any](values map[string]V) map[string]V {
	if values == nil {
		return map[string]V{}
	}
	return values
}

// compactJSON returns JSON as it was written but for white space, or nil for anything else.
func compactJSON(text []byte) json.RawMessage {
	var compact bytes.Buffer
	if !utf8.Valid(text) || json.Compact(&compact, bytes.TrimPrefix(text, []byte("\uFEFF"))) != nil {
		return nil
	}
	return compact.Bytes()
}
