//go:build unix

package integration_test

import (
	"os"
	"os/signal"
	"syscall"
	"testing"
)

func TestCLISIGHUPDrains(t *testing.T) {
	r := cliNew(t, "drain_timeout: 1h")
	// Under nohup the consumer would inherit an ignored SIGHUP, unless this process handles it.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	consumer := cliAtGate(r)
	signal.Stop(hangups)

	consumer.Signal(syscall.SIGHUP)
	cliAwaitText(t, consumer.Stderr, "draining")
	r.write("open", "")
	cliEqual(t, "exit status", consumer.Wait(), 0)
	cliEqual(t, "stages run", r.runs(), "first gate")
	cliEqual(t, "stage", r.show("a").Stage, "last")
}
