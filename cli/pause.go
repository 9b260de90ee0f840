package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/lateack/lateack/ledger"
)

func pauseCommand(s servers) *cobra.Command {
	return setPaused(s, true, &cobra.Command{
		Use:   "pause --queue Q",
		Short: "Stop every consumer's intake from a queue",
		Long: `Stop every consumer's intake from a queue, until resume. Running casts finish, and
new ones wait on the broker. The pause is kept in the ledger, so it survives restarts.`,
		Example: "  consumer pause --queue tips",
	})
}

func resumeCommand(s servers) *cobra.Command {
	return setPaused(s, false, &cobra.Command{
		Use:     "resume --queue Q",
		Short:   "Let every consumer take from a paused queue again",
		Example: "  consumer resume --queue tips",
	})
}

func setPaused(s servers, paused bool, c *cobra.Command) *cobra.Command {
	var queue string
	queueFlag(c, &queue)
	p := newPrinter(c)
	c.Args = noArgs
	c.RunE = s.withLedger(func(ctx context.Context, l *ledger.Ledger, _ []string) error {
		if err := l.SetPaused(ctx, queue, paused); err != nil {
			return err
		}
		p.print(map[string]any{"queue": queue, "paused": paused}, func() { p.row(c.Name() + "d " + queue) })
		return p.flush()
	})
	return c
}
