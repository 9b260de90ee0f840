package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lateack/lateack/ledger"
)

func limitCommand(s servers) *cobra.Command {
	c := &cobra.Command{
		Use:   "limit",
		Short: "See and pause the limits that stages run under",
		Example: `  consumer limit list
  consumer limit pause bank`,
	}
	c.AddCommand(listLimitsCommand(s),
		setLimitPaused(s, true, &cobra.Command{
			Use:   "pause NAME",
			Short: "Start no more tries under a limit",
			Long: `Start no more tries under a limit, in any consumer, until resume. Running tries finish,
other stages go on, and the wait costs no attempts. The pause survives restarts.`,
			Example: "  consumer limit pause bank",
		}),
		setLimitPaused(s, false, &cobra.Command{
			Use:     "resume NAME",
			Short:   "Let tries start under a paused limit again",
			Example: "  consumer limit resume bank",
		}))
	return c
}

func listLimitsCommand(s servers) *cobra.Command {
	c := &cobra.Command{
		Use:     "list",
		Short:   "List the limits, their lines and their open breakers",
		Example: "  consumer limit list",
		Args:    noArgs,
	}
	p := newPrinter(c)
	c.RunE = s.withLedger(func(ctx context.Context, l *ledger.Ledger, _ []string) error {
		limits, err := l.Limits(ctx)
		switch {
		case err != nil:
			return err
		case p.json:
			for _, limit := range limits {
				p.encode(limit)
			}
		case len(limits) == 0:
			note("No consumer has had a limit yet.")
		default:
			printLimits(p, limits)
		}
		return p.flush()
	})
	return c
}

func setLimitPaused(s servers, paused bool, c *cobra.Command) *cobra.Command {
	p := newPrinter(c)
	c.Args = wants(1, 1, "one limit's name")
	c.ValidArgsFunction = cobra.NoFileCompletions
	c.RunE = s.withLedger(func(ctx context.Context, l *ledger.Ledger, args []string) error {
		if err := l.SetLimitPaused(ctx, args[0], paused); err != nil {
			return err
		}
		p.print(map[string]any{"limit": args[0], "paused": paused}, func() { p.row(c.Name() + "d the limit " + args[0]) })
		return p.flush()
	})
	return c
}

// printLimits gives each limit a row, and beneath a divided one each of its busiest values.
func printLimits(p *printer, limits []ledger.LimitStatus) {
	p.row("LIMIT", "ALLOWS", "RUNNING", "WAITING", "STATE")
	for _, limit := range limits {
		p.row(limit.Name, dash(limit.Allows()), limit.Running, limit.Waiting, limitState(limit))
		for _, line := range limit.Lines {
			if limit.Per {
				p.row("  "+dash(line.Value), "", line.Running, line.Waiting, breakerState(line))
			}
		}
	}
}

func limitState(limit ledger.LimitStatus) string {
	var states []string
	if limit.Paused {
		states = append(states, "paused")
	}
	if limit.OpenBreakers > 0 && limit.Per {
		states = append(states, count(limit.OpenBreakers, "breaker")+" open")
	} else if limit.OpenBreakers > 0 {
		states = append(states, breakerState(limit.Lines[0]))
	}
	return dash(strings.Join(states, "; "))
}

func breakerState(line ledger.LimitLine) string {
	if line.NextProbe.IsZero() {
		return "-"
	}
	wait := max(time.Until(line.NextProbe), 0).Round(time.Second)
	return fmt.Sprintf("breaker open, next probe in %v: %s", wait, shorten(line.Cause))
}
