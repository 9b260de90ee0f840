package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/lateack/lateack/ledger"
)

func retryCommand(s servers) *cobra.Command {
	retry := func(ctx context.Context, l *ledger.Ledger, p *printer, f ledger.Filter) error {
		n, err := l.Retry(ctx, f)
		return p.report("retried", n, "cast", err)
	}
	return selection{state: ledger.Retrying, noun: "retrying cast"}.bind(s, retry, &cobra.Command{
		Use:   "retry --queue Q [ID... | filters]",
		Short: "End the backoff of retrying casts now",
		Long: `End the backoff of a queue's retrying casts now, such as when a dependency is back.
The try counts like any other. For dead letters, see dead replay.`,
		Example: `  consumer retry --queue tips
  consumer retry --queue tips --stage send --limit 100`,
	})
}
