package lateack

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// merge applies a stage's change to saved, the JSON that it was decoded from.
// before and after are the Go value's encodings around the stage. What the Go
// type does not know or did not change stays as it was saved.
func merge(saved, before, after json.RawMessage) json.RawMessage {
	if bytes.Equal(before, after) {
		return saved
	} else if bytes.Equal(saved, before) { // it has nothing that the Go type lacks
		return after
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
