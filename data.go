package lateack

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"runtime/debug"
)

// A record is a cast with its data still encoded.
type record struct {
	letter
	queue           string
	stage, keyStage string
	attempt         int
	data, outputs   []byte
	after           map[string]json.RawMessage
	flat            flatCopy
}

// effects is what a handler did. Fields that it left alone are nil.
type effects struct {
	data, outputs, result []byte
	emits                 []Message
}

// visit decodes a record afresh, calls handler with it, and encodes what changed.
// So a failed try leaves no trace, and a stage sees the same data whether or not
// the cast was resumed. A panic becomes an error.
func visit[T any](r *record, handler func(*Cast[T]) error) (did effects, err error) {
	defer func() {
		if p := recover(); p != nil {
			did, err = effects{}, fmt.Errorf("panic: %v\n\n%s", p, debug.Stack())
		}
	}()
	c := &Cast[T]{
		Queue: r.queue, ID: r.id, Method: r.method, Stage: r.stage, Attempt: r.attempt,
		Key: r.Key, Group: r.Group, Parent: r.Parent, Outputs: map[string]json.RawMessage{},
		After: r.after, Meta: r.revealed(), ContentType: r.ContentType, keyStage: r.keyStage,
	}
	changes, err := decode(r, &c.Data)
	if err == nil && r.outputs != nil {
		err = unmarshal(r.outputs, &c.Outputs)
	}
	if err != nil {
		return did, Permanent(fmt.Errorf("the data does not decode: %w", err))
	}

	err = handler(c)
	if o := outcomeOf(err); !o.commits() {
		return did, err
	}
	var dataErr, outputsErr, resultErr error
	did.data, dataErr = changes()
	if len(c.Outputs) > 0 {
		did.outputs, outputsErr = marshal(c.Outputs)
	} else if r.outputs != nil {
		did.outputs = []byte("{}")
	}
	if c.result != nil {
		did.result, resultErr = marshal(*c.result)
	}
	if unfit := cmp.Or(c.emitErr, dataErr, outputsErr, resultErr, checkSize("the data", len(did.data), MaxDataSize),
		checkSize("the stages' output", len(did.outputs), MaxDataSize), checkSize("the result", len(did.result), MaxDataSize),
	); unfit != nil {
		return effects{}, Permanent(fmt.Errorf("the stage's work cannot be saved: %w", unfit))
	}
	did.emits = c.emits
	return did, err
}

// decode fills data from the record. The function that it returns gives the
// record's data with what has been done to data since, or nil if nothing has.
func decode[T any](r *record, data *T) (changes func() ([]byte, error), err error) {
	if raw, ok := any(data).(*[]byte); ok {
		*raw = bytes.Clone(r.data)
		return func() ([]byte, error) {
			if bytes.Equal(*raw, r.data) {
				return nil, nil
			}
			return append([]byte{}, *raw...), nil
		}, nil
	}
	if isFlat(reflect.TypeFor[T]()) {
		return decodeFlat(r, data)
	}
	if err := unmarshal(r.data, data); err != nil {
		return nil, err
	}
	before, err := marshal(data)
	return func() ([]byte, error) { return r.changed(before, data) }, err
}

// changed returns the record's data as a stage has left it, or nil if that encodes as it did before.
func (r *record) changed(before []byte, data any) ([]byte, error) {
	after, err := marshal(data)
	if err != nil || bytes.Equal(before, after) {
		return nil, err
	}
	return merge(bytes.TrimPrefix(r.data, bom), before, after), nil
}

// marshal leaves <, > and & as they are.
func marshal(v any) ([]byte, error) {
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

var bom = []byte("\uFEFF")

// unmarshal keeps numbers exact.
func unmarshal(data []byte, v any) error {
	dec := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, bom)))
	dec.UseNumber()
	if err := dec.Decode(v); errors.Is(err, io.EOF) {
		return errors.New("it is empty, where JSON was expected")
	} else if err != nil {
		return fmt.Errorf("as JSON: %w", err)
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return errors.New("there is more after the JSON value")
	}
	return nil
}
