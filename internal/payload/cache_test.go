package payload

import (
	"reflect"
	"testing"
	"time"
)

func TestOnlyTypesThatAssignmentCopiesAreCached(t *testing.T) {
	type tip struct {
		To   [2]string
		At   time.Time
		Item item
	}
	for value, want := range map[any]bool{
		new(tip): true, new(int): true, new(order): false, new(any): false, new(*item): false,
		new([1][]int): false, new(struct{ hidden map[int]int }): false,
	} {
		if got := copiesByAssignment(reflect.TypeOf(value).Elem()); got != want {
			t.Errorf("%T: cached is %v", value, got)
		}
	}
}

func TestACachedValueIsFreshForEachTry(t *testing.T) {
	type tip struct {
		N       int    `json:"n"`
		Scratch string `json:"-"`
	}
	saved := []byte("\uFEFF" + `{"n": 1, "new": 2}`)
	var cache DecodeCache
	for i, try := range []struct {
		sees, sets tip
		fails      bool
		saves      string
	}{
		{sees: tip{N: 1}, sets: tip{N: 1}},
		{sees: tip{N: 1}, sets: tip{N: 5}, fails: true},
		{sees: tip{N: 1}, sets: tip{N: 1, Scratch: "not in the JSON"}},
		{sees: tip{N: 1}, sets: tip{N: 7}, saves: `{"n":7,"new":2}`},
		{sees: tip{N: 7}, sets: tip{N: 7}},
	} {
		var value tip
		changes, err := Decode(saved, &cache, &value)
		if err != nil || value != try.sees {
			t.Fatalf("try %d saw %v (%v), want %v", i+1, value, err, try.sees)
		}
		value = try.sets
		if try.fails {
			continue
		}
		data, err := changes()
		if err != nil || string(data) != try.saves {
			t.Fatalf("try %d saved %q (%v), want %q", i+1, data, err, try.saves)
		}
		if data != nil {
			saved = data
		}
	}
}
