// Command demo shows casts surviving kill -9, a retry and a replay. It needs
// AMQP_URL, and a DATABASE_URL that names an empty database; ./dev demo gives it both.
//
// The consumers and the commands are real processes: this program run again as
// "demo consumer" or "demo publisher". It exits 1 if a figure is not what it should be.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/lateack/lateack/cli"
)

// queueVar passes the demo's queue to the processes that it starts.
const queueVar = "LATEACK_DEMO_QUEUE"

func main() {
	if os.Getenv(queueVar) != "" && len(os.Args) > 2 {
		os.Args = os.Args[1:]
		os.Exit(child())
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "\nTHE DEMO FAILED:", err)
		os.Exit(1)
	}
}

func child() int {
	if os.Args[0] == "publisher" {
		return cli.Publisher()
	}
	if os.Args[1] == "run" {
		go func() { // the demo holds standard input open, so no consumer outlives it
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(1)
		}()
	}
	cfg, err := tipsConfig(os.Getenv(queueVar))
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return cli.Consumer(cfg)
}
