package payload

import (
	"bytes"
	"reflect"
)

// Changes returns the saved data with what a stage has done to its decoded value
// since [Decode], or nil if the stage changed nothing.
type Changes func() ([]byte, error)

// Body is the data type of a pipeline that takes JSON and other bytes alike, and changes neither.
type Body struct {
	Bytes []byte
	// Err is why a body that is labelled as JSON could not be decompressed. Bytes is then nil.
	Err error
}

// Appetite is what a pipeline's data type takes.
type Appetite int

// The appetites. A declared compression or charset is decoded for JSON only.
const (
	OnlyJSON Appetite = iota
	JSONIfLabelled
	OnlyBytes
)

// AppetiteOf returns that of a data type.
func AppetiteOf[T any]() Appetite {
	switch any((*T)(nil)).(type) {
	case *[]byte:
		return OnlyBytes
	case *Body:
		return JSONIfLabelled
	}
	return OnlyJSON
}

// Decode fills value from a cast's saved data. A *[]byte gets the bytes as they
// are. Nothing that value refers to is shared with saved or with the cache, so a
// failed try leaves no trace.
func Decode[T any](saved []byte, cache *DecodeCache, value *T) (Changes, error) {
	if raw, ok := any(value).(*[]byte); ok {
		return copyBytes(saved, raw), nil
	}
	if body, ok := any(value).(*Body); ok {
		body.Bytes = saved
		return func() ([]byte, error) { return nil, nil }, nil
	}
	if copiesByAssignment(reflect.TypeFor[T]()) {
		return decodeCached(saved, cache, value)
	}
	if err := Unmarshal(saved, value); err != nil {
		return nil, err
	}
	before, err := Marshal(value)
	if err != nil {
		return nil, err
	}
	return func() ([]byte, error) { return applyChange(saved, before, value) }, nil
}

func copyBytes(saved []byte, value *[]byte) Changes {
	*value = bytes.Clone(saved)
	return func() ([]byte, error) {
		if bytes.Equal(*value, saved) {
			return nil, nil
		}
		// A stage that emptied the data has changed it, so the copy is never nil.
		return append([]byte{}, *value...), nil
	}
}

// applyChange returns saved as a stage has left it, or nil if value encodes as it did before the stage.
func applyChange(saved, before []byte, value any) ([]byte, error) {
	after, err := Marshal(value)
	if err != nil || bytes.Equal(before, after) {
		return nil, err
	}
	return merge(bytes.TrimPrefix(saved, byteOrderMark), before, after), nil
}
