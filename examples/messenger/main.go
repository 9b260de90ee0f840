// Command messenger is what surrounds the ao Messenger Unit in lateack.yaml.
//
// With no arguments it runs the unit on a stand-in network. With arguments it is the consumer command.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/cli"
)

func main() {
	var err error
	switch {
	case len(os.Args) > 1:
		os.Exit(cli.Consumer(lateack.Config{}))
	default:
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		defer stop()
		err = demo(ctx)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "messenger:", err)
		os.Exit(1)
	}
}
