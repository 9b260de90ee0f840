// Package castjson reads a cast written as one JSON object: a line of the
// publisher's input, or what a YAML stage emits.
package castjson

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/duration"
	"github.com/lateack/lateack/oslo"
)

type message = lateack.Message

var fields = map[string]func(*message, json.RawMessage) error{
	"queue":       func(m *message, v json.RawMessage) error { return name(v, &m.Queue) },
	"exchange":    func(m *message, v json.RawMessage) error { return name(v, &m.Exchange) },
	"routing_key": func(m *message, v json.RawMessage) error { return name(v, &m.RoutingKey) },
	"id":          func(m *message, v json.RawMessage) error { return name(v, &m.ID) },
	"method":      func(m *message, v json.RawMessage) error { return name(v, &m.Method) },
	"key":         func(m *message, v json.RawMessage) error { return name(v, &m.Key) },
	"group":       func(m *message, v json.RawMessage) error { return name(v, &m.Group) },
	"data":        func(m *message, v json.RawMessage) error { return setData(m, v) },
	"data_base64": dataBase64,
	"meta":        meta,
	"after":       after,
	"delay":       delay,
	"deadline":    deadline,
	"priority":    priority,
	"oslo":        osloTarget,
}

// Decode reads one object. Numbers stay exact, and a field that is null is left
// out. An unknown or repeated field is an error; the limits on a message are
// left to whoever sends it.
//
// A name (an id, a key and so on) is a string or a number; after is one name or
// a list; delay is a duration such as "5m"; deadline is an RFC 3339 time, or a
// duration from now.
func Decode(text []byte) (m lateack.Message, err error) {
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	if !utf8.Valid(text) {
		return m, errors.New("the text is not valid UTF-8")
	}
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		return m, fmt.Errorf("not valid JSON: %w", err)
	}
	dec := json.NewDecoder(bytes.NewReader(text))
	if open, _ := dec.Token(); open != json.Delim('{') {
		return m, errors.New(`a cast must be a JSON object, such as {"method": "greet", "data": {}}`)
	}
	seen := map[string]bool{}
	for dec.More() {
		token, _ := dec.Token() // the text is valid JSON
		field, _ := token.(string)
		var value json.RawMessage
		_ = dec.Decode(&value)

		read, known := fields[field]
		switch {
		case !known:
			return m, fmt.Errorf("unknown field %q; the fields are %s", field, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		case seen[field]:
			return m, fmt.Errorf("the field %q is given twice", field)
		case string(value) != "null":
			if err := read(&m, value); err != nil {
				return m, fmt.Errorf("%s: %w", field, err)
			}
		}
		seen[field] = true
	}
	return m, nil
}

func name(v json.RawMessage, into *string) error {
	if v[0] == '-' || '0' <= v[0] && v[0] <= '9' {
		*into = string(v)
	} else if v[0] != '"' || json.Unmarshal(v, into) != nil {
		return errors.New("it must be a string or a number")
	}
	return nil
}

func setData(m *message, data any) error {
	if m.Data != nil {
		return errors.New("a cast has data or data_base64, not both")
	}
	m.Data = data
	return nil
}

func dataBase64(m *message, v json.RawMessage) error {
	var text string
	if json.Unmarshal(v, &text) != nil {
		return errors.New("it must be a string")
	}
	body, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return err
	}
	return setData(m, body)
}

func meta(m *message, v json.RawMessage) error {
	dec := json.NewDecoder(bytes.NewReader(v))
	dec.UseNumber()
	if dec.Decode(&m.Meta) != nil {
		return errors.New("it must be an object")
	}
	return nil
}

func osloTarget(m *message, v json.RawMessage) error {
	var target oslo.Target
	dec := json.NewDecoder(bytes.NewReader(v))
	dec.DisallowUnknownFields()
	if dec.Decode(&target) != nil {
		return errors.New("it must be an object, with nothing but the strings exchange and server and the boolean fanout")
	}
	m.Target = target
	return nil
}

func after(m *message, v json.RawMessage) error {
	var ids []json.RawMessage
	if json.Unmarshal(v, &ids) != nil {
		ids = []json.RawMessage{v}
	}
	m.After = make([]string, len(ids))
	for i, id := range ids {
		if name(id, &m.After[i]) != nil {
			return errors.New("it must be an id or a list of ids")
		}
	}
	return nil
}

func delay(m *message, v json.RawMessage) (err error) {
	var text string
	if name(v, &text) != nil {
		return errors.New(`it must be a duration, such as "30s"`)
	}
	m.Delay, err = duration.Parse(text)
	return err
}

func deadline(m *message, v json.RawMessage) error {
	var text string
	_ = json.Unmarshal(v, &text) // anything else is refused below
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		m.Deadline = at
	} else if d, err := duration.Parse(text); err == nil {
		m.Deadline = time.Now().Add(d)
	} else {
		return errors.New(`it must be a time such as "2030-01-31T12:00:00Z", or a duration from now such as "1h"`)
	}
	return nil
}

func priority(m *message, v json.RawMessage) error {
	if json.Unmarshal(v, &m.Priority) != nil {
		return errors.New("it must be a whole number from 0 to 9")
	}
	return nil
}
