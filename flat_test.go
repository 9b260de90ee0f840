package lateack

import (
	"errors"
	"reflect"
	"testing"
	"time"
)

func TestOnlyTypesThatAssignmentCopiesAreFlat(t *testing.T) {
	type tip struct {
		To   [2]string
		At   time.Time
		Item item
	}
	for value, want := range map[any]bool{
		new(tip): true, new(int): true, new(order): false, new(any): false, new(*item): false,
		new([1][]int): false, new(struct{ hidden map[int]int }): false,
	} {
		if got := isFlat(reflect.TypeOf(value).Elem()); got != want {
			t.Errorf("%T: flat is %v", value, got)
		}
	}
}

func TestAFlatValueIsFreshForEachTry(t *testing.T) {
	type tip struct {
		N       int    `json:"n"`
		Scratch string `json:"-"`
	}
	r := &record{data: []byte("\uFEFF" + `{"n": 1, "new": 2}`)}
	for i, try := range []struct {
		sees, sets tip
		err        error
		saved      string
	}{
		{sees: tip{N: 1}, sets: tip{N: 1}},
		{sees: tip{N: 1}, sets: tip{N: 5}, err: errors.New("a failed try")},
		{sees: tip{N: 1}, sets: tip{N: 1, Scratch: "not in the JSON"}},
		{sees: tip{N: 1}, sets: tip{N: 7}, saved: `{"n":7,"new":2}`},
		{sees: tip{N: 7}, sets: tip{N: 7}},
	} {
		var saw tip
		did, err := visit(r, func(c *Cast[tip]) error { saw, c.Data = c.Data, try.sets; return try.err })
		if saw != try.sees || !errors.Is(err, try.err) || string(did.data) != try.saved {
			t.Fatalf("try %d saw %v and saved %q (%v); want %+v", i+1, saw, did.data, err, try)
		}
		if did.data != nil {
			r.data = did.data
		}
	}
}
