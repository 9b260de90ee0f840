package payload

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

type (
	object = map[string]json.RawMessage
	array  = []json.RawMessage
)

// versions is one JSON value three times: as it was saved, and as the Go type
// encodes it before and after a stage.
type versions[T any] struct{ saved, before, after T }

// merge applies a stage's change to saved, the JSON that it was decoded from.
// What the Go type does not know or did not change stays as it was saved.
func merge(saved, before, after json.RawMessage) json.RawMessage {
	if bytes.Equal(before, after) {
		return saved
	}
	if bytes.Equal(saved, before) { // it has nothing that the Go type lacks
		return after
	}
	objects, ok := decodeVersions[object](saved, before, after)
	if ok && objects.saved != nil && objects.after != nil {
		return encodeMerged(mergeObjects(objects.saved, objects.before, objects.after))
	}
	arrays, ok := decodeVersions[array](saved, before, after)
	if ok && arrays.after != nil && len(arrays.saved) == len(arrays.before) {
		return encodeMerged(mergeArrays(arrays.saved, arrays.before, arrays.after))
	}
	return after
}

func decodeVersions[T any](saved, before, after []byte) (v versions[T], ok bool) {
	ok = json.Unmarshal(after, &v.after) == nil &&
		json.Unmarshal(before, &v.before) == nil &&
		json.Unmarshal(saved, &v.saved) == nil
	return v, ok
}

func encodeMerged(merged any) json.RawMessage {
	text, _ := Marshal(merged) // every part is valid JSON
	return text
}

func foldCase(name string) string { return strings.ToLower(strings.ToUpper(name)) }

func mergeObjects(saved, before, after object) object {
	// encoding/json matches a field whatever its case, so a saved "Total" feeds the
	// field "total". If that field changed and "Total" stayed, it could win over
	// the new value at the next decoding.
	otherSpellings := map[string][]string{}
	for name := range saved {
		if before[name] == nil && after[name] == nil {
			folded := foldCase(name)
			otherSpellings[folded] = append(otherSpellings[folded], name)
		}
	}
	fields := object{}
	maps.Copy(fields, before)
	maps.Copy(fields, after)
	for name := range fields {
		value := after[name]
		if bytes.Equal(before[name], value) {
			continue
		}
		others := otherSpellings[foldCase(name)]
		edited := before[name] != nil && value != nil
		if edited && saved[name] == nil && len(others) == 1 {
			saved[others[0]] = merge(saved[others[0]], before[name], value)
			continue
		}
		if edited && saved[name] != nil && len(others) == 0 {
			value = merge(saved[name], before[name], value)
		}
		for _, other := range others {
			delete(saved, other)
		}
		if value == nil {
			delete(saved, name)
		} else {
			saved[name] = value
		}
	}
	return saved
}

// mergeArrays takes an array of the same length to be edited in place, unless it
// was only reordered. Otherwise it follows unchanged elements wherever they went.
func mergeArrays(saved, before, after array) array {
	sameLength := len(before) == len(after)
	stayed := func(i int) bool { return sameLength && bytes.Equal(before[i], after[i]) }

	movedFrom := map[string][]int{}
	for i, element := range before {
		if !stayed(i) {
			movedFrom[string(element)] = append(movedFrom[string(element)], i)
		}
	}
	merged := slices.Clone(after)
	edited := false
	for i, element := range after {
		from := movedFrom[string(element)]
		switch {
		case stayed(i):
			merged[i] = saved[i]
		case len(from) > 0:
			merged[i] = saved[from[0]]
			movedFrom[string(element)] = from[1:]
		default:
			edited = true
		}
	}
	if edited && sameLength {
		for i, element := range after {
			merged[i] = merge(saved[i], before[i], element)
		}
	}
	return merged
}
