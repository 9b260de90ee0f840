package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lateack/lateack/ledger"
)

func retryCommand(s servers) *cobra.Command {
	var rate float64
	retry := func(ctx context.Context, l *ledger.Ledger, p *printer, f ledger.Filter) error {
		n, err := l.RetryAtRate(ctx, f, rate)
		return p.report("retried", n, "cast", err)
	}
	c := selection{state: ledger.Retrying, noun: "retrying cast"}.bind(s, retry, &cobra.Command{
		Use:   "retry --queue Q [ID... | filters]",
		Short: "End the backoff of retrying casts now",
		Long: `End the backoff of a queue's retrying casts now, such as when a dependency is back.
The try counts like any other. For dead letters, see dead replay.

With --rate their tries are spread out from now on. The command does not wait for them.`,
		Example: `  consumer retry --queue tips
  consumer retry --queue tips --stage send --rate 10`,
		Args: func(c *cobra.Command, _ []string) error { return checkRate(c, rate) },
	})
	c.Flags().Float64Var(&rate, "rate", 0, "let `n` casts a second try again")
	return c
}

func checkRate(c *cobra.Command, rate float64) error {
	usable := rate >= 0.001 && rate <= 1e9 // NaN is neither
	if c.Flags().Changed("rate") && !usable {
		return fmt.Errorf("--rate is %v; it must be from 0.001 to a billion", rate)
	}
	return nil
}
