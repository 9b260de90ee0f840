// Command chaos runs real consumer processes on private servers under a seeded
// schedule of faults, and audits what they did. See docs/chaos.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type options struct {
	seed                uint64
	casts, rate, faults int
	cluster             bool
	only, mutant        string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status, err := command(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
	}
	os.Exit(status)
}

// The exit statuses.
const (
	passed = iota
	violated
	misused
	broken // the run could not be carried out
)

func command(ctx context.Context, args []string) (int, error) {
	parts := map[string]func(context.Context) error{consumeCommand: consume, hostCommand: host}
	if len(args) == 1 && parts[args[0]] != nil {
		if err := parts[args[0]](ctx); err != nil {
			return broken, err
		}
		return passed, nil
	}
	var o options
	flags := flag.NewFlagSet("./dev chaos", flag.ContinueOnError)
	flags.Uint64Var(&o.seed, "seed", 0, "fixes the casts and the schedule of faults (default: random)")
	flags.IntVar(&o.casts, "casts", 20000, "publish at least this many casts")
	flags.IntVar(&o.rate, "rate", 300, "casts a second")
	flags.IntVar(&o.faults, "faults", 30, "how many faults")
	flags.BoolVar(&o.cluster, "cluster", false, "use three RabbitMQ nodes")
	flags.StringVar(&o.only, "only", "", "use only these `kinds` of fault, separated by commas")
	flags.StringVar(&o.mutant, "mutant", "", "build the consumers with a `bug`, ack-early or no-fence, to see it caught")
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return passed, nil
	case err != nil:
		return misused, nil // flag has said why
	case flags.NArg() > 0:
		return misused, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.casts < 1 || o.rate < 1 || o.faults < 0:
		return misused, errors.New("-casts and -rate must be positive, and -faults cannot be negative")
	case o.mutant != "" && mutants[o.mutant] == nil:
		return misused, fmt.Errorf("there is no mutant %q; there are ack-early and no-fence", o.mutant)
	}
	if o.seed == 0 {
		o.seed = 1 + rand.Uint64N(1e9)
	}
	steps, err := schedule(o)
	if err != nil {
		return misused, err
	}

	logs, err := os.MkdirTemp("", "lateack-chaos-")
	if err != nil {
		return broken, err
	}
	say("seed %d; the consumers log to %s, which is kept if the run fails", o.seed, logs)
	result, err := execute(ctx, o, steps, logs)
	if err != nil {
		return broken, err
	}
	if result.print(os.Stdout); result.failed() {
		return violated, nil
	}
	_ = os.RemoveAll(logs)
	return passed, nil
}

func say(format string, args ...any) {
	fmt.Fprintf(os.Stderr, time.Now().Format("15:04:05.000 ")+format+"\n", args...)
}
