// Upgradeapp is an application for the upgrade tests, which build it twice:
// against a release and against the checkout. It must compile against both.
//
//	upgradeapp consume NAME        run the pipeline, and sign each row with NAME
//	upgradeapp publish             send a cast for each line of standard input
//	upgradeapp call MESSAGE        send a message, given as JSON, and print its result
//	upgradeapp list                print the queue's casts as JSON Lines
//	upgradeapp cancel ID           cancel a cast
//	upgradeapp cancel-group GROUP  cancel a group
//
// It reads AMQP_URL, DATABASE_URL and UPGRADE_QUEUE. A consumer acts out the
// trouble that a cast's data asks for only if UPGRADE_TROUBLE is set.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/lateack/lateack/ledger"
)

// exitNewerSchema is the exit status after another release has migrated the ledger past this one.
const exitNewerSchema = 3

var (
	brokerURL   = os.Getenv("AMQP_URL")
	databaseURL = os.Getenv("DATABASE_URL")
	queue       = os.Getenv("UPGRADE_QUEUE")
)

func main() {
	var command, argument string
	if len(os.Args) > 1 {
		command = os.Args[1]
	}
	if len(os.Args) > 2 {
		argument = os.Args[2]
	}
	err := run(context.Background(), command, argument)
	if errors.Is(err, ledger.ErrNewerSchema) {
		log.Print(err)
		os.Exit(exitNewerSchema)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, command, argument string) error {
	switch command {
	case "consume":
		return consume(ctx, argument)
	case "publish":
		return publish(ctx)
	case "call":
		return call(ctx, argument)
	}

	operator, err := ledger.Open(databaseURL)
	if err != nil {
		return err
	}
	defer operator.Close()
	switch command {
	case "list":
		err = list(ctx, operator)
	case "cancel":
		_, err = operator.Cancel(ctx, queue, argument)
	case "cancel-group":
		_, err = operator.CancelGroup(ctx, argument)
	default:
		err = fmt.Errorf("unknown command %q", command)
	}
	return err
}

func list(ctx context.Context, operator *ledger.Ledger) error {
	out := json.NewEncoder(os.Stdout)
	for cast, err := range operator.List(ctx, ledger.Filter{Queue: queue, Whole: true}) {
		if err != nil {
			return err
		}
		err = out.Encode(cast)
		if err != nil {
			return err
		}
	}
	return nil
}
