package payload

import (
	"bytes"
	"encoding/json"
	"reflect"
	"sync"
	"time"
)

// A DecodeCache keeps one cast's decoded data between its stages. It serves types
// with no pointer, slice, map or interface: assignment copies those and ==
// compares them, so a stage that changes nothing needs no JSON work.
type DecodeCache struct {
	saved []byte
	value any // a *T that no handler can reach
}

func decodeCached[T any](saved []byte, cache *DecodeCache, value *T) (Changes, error) {
	original, ok := cache.value.(*T)
	if !ok || !bytes.Equal(cache.saved, saved) {
		var err error
		original, err = decodeNew[T](saved)
		if err != nil {
			return nil, err
		}
		*cache = DecodeCache{saved: saved, value: original}
	}
	*value = *original
	return func() ([]byte, error) {
		if any(*value) == any(*original) {
			return nil, nil
		}
		before, err := Marshal(original)
		if err != nil {
			return nil, err
		}
		return applyChange(saved, before, value)
	}, nil
}

// decodeNew tries json.Unmarshal first, because that is quicker. Our Unmarshal
// also takes a byte order mark, and explains a failure better.
func decodeNew[T any](saved []byte) (*T, error) {
	value := new(T)
	if json.Unmarshal(saved, value) == nil {
		return value, nil
	}
	value = new(T)
	return value, Unmarshal(saved, value)
}

var copiedTypes sync.Map // of reflect.Type to bool

// copiesByAssignment reports whether two variables of a type share nothing after one is assigned to the other.
func copiesByAssignment(t reflect.Type) bool {
	if known, ok := copiedTypes.Load(t); ok {
		return known.(bool)
	}
	var copies bool
	switch {
	case t.Kind() <= reflect.Float64, t.Kind() == reflect.String, t == reflect.TypeFor[time.Time]():
		copies = true
	case t.Kind() == reflect.Array:
		copies = copiesByAssignment(t.Elem())
	case t.Kind() == reflect.Struct:
		copies = true
		for field := range t.Fields() {
			copies = copies && copiesByAssignment(field.Type)
		}
	}
	copiedTypes.Store(t, copies)
	return copies
}
