package main

import (
	"testing"
	"time"

	"github.com/lateack/lateack/internal/tools/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestStacksCompleteThroughKillsAndRestarts(t *testing.T) {
	testenv.Slow(t)
	testenv.Python(t, "heat.rpc", "psycopg2")
	example := testenv.Command(t, testenv.Build(t, "./examples/heat"))
	example.Cmd.Dir = "../.."
	example.Start()
	// The whole takes longer than one wait of a test may, and the example bounds each of its own.
	for !example.Exited() {
		time.Sleep(time.Second)
	}
	if status := example.Wait(); status != 0 {
		t.Fatalf("exit status %d", status)
	}
	t.Log(example.Stdout())
}
