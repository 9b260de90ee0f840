package cli_test

import (
	"context"
	"os"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/cli"
)

// This is the whole main function of a binary that runs its own pipeline and has every operator command.
func ExampleConsumer() {
	send := lateack.NewPipeline("tip.send",
		lateack.Stage[any]{Name: "send", Run: func(context.Context, *lateack.Cast[any]) error { return nil }})

	os.Exit(cli.Consumer(lateack.Config{
		Queues: []lateack.Queue{{Name: "tips", Pipelines: []lateack.AnyPipeline{send}}},
	}))
}
