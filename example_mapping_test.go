package lateack_test

import (
	"fmt"

	"github.com/lateack/lateack"
)

// A rule for messages is a plain func, so a test can call it.
func ExampleMapping() {
	queue := lateack.Queue{Name: "orders"}
	queue.Message = func(in lateack.Incoming) (lateack.Mapping, error) {
		var event struct {
			ID string `json:"event_id"`
		}
		err := in.Unmarshal(&event)
		return lateack.Mapping{Method: in.RoutingKey, ID: event.ID}, err
	}

	mapping, err := queue.Message(lateack.Incoming{RoutingKey: "order.created", Body: []byte(`{"event_id": "e1"}`)})
	fmt.Println(mapping.Method, mapping.ID, err)
	// Output: order.created e1 <nil>
}
