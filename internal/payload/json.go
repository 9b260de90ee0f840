// Package payload decodes a cast's saved data for a stage, and merges what the
// stage changed back into it.
package payload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

var byteOrderMark = []byte("\uFEFF")

// Marshal encodes v as JSON, and leaves <, > and & as they are.
func Marshal(v any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

// Unmarshal decodes one JSON value. It keeps numbers exact, and skips a byte order mark.
func Unmarshal(data []byte, v any) error {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, byteOrderMark)))
	decoder.UseNumber()
	err := decoder.Decode(v)
	if errors.Is(err, io.EOF) {
		return errors.New("it is empty, where JSON was expected")
	}
	if err != nil {
		return fmt.Errorf("as JSON: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("there is more after the JSON value")
	}
	return nil
}
