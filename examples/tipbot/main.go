// Command tipbot pays Nano tips, each exactly once, through a node that fails.
//
// With no arguments it pays some tips on a stand-in node. With arguments it is
// the consumer command, for QUEUE, NODE_URL and the space-separated WORK_PEERS.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/cli"
)

func main() {
	if len(os.Args) > 1 {
		url := os.Getenv("NODE_URL")
		node := nano{url: url, peers: strings.Fields(cmp.Or(os.Getenv("WORK_PEERS"), url))}
		os.Exit(cli.Consumer(lateack.Config{Queues: []lateack.Queue{tips(cmp.Or(os.Getenv("QUEUE"), "tips"), node)}}))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := demo(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "tipbot:", err)
		os.Exit(1)
	}
}
