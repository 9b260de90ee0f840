// Command bench measures lateack beside a bare AMQP consumer, River, DBOS and Celery,
// on the servers in AMQP_URL and DATABASE_URL. Run it as ./dev bench, which provides
// both. It creates databases of its own on that Postgres, and drops them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	var err error
	if spec := os.Getenv(workerVar); spec != "" {
		err = workerMain(ctx, spec)
	} else {
		err = run(ctx, parseOptions())
	}
	stop()
	if err != nil {
		say("%v", err)
		os.Exit(1)
	}
}

func say(format string, args ...any) { fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...) }

func run(ctx context.Context, o options) (err error) {
	if o.write || o.render { // fails now, not after the measuring, if the page has no place for the results
		if err := publish(nil); err != nil || o.render {
			return err
		}
	}
	r, err := connect(ctx)
	if err != nil {
		return err
	}
	defer r.broker.Close()
	prof := &profiler{path: o.cpuprofile}
	defer func() { err = errors.Join(err, prof.save()) }()

	all := results{}
	for _, s := range o.scenarios {
		if all[s.name], err = r.measure(ctx, s, prof); err != nil {
			return err
		}
		if o.write {
			if err := publish(all); err != nil {
				return err
			}
		}
	}
	if o.json {
		return all.printMedians(os.Stdout)
	}
	_, err = fmt.Print(all.markdown())
	return err
}

// measure lets a scenario's entrants take turns. The order is reversed in every
// other round, so that none always follows the same one.
func (r *rig) measure(ctx context.Context, s scenario, prof *profiler) (*result, error) {
	res := &result{Machine: r.machine, Figures: map[string]figure{}}
	entrants := slices.Clone(s.entrants)
	defer r.dropKept()
	for round := range s.rounds {
		for _, e := range entrants {
			t := &turn{rig: r, entrant: e, result: res, label: fmt.Sprintf("%s %d/%d", s.name, round+1, s.rounds)}
			if e.contender == "lateack" {
				t.profiler = prof
			}
			if err := t.take(ctx); err != nil {
				return nil, fmt.Errorf("%s, %s: %w", t.label, e.name, err)
			}
		}
		slices.Reverse(entrants)
	}
	return res, nil
}
