package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lateack/lateack/ledger"
)

var states = []string{
	string(ledger.Queued), string(ledger.Held), string(ledger.Running), string(ledger.Retrying),
	string(ledger.Dead), string(ledger.Done), string(ledger.Failed), string(ledger.Cancelled),
}

func listCommand(s servers) *cobra.Command {
	var f ledger.Filter
	c := &cobra.Command{
		Use:   "list",
		Short: "List the ledger's casts, oldest first",
		Long: `List the ledger's casts, oldest first, with why each waits or what went wrong.
A cast that no consumer has taken yet is on the broker, and not listed.`,
		Example: `  consumer list --queue tips --state retrying
  consumer list --group stack-7 --json`,
		Args: cobra.MatchAll(noArgs, func(c *cobra.Command, _ []string) error {
			if f.State != "" && !slices.Contains(states, string(f.State)) {
				return fmt.Errorf("--state is %q; it must be one of %s", f.State, strings.Join(states, ", "))
			}
			return checkFilter(c, f)
		}),
	}
	c.Flags().StringVarP(&f.Queue, "queue", "q", "", "only casts of the queue of this `name`")
	c.Flags().StringVar((*string)(&f.State), "state", "", "only casts in this `state`: "+strings.Join(states, ", "))
	complete(c, "state", states...)
	filterFlags(c, &f)
	p := newPrinter(c)
	c.RunE = s.withLedger(func(ctx context.Context, l *ledger.Ledger, _ []string) error {
		return printList(ctx, l, p, f)
	})
	return c
}

func printList(ctx context.Context, l *ledger.Ledger, p *printer, f ledger.Filter) error {
	row := func(queue string, cells ...any) {
		if f.Queue == "" {
			cells = append([]any{queue}, cells...)
		}
		p.row(cells...)
	}
	return printEach(ctx, l, p, f, func(c ledger.Cast, first bool) error {
		p.print(c, func() {
			if first {
				row("QUEUE", "ID", "METHOD", "STATE", "STAGE", "FAILURES", "UPDATED", "DETAIL")
			}
			detail := c.Error
			if c.WaitingFor != "" && c.State != ledger.Dead {
				detail = strings.TrimSuffix("waits for "+c.WaitingFor+"; "+c.Error, "; ")
			}
			row(c.Queue, c.ID, dash(c.Method), c.State, dash(c.Stage), c.Attempt, age(c.UpdatedAt)+" ago", shorten(detail))
		})
		return nil
	})
}

// printEach streams the matching casts through show, and says so if there are none.
func printEach(ctx context.Context, l *ledger.Ledger, p *printer, f ledger.Filter, show func(c ledger.Cast, first bool) error) error {
	first := true
	for c, err := range l.List(ctx, f) {
		if err == nil {
			err = show(c, first)
		}
		if err != nil || p.err != nil {
			return cmp.Or(p.flush(), err)
		}
		first = false
	}
	if first && !p.json && f.IDs == nil {
		note("Nothing matches.")
	}
	return p.flush()
}
