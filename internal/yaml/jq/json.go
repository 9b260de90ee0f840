package jq

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/itchyny/gojq"
)

// Decode reads one JSON value, keeping each number as it was written.
func Decode(text []byte) (v any, err error) {
	if !utf8.Valid(text) {
		return nil, errors.New("it is not UTF-8")
	}
	dec := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\uFEFF"))))
	dec.UseNumber()
	err = dec.Decode(&v)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("%w at byte %d", err, syntax.Offset)
	} else if errors.Is(err, io.EOF) {
		return nil, errors.New("it is empty")
	} else if err != nil {
		return nil, errors.New("unexpected end of JSON input")
	}
	end := dec.InputOffset()
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("more follows the value that ends at byte %d", end)
	}
	return v, nil
}

// Encode writes a value from [Decode] or from an expression as JSON.
func Encode(v any) json.RawMessage {
	text, _ := gojq.Marshal(v) // never fails
	return text
}

// String returns a string as it is, and any other value as JSON.
func String(v any) string {
	if s, ok := v.(string); ok {
		return s
	}
	return string(Encode(v))
}
