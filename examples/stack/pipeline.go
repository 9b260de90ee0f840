package main

import (
	"context"
	"errors"
	"time"

	"github.com/lateack/lateack"
)

// Template lists, for each resource, those that must be ready before it starts.
type Template map[string][]string

// Resource is the data of one cast. The create stage fills in CloudID.
type Resource struct{ Name, CloudID string }

type (
	cast  = lateack.Cast[Resource]
	stage = lateack.Stage[Resource]
)

// launch casts the whole graph at once, in any order: the ledger holds each
// resource until its predecessors are done. Calling it again changes nothing.
func launch(ctx context.Context, publisher *lateack.Publisher, stack string, template Template) error {
	var casts []lateack.Message
	for name, needs := range template {
		m := lateack.Message{ID: stack + "/" + name, Method: "check_resource", Group: stack}
		m.Data = Resource{Name: m.ID}
		for _, need := range needs {
			m.After = append(m.After, stack+"/"+need)
		}
		casts = append(casts, m)
	}
	return publisher.CastMany(ctx, casts)
}

// resources returns the queue that builds resources.
func resources(queue string, api cloud) lateack.Queue {
	check := lateack.NewPipeline("check_resource",
		stage{Name: "create", Timeout: 5 * time.Minute, Run: func(ctx context.Context, c *cast) (err error) {
			// c.After holds the predecessors' results, which are their addresses.
			c.Data.CloudID, err = api.create(ctx, order{Name: c.Data.Name, Inputs: c.After}, c.IdempotencyKey())
			return err
		}},
		stage{Name: "wait", Timeout: 30 * time.Second, Run: func(ctx context.Context, c *cast) error {
			status, err := api.status(ctx, c.Data.CloudID)
			switch {
			case err != nil:
				return err
			case status.State == "building":
				// No slot or delivery is held meanwhile, so a resource may take
				// longer than the broker's consumer timeout.
				return lateack.Snooze(250 * time.Millisecond)
			case status.State != "ready":
				return lateack.Fail(errors.New("the resource is " + status.State)) // cancels all that needs it
			}
			c.SetResult(status.Address)
			return nil
		}},
	)
	check.Retry = lateack.Retry{Initial: 100 * time.Millisecond, Max: time.Second}
	return lateack.Queue{Name: queue, Slots: 4, Pipelines: []lateack.AnyPipeline{check}}
}
