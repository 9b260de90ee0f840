package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/ledger"
)

// A replay is what the command line says of one.
type replay struct {
	ledger.ReplayOptions
	data string
	raw  bool
}

func replayCommand(s servers) *cobra.Command {
	r := &replay{}
	c := chosenLetters.bind(s, r.run, &cobra.Command{
		Use:   "replay --queue Q ID... | filters | --all",
		Short: "Resume dead letters at the stage that failed",
		Long: `Resume dead letters at the stage that failed, with the data saved before it and
a fresh retry budget.

It sends five, and widens while they succeed. If half of a wave fail again, or
nothing is consuming, it stops, says why and exits 1. Stopping or interrupting
it loses nothing: run it again for the rest.`,
		Example: `  consumer dead replay --queue tips --cause 5d41402a --rate 200
  consumer dead replay --queue tips --stage send --since 2h --dry-run
  consumer dead replay --queue tips tip-17 --from check --data @mended.json`,
		Args: r.check,
	})
	flags := c.Flags()
	flags.StringVar(&r.From, "from", "", "resume at this `stage`, not at the one that failed")
	flags.StringVar(&r.data, "data", "", "replace one letter's saved data with this `JSON`, @FILE, or @- for standard input")
	flags.BoolVar(&r.raw, "raw", false, "take --data as it is, even if it is not JSON")
	flags.Float64Var(&r.Rate, "rate", 0, "send at most `n` letters a second")
	flags.BoolVar(&r.Force, "force", false, "send every letter without watching how the first ones fare")
	flags.BoolVar(&r.DryRun, "dry-run", false, "only count the letters")
	return c
}

func (r *replay) check(c *cobra.Command, ids []string) error {
	if err := checkRate(c, r.Rate); err != nil {
		return err
	}
	switch {
	case r.data != "" && len(ids) != 1:
		return errors.New("--data replaces the data of one letter, so it takes exactly one id")
	case r.raw && r.data == "":
		return errors.New("--raw needs --data")
	}
	return nil
}

func (r *replay) run(ctx context.Context, l *ledger.Ledger, p *printer, f ledger.Filter) error {
	if r.data != "" {
		if err := r.readData(ctx, f.Queue); err != nil {
			return err
		}
		note("Warning: the cast keeps its idempotency keys. A service that has seen one may answer as it did then, and ignore the new data.")
	}
	if r.From != "" {
		note("Warning: stages that run again repeat their SQL and follow-ups, with the latest data and their old idempotency keys.")
	}
	if err := r.warnAboutEndings(ctx, l, f); err != nil {
		return err
	}
	if r.DryRun {
		did, err := l.Replay(ctx, f, r.ReplayOptions)
		if err != nil {
			return err
		}
		p.print(map[string]int{"would_replay": did.Sent}, func() { p.row("would replay " + count(did.Sent, "dead letter")) })
		return errors.Join(p.flush(), skipped(f, did))
	}

	var sent, total atomic.Int64
	r.Progress = func(n, of int) { sent.Store(int64(n)); total.Store(int64(of)) }
	stop := watchReplay(&sent, &total, r.Force)
	did, err := l.Replay(ctx, f, r.ReplayOptions)
	stop()
	n, left := did.Sent, int(total.Load())-did.Sent
	if err != nil && total.Load() == 0 {
		return err
	}
	if failed := p.report("replayed", n, "dead letter", nil); err != nil {
		return errors.Join(unfinished(ctx, err, f, left), failed)
	} else if failed != nil {
		return failed
	}
	if n > 0 && !p.json {
		note("A replayed letter is back in its queue, and may not have finished yet: see status.")
	}
	return skipped(f, did)
}

// warnAboutEndings tells of the letters whose replay may not do what the operator expects.
func (r *replay) warnAboutEndings(ctx context.Context, l *ledger.Ledger, f ledger.Filter) error {
	announced, undoing := 0, 0
	for c, err := range l.List(ctx, f) {
		switch {
		case err != nil:
			return err
		case c.Undoing:
			undoing++
		case c.OnDeadSent:
			announced++
		}
	}
	if announced > 0 {
		note("Warning: on_dead has already sent its follow-ups for %s. A replay does not take those back.", count(announced, "letter"))
	}
	if undoing > 0 {
		note("The undo of %s has begun. A replay goes on undoing, and runs no stage.", count(undoing, "letter"))
	}
	return nil
}

// readData takes the edited data by the rules for a new cast's.
func (r *replay) readData(ctx context.Context, queue string) error {
	flags := messageFlags{raw: r.raw}
	flags.Queue = queue
	m, err := flags.message(ctx, r.data)
	switch data := m.Data.(type) {
	case json.RawMessage:
		r.Data = data
	case []byte:
		r.Data = append([]byte{}, data...) // nil would keep the old data
	}
	return err
}

// unfinished adds to the reason for a replay's stop what is left and how to go on.
func unfinished(ctx context.Context, err error, f ledger.Filter, left int) error {
	again := "run the command again"
	if f.Limit > 0 {
		again += fmt.Sprintf(" with --limit %d", left)
	}
	rest := count(left, "letter") + " not sent"
	switch {
	case errors.Is(err, ledger.ErrReplayStopped):
		return fmt.Errorf("%w\n%s: once that is mended, %s, or add --force to send them regardless", err, rest, again)
	case ctx.Err() != nil:
		return fmt.Errorf("%w\n%s: to continue, %s", errInterrupted, rest, again)
	}
	return fmt.Errorf("%w\nup to %s: to continue, %s", err, rest, again)
}

// watchReplay reports progress until stop is called: in place on a terminal, and elsewhere as a line now and then.
func watchReplay(sent, total *atomic.Int64, forced bool) (stop func()) {
	line, every := progress{on: isTerminal(os.Stderr)}, 5*time.Second
	if line.on {
		every = 200 * time.Millisecond
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer line.clear()
		for last, moved := int64(0), time.Now(); outage.Sleep(ctx, every); {
			n := sent.Load()
			text := fmt.Sprintf("%d of %d letters sent", n, total.Load())
			if n != last {
				last, moved = n, time.Now()
			} else if n > 0 && !forced && time.Since(moved) > 2*time.Second {
				text += "; waiting to see how they fare"
			}
			if total.Load() == 0 {
				continue
			} else if line.on {
				line.write(text)
			} else {
				note("%s", text)
			}
		}
	})
	return func() { cancel(); watcher.Wait() }
}

// skipped tells of the letters that a replay left out: as an error, if they were named.
func skipped(f ledger.Filter, did ledger.Replayed) error {
	switch letters := count(did.Skipped, "letter"); {
	case did.Skipped == 0:
	case f.IDs != nil:
		return fmt.Errorf("skipped %s, cancelled or past the deadline: a replay would only delete the data. To run one, export it and cast it under a new id", letters)
	default:
		note("Skipped %s: cancelled, past the deadline, or with a reused id. To replay one that reused another cast's id, name it.", letters)
	}
	return nil
}
