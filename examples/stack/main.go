// Command stack builds a graph of slow cloud resources, each once and in order.
//
// With no arguments it builds one stack on a stand-in cloud and cancels another.
// With arguments it is the consumer command, for QUEUE and CLOUD_URL.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/cli"
)

func main() {
	if len(os.Args) > 1 {
		queue := resources(cmp.Or(os.Getenv("QUEUE"), "resources"), cloud(os.Getenv("CLOUD_URL")))
		os.Exit(cli.Consumer(lateack.Config{Queues: []lateack.Queue{queue}}))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := demo(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "stack:", err)
		os.Exit(1)
	}
}
