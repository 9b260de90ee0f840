package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lateack/lateack/ledger"
)

func deadCommand(s servers) *cobra.Command {
	c := &cobra.Command{
		Use:   "dead",
		Short: "Inspect, replay and discard dead letters",
		Long: `Inspect, replay and discard dead letters: casts that could not finish, kept whole
in the ledger with their stage and cause. Inspecting them changes nothing.`,
		Example: `  consumer dead list --queue tips
  consumer dead replay --queue tips --stage send`,
	}
	c.AddCommand(
		onLetters(s, printList, false, &cobra.Command{
			Use:     "list --queue Q [ID... | filters]",
			Short:   "List dead letters, oldest first",
			Example: "  consumer dead list --queue tips --method tip.send",
		}),
		onLetters(s, showLetters, true, &cobra.Command{
			Use:     "show --queue Q ID... | filters | --all",
			Short:   "Show dead letters with their cause, data and history",
			Example: "  consumer dead show --queue tips tip-17",
		}),
		onLetters(s, replayLetters, true, &cobra.Command{
			Use:   "replay --queue Q ID... | filters | --all",
			Short: "Resume dead letters at the stage that failed",
			Long: `Resume dead letters at the stage that failed, with the data saved before it and
a fresh retry budget. An interrupted replay loses nothing; run it again for the rest.`,
			Example: `  consumer dead replay --queue tips tip-17 tip-18
  consumer dead replay --queue tips --stage send --limit 100`,
		}),
		onLetters(s, discardLetters, true, &cobra.Command{
			Use:     "discard --queue Q ID... | filters | --all",
			Short:   "End dead letters as cancelled, and delete their data for good",
			Example: "  consumer dead discard --queue tips tip-17",
		}))
	return c
}

// A letterAction does something with the dead letters that a filter matches.
type letterAction func(context.Context, *ledger.Ledger, *printer, ledger.Filter) error

// onLetters makes c select dead letters by id or by filter, and act on them.
// With explicit, selecting every letter takes --all.
func onLetters(s servers, act letterAction, explicit bool, c *cobra.Command) *cobra.Command {
	f := ledger.Filter{State: ledger.Dead}
	queueFlag(c, &f.Queue)
	filters, p := filterFlags(c, &f), newPrinter(c)
	all := c.Flags().Bool("all", false, "every dead letter of the queue")
	c.ValidArgsFunction = cobra.NoFileCompletions
	c.Args = func(c *cobra.Command, ids []string) error {
		filtered := slices.ContainsFunc(filters, c.Flags().Changed)
		switch {
		case len(ids) > 0 && (filtered || *all || f.Limit != 0):
			return errors.New("ids cannot be combined with filters, --limit or --all")
		case len(ids) == 0 && explicit && !filtered && !*all:
			return errors.New("say which letters: give ids, a filter such as --stage, or --all")
		}
		return checkLimit(c, f)
	}
	c.RunE = s.withLedger(func(ctx context.Context, l *ledger.Ledger, ids []string) error {
		if len(ids) == 0 {
			return act(ctx, l, p, f)
		}
		found, err := statesOf(ctx, l, f.Queue, ids)
		if err != nil {
			return err
		}
		var problems []error
		for _, id := range ids {
			switch state, ok := found[id]; {
			case !ok:
				problems = append(problems, errors.New(unknownCast(f.Queue, id)))
			case state != ledger.Dead:
				problems = append(problems, fmt.Errorf("%q is not a dead letter: it is %s", id, state))
			default:
				f.IDs = append(f.IDs, id)
			}
		}
		if f.IDs != nil {
			problems = append(problems, act(ctx, l, p, f))
		}
		return errors.Join(problems...)
	})
	return c
}

// statesOf returns the states of those of the casts that the ledger has.
func statesOf(ctx context.Context, l *ledger.Ledger, queue string, ids []string) (map[string]ledger.State, error) {
	casts, err := collect(ctx, l, ledger.Filter{Queue: queue, IDs: ids})
	found := map[string]ledger.State{}
	for _, c := range casts {
		found[c.ID] = c.State
	}
	return found, err
}

func showLetters(ctx context.Context, l *ledger.Ledger, p *printer, f ledger.Filter) error {
	f.Whole = true
	return printEach(ctx, l, p, f, func(c ledger.Cast, first bool) error {
		if !first && !p.json {
			p.row()
		}
		if err := printCast(ctx, l, p, c); err != nil {
			return err
		}
		return p.flush() // a letter can be megabytes
	})
}

func replayLetters(ctx context.Context, l *ledger.Ledger, p *printer, f ledger.Filter) error {
	n, err := l.Replay(ctx, f, ledger.ReplayOptions{})
	if err := p.report("replayed", n, "dead letter", err); err != nil || f.IDs != nil || f.Limit > 0 && n == f.Limit {
		return err
	}
	skipped := 0
	for c, err := range l.List(ctx, f) {
		if err != nil {
			return err
		} else if c.ReusedID != "" {
			skipped++
		}
	}
	if skipped > 0 {
		note("Skipped %s that reused another cast's id. To replay one, name it.", count(skipped, "letter"))
	}
	return nil
}

func discardLetters(ctx context.Context, l *ledger.Ledger, p *printer, f ledger.Filter) error {
	n, err := l.Discard(ctx, f)
	return p.report("discarded", n, "dead letter", err)
}
