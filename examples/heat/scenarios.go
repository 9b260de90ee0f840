package main

import (
	"context"
	"fmt"
)

type scenario struct {
	name, story string
	run         func(ctx context.Context, c *cloud, stack string) error
}

var scenarios = []scenario{
	{"kill-everything", "kill -9 both consumers and both heat-engines", eightResources(killEverything)},
	{"kill-lateack", "kill -9 both consumers, and leave the heat-engines alone", eightResources(killConsumers)},
	{"kill-python", "kill -9 both heat-engines, and leave the consumers alone", eightResources(killPythons)},
	{"rolling-restart", "stop and start one engine, and then the other", eightResources(restartInTurn)},
	{"graph", "kill everything halfway through a stack with dependencies, and halfway through its delete", graph},
}

// A fault ends the engines' processes, and starts whichever do not come back by themselves.
type fault func(context.Context, *cloud) error

// eightResources brings on a fault when the four slots are full, and Heat has cast the other four resources.
func eightResources(bringOn fault) func(context.Context, *cloud, string) error {
	return func(ctx context.Context, c *cloud, stack string) error {
		if err := create(ctx, c, stack, "templates/eight.yaml"); err != nil {
			return err
		}
		if err := c.awaitWork(ctx, 4, 4); err != nil {
			return err
		}
		if err := bringOn(ctx, c); err != nil {
			return err
		}
		return c.awaitStack(ctx, stack, "CREATE_COMPLETE")
	}
}

func graph(ctx context.Context, c *cloud, stack string) error {
	// Only the two servers are ever in progress together.
	killHalfway := func(want string) error {
		if err := c.awaitWork(ctx, 2, 0); err != nil {
			return err
		}
		if err := killEverything(ctx, c); err != nil {
			return err
		}
		return c.awaitStack(ctx, stack, want)
	}
	if err := create(ctx, c, stack, "templates/graph.yaml"); err != nil {
		return err
	}
	if err := killHalfway("CREATE_COMPLETE members=net-left+net-right"); err != nil {
		return err
	}
	if _, err := c.ask("delete", stack); err != nil {
		return err
	}
	return killHalfway("DELETE_COMPLETE")
}

func create(ctx context.Context, c *cloud, stack, template string) error {
	if err := c.awaitEngines(ctx, len(c.engines)); err != nil {
		return err
	}
	_, err := c.ask("create", stack, template)
	return err
}

func killEverything(ctx context.Context, c *cloud) error {
	for _, e := range c.engines {
		python, err := e.python()
		if err != nil {
			return err
		}
		_ = e.consumer.Process.Kill() // first, or it would see Python die and record that
		_ = python.Kill()             // it may have died with its consumer already
		e.killConsumer()
	}
	say("killed everything")
	return startAgain(ctx, c)
}

func killConsumers(ctx context.Context, c *cloud) error {
	for _, e := range c.engines {
		python, err := e.python()
		if err != nil {
			return err
		}
		e.killConsumer()
		if err := await(ctx, "heat-engine to die with its consumer", func() (bool, error) { return isDead(python), nil }); err != nil {
			return err
		}
	}
	say("killed the consumers, and their heat-engines died with them")
	return startAgain(ctx, c)
}

// startAgain first shows that the broker has every cast that was unfinished.
func startAgain(ctx context.Context, c *cloud) error {
	if err := c.awaitEngines(ctx, 0); err != nil {
		return err
	}
	casts, err := c.queue(workerTopic)
	if err != nil {
		return err
	}
	say(fmt.Sprint(casts.Messages, " casts are on the broker; starting the engines again"))
	for _, e := range c.engines {
		if err := e.start(); err != nil {
			return err
		}
	}
	return nil
}

func killPythons(_ context.Context, c *cloud) error {
	for _, e := range c.engines {
		python, err := e.python()
		if err != nil {
			return err
		}
		if err := python.Kill(); err != nil {
			return err
		}
	}
	say("killed the heat-engines; their consumers start new ones")
	return nil
}

func restartInTurn(ctx context.Context, c *cloud) error {
	for _, e := range c.engines {
		if err := e.stop(); err != nil {
			return fmt.Errorf("stop %s: %w", e.name, err)
		}
		if err := e.start(); err != nil {
			return err
		}
		if err := c.awaitEngines(ctx, len(c.engines)); err != nil {
			return err
		}
		say("restarted " + e.name)
	}
	return nil
}
