package oslo_test

import (
	"context"
	"fmt"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/oslo"
)

// A consumer that takes the place of a Python server on the topic "engine".
func ExampleServer() {
	create := lateack.NewPipeline("create_stack",
		lateack.Stage[map[string]any]{Name: "create", Run: func(_ context.Context, c *lateack.Cast[map[string]any]) error {
			c.SetResult(fmt.Sprint(c.Data["name"], " for ", c.Meta["user"])) // keyword arguments, and the request context
			return nil
		}})
	_, err := lateack.NewConsumer(lateack.Config{ // then Run it
		BrokerURL: "amqp://localhost", DatabaseURL: "postgres://localhost/ledger",
		Queues: []lateack.Queue{{Name: "engine", Dialect: oslo.Server{Server: "engine-1"}, Pipelines: []lateack.AnyPipeline{create}}},
	})
	fmt.Println(err)
	// Output: <nil>
}
