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

// filterFlags gives the command the flags that narrow a filter, and returns their names.
func filterFlags(c *cobra.Command, f *ledger.Filter) (names []string) {
	add := func(value *string, name, usage string) {
		c.Flags().StringVar(value, name, "", usage)
		names = append(names, name)
	}
	add(&f.Method, "method", "only casts of this `method`")
	add(&f.Stage, "stage", "only casts at this `stage`")
	add(&f.Key, "key", "only casts with this `key`")
	add(&f.Group, "group", "only casts of this `group`")
	add(&f.Parent, "parent", "only follow-ups of the cast with this `id`")
	c.Flags().IntVar(&f.Limit, "limit", 0, "only the oldest `n`")
	return names
}

func checkLimit(c *cobra.Command, f ledger.Filter) error {
	if c.Flags().Changed("limit") && (f.Limit < 1 || f.Limit > 1e9) {
		return fmt.Errorf("--limit is %d; it must be from 1 to a billion", f.Limit)
	}
	return nil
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
			return checkLimit(c, f)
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
			if detail == "" && c.WaitingFor != "" {
				detail = "waits for " + c.WaitingFor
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
