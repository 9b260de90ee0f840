package lateack

import (
	"bytes"
	"encoding/json"
	"reflect"
	"sync"
	"time"
)

// A flat type has no pointer, slice, map or interface. Assignment copies it and
// == compares it, so stages that leave it as it is need no JSON work.

// A flatCopy is a record's data, decoded, out of the handlers' reach.
type flatCopy struct {
	of    []byte
	value any
}

// decodeFlat is decode for a flat type.
func decodeFlat[T any](r *record, data *T) (changes func() ([]byte, error), err error) {
	saved, ok := r.flat.value.(*T)
	if !ok || !bytes.Equal(r.flat.of, r.data) {
		if saved = new(T); json.Unmarshal(r.data, saved) != nil { // the slower way forgives a BOM, and explains
			saved = new(T)
			if err := unmarshal(r.data, saved); err != nil {
				return nil, err
			}
		}
		r.flat = flatCopy{r.data, saved}
	}
	*data = *saved
	return func() ([]byte, error) {
		if any(*data) == any(*saved) {
			return nil, nil
		}
		before, err := marshal(saved)
		if err != nil {
			return nil, err
		}
		return r.changed(before, data)
	}, nil
}

var flatTypes sync.Map // of reflect.Type to bool

func isFlat(t reflect.Type) bool {
	if known, ok := flatTypes.Load(t); ok {
		return known.(bool)
	}
	flat := t.Kind() <= reflect.Float64 || t.Kind() == reflect.String || t == reflect.TypeFor[time.Time]()
	switch {
	case t.Kind() == reflect.Array:
		flat = isFlat(t.Elem())
	case t.Kind() == reflect.Struct && !flat:
		flat = true
		for field := range t.Fields() {
			flat = flat && isFlat(field.Type)
		}
	}
	flatTypes.Store(t, flat)
	return flat
}
