package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/wire"
)

func signalCommand(s servers) *cobra.Command {
	var queue string
	c := &cobra.Command{
		Use:   "signal --queue Q ID NAME [DATA | @FILE]",
		Short: "Send a cast the signal that one of its stages waits for",
		Long: `Send a cast a signal. It may come before the stage that waits for it, and before
the cast. The first of a name counts, so sending it again is harmless.

DATA is JSON, and becomes the stage's output. The default is null.`,
		Example:           `  publisher signal --queue orders order-17 approved '{"by": "finance"}'`,
		Args:              wants(2, 3, "a cast's id, a signal's name, and perhaps its data"),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	queueFlag(c, &queue)
	p := newPrinter(c)
	c.RunE = func(c *cobra.Command, args []string) error {
		id, name, argument := args[0], args[1], "null"
		if len(args) == 3 {
			argument = args[2]
		}
		data, err := readArgument(c.Context(), argument, false)
		if err != nil {
			return err
		}
		if err := checkJSON(data); err != nil {
			return usagef("the data is not JSON: %v", err)
		}
		if _, err := wire.NewSignal(queue, id, name, data); err != nil {
			return usageError{err}
		}
		pub, err := s.publisher(0)
		if err != nil {
			return err
		}
		defer pub.Close()
		if err := pub.Signal(c.Context(), lateack.Signal{Queue: queue, ID: id, Name: name, Data: data}); err != nil {
			return fmt.Errorf("the broker did not confirm the signal, which is safe to send again: %w", err)
		}
		p.print(map[string]string{"queue": queue, "id": id, "signal": name}, func() { p.row("sent " + name + " to " + id) })
		return p.flush()
	}
	return c
}
