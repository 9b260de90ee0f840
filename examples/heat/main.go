// Command heat runs two unmodified heat-engines behind lateack, and kills them while
// they work. Run it from the repository's root, on Linux. Its arguments name the
// scenarios to run, and the default is all of them.
//
// "heat run ..." is the consumer command, which is how it starts each engine.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/cli"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == "run" {
		os.Exit(cli.Consumer(lateack.Config{}))
	}
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "heat:", err)
		os.Exit(1)
	}
}

func run(chosen []string) error {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no scenario %q; there are %q", name, names)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	logs, err := os.MkdirTemp("", "lateack-heat-")
	if err != nil {
		return err
	}
	fmt.Println("starting RabbitMQ, Postgres and two engines; their logs are in", logs, "until all has passed")
	if err := runScenarios(ctx, chosen, logs); err != nil {
		return err
	}
	return os.RemoveAll(logs)
}

func runScenarios(ctx context.Context, chosen []string, logs string) error {
	c := &cloud{logs: logs}
	defer c.close()
	if err := c.start(ctx); err != nil {
		return err
	}
	for _, s := range scenarios {
		if len(chosen) > 0 && !slices.Contains(chosen, s.name) {
			continue
		}
		fmt.Printf("\n%s: %s\n", s.name, s.story)
		if err := s.run(ctx, c, s.name); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}
