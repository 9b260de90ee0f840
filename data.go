package lateack

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
)

// A record is a cast with its data still encoded.
type record struct {
	letter
	queue           string
	stage, keyStage string
	attempt         int
	data, outputs   []byte
	after           map[string]json.RawMessage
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
	before := r.data
	raw, isRaw := any(&c.Data).(*[]byte)
	if isRaw {
		*raw = bytes.Clone(r.data)
	} else if err = unmarshal(r.data, &c.Data); err == nil {
		before, err = marshal(&c.Data)
	}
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
	var after []byte
	var dataErr, outputsErr, resultErr error
	if isRaw {
		after = append([]byte{}, *raw...)
	} else {
		after, dataErr = marshal(&c.Data)
	}
	if dataErr == nil && !bytes.Equal(before, after) {
		if did.data = after; !isRaw {
			did.data = merge(bytes.TrimPrefix(r.data, bom), before, after)
		}
	}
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

// merge applies a stage's change to saved, the JSON that it was decoded from.
// before and after are the Go value's encodings around the stage. What the Go
// type does not know or did not change stays as it was saved.
func merge(saved, before, after json.RawMessage) json.RawMessage {
	if bytes.Equal(before, after) {
		return saved
	}
	var merged any
	if s, b, a, ok := decodeAll[map[string]json.RawMessage](saved, before, after); ok && s != nil && a != nil {
		merged = mergeObjects(s, b, a)
	} else if s, b, a, ok := decodeAll[[]json.RawMessage](saved, before, after); ok && a != nil && len(s) == len(b) {
		merged = mergeArrays(s, b, a)
	} else {
		return after
	}
	out, _ := marshal(merged) // of valid parts
	return out
}

func decodeAll[T any](saved, before, after []byte) (s, b, a T, ok bool) {
	ok = json.Unmarshal(after, &a) == nil && json.Unmarshal(before, &b) == nil && json.Unmarshal(saved, &s) == nil
	return s, b, a, ok
}

func mergeObjects(saved, before, after map[string]json.RawMessage) map[string]json.RawMessage {
	// encoding/json matches a field whatever its case, so such a key is a known
	// one. It goes if the field changed, or it could win over the new value.
	fold := func(name string) string { return strings.ToLower(strings.ToUpper(name)) }
	respelled := map[string][]string{}
	for name := range saved {
		if before[name] == nil && after[name] == nil {
			respelled[fold(name)] = append(respelled[fold(name)], name)
		}
	}
	fields := map[string]json.RawMessage{}
	maps.Copy(fields, before)
	maps.Copy(fields, after)
	for name := range fields {
		others, value := respelled[fold(name)], after[name]
		if bytes.Equal(before[name], value) {
			continue
		}
		if saved[name] == nil && len(others) == 1 && before[name] != nil && value != nil {
			saved[others[0]] = merge(saved[others[0]], before[name], value)
			continue
		}
		if len(others) == 0 && saved[name] != nil && before[name] != nil && value != nil {
			value = merge(saved[name], before[name], value)
		}
		for _, other := range others {
			delete(saved, other)
		}
		if saved[name] = value; value == nil {
			delete(saved, name)
		}
	}
	return saved
}

// mergeArrays takes an array of the same length to be edited in place, unless it
// was only reordered. Otherwise it follows unchanged elements wherever they went.
func mergeArrays(saved, before, after []json.RawMessage) []json.RawMessage {
	places := map[string][]int{}
	for i, element := range before {
		if len(before) != len(after) || !bytes.Equal(element, after[i]) {
			places[string(element)] = append(places[string(element)], i)
		}
	}
	out, edited := slices.Clone(after), false
	for i, element := range after {
		if len(before) == len(after) && bytes.Equal(element, before[i]) {
			out[i] = saved[i]
		} else if from := places[string(element)]; len(from) > 0 {
			out[i], places[string(element)] = saved[from[0]], from[1:]
		} else {
			edited = true
		}
	}
	if edited && len(before) == len(after) {
		for i, element := range after {
			out[i] = merge(saved[i], before[i], element)
		}
	}
	return out
}
