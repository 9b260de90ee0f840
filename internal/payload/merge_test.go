package payload

import (
	"encoding/json"
	"reflect"
	"testing"
)

type order struct {
	Total float64        `json:"total"`
	Note  string         `json:"note,omitempty"`
	Items []item         `json:"items,omitempty"`
	Tags  map[string]any `json:"tags,omitempty"`
}

type item struct {
	N int `json:"n"`
}

func save(saved string, change func(*order)) (string, error) {
	var value order
	changes, err := Decode([]byte(saved), &DecodeCache{}, &value)
	if err != nil {
		return "", err
	}
	change(&value)
	data, err := changes()
	return string(data), err
}

func TestSavingKeepsWhatTheTypeDoesNotKnow(t *testing.T) {
	for _, c := range []struct {
		name, saved string
		change      func(*order)
		want        string
	}{
		{"no change writes nothing", `{"total":1,"new":2}`, func(*order) {}, ``},
		{"exact numbers", `{"total":0.10000000000000000001,"new":1e400}`, func(o *order) { o.Note = "<" },
			`{"new":1e400,"note":"<","total":0.10000000000000000001}`},
		{"a cleared field goes", `{"total":1,"note":"x","new":2}`, func(o *order) { o.Note = "" }, `{"new":2,"total":1}`},
		{"another case", `{"Total":1}`, func(o *order) { o.Total = 2 }, `{"Total":2}`},
		{"a BOM", "\uFEFF" + `{"total":1,"new":2}`, func(o *order) { o.Total = 2 }, `{"new":2,"total":2}`},
		{"a changed element", `{"total":1,"items":[{"n":1,"a":1},{"n":2,"b":2}]}`, func(o *order) { o.Items[1].N = 3 },
			`{"items":[{"n":1,"a":1},{"b":2,"n":3}],"total":1}`},
		{"an edit that equals a neighbour", `{"items":[{"n":1,"to":"a"},{"n":0,"to":"b"}]}`, func(o *order) { o.Items[1].N = 1 },
			`{"items":[{"n":1,"to":"a"},{"n":1,"to":"b"}]}`},
		{"moved elements", `{"total":1,"items":[{"n":1,"a":1},{"n":2,"b":2}]}`, func(o *order) { o.Items = []item{{2}, {5}, {1}} },
			`{"items":[{"n":2,"b":2},{"n":5},{"n":1,"a":1}],"total":1}`},
	} {
		if got, err := save(c.saved, c.change); err != nil || got != c.want {
			t.Errorf("%s: got %s (%v), want %s", c.name, got, err, c.want)
		}
	}
}

// Whatever was saved, the next stage decodes what this one left.
func FuzzSavingRoundTrips(f *testing.F) {
	f.Add(`{"total":1,"x":[1],"items":[{"n":1,"y":2}],"tags":{"a":{"b":1}}}`, `{"note":"n","items":[{"n":2}],"tags":{"A":1}}`)
	f.Add(`{"Note":"a","NOTE":"b","note":"c"}`, `{}`)
	f.Add(`null`, `{"total":2}`)
	f.Fuzz(func(t *testing.T, saved, next string) {
		var left, decoded order
		if Unmarshal([]byte(next), &left) != nil {
			return
		}
		got, err := save(saved, func(o *order) { *o = left })
		if err != nil || got == "" {
			return
		}
		want, _ := json.Marshal(left)
		if err := Unmarshal([]byte(got), &decoded); err != nil {
			t.Fatal(err)
		}
		if again, _ := json.Marshal(decoded); !reflect.DeepEqual(again, want) {
			t.Errorf("saved %s, which decodes as %s, want %s", got, again, want)
		}
	})
}
