package integration_test

import (
	"testing"

	"github.com/lateack/lateack/internal/tools/testenv"
)

// The demo checks its own figures against the servers.
func TestDemo(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	cliWant(t, env.Run(testenv.Build(t, "./internal/tools/demo")), 0,
		"4 ready | ledger: 4 running", "kill -9", "the node is down", "each was checked once and paid once")
}
