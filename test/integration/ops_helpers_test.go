package integration_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// An opsRig runs the operator's commands against consumers in this process.
type opsRig struct {
	*rig
	cli *cliRig
	// broken names the stages of the method order that fail, with what they return.
	broken atomic.Pointer[map[string]func(*anyCast) error]
	passed tally // by stage and id
}

type opsFaults = map[string]func(*anyCast) error

func opsNew(t *testing.T) *opsRig {
	r := &opsRig{rig: newRig(t)}
	r.cli = &cliRig{Env: r.Env, t: t, queue: r.queue, dir: t.TempDir(), ledger: r.ledger}
	r.breakAt(nil)
	return r
}

func (r *opsRig) breakAt(faults opsFaults) { r.broken.Store(&faults) }

// serve runs the method order, whose stages are reserve, charge and notify. Its result is its data.
func (r *opsRig) serve(retry lateack.Retry) (stop func()) {
	var stages []anyStage
	for _, name := range []string{"reserve", "charge", "notify"} {
		stages = append(stages, anyStage{Name: name, Retry: retry, Run: func(_ context.Context, c *anyCast) error {
			if fault := (*r.broken.Load())[name]; fault != nil {
				if err := fault(c); err != nil {
					return err
				}
			}
			r.passed.add(name + " " + c.ID)
			c.SetResult(c.Data)
			return nil
		}})
	}
	cfg := r.config(64, lateack.NewPipeline("order", stages...))
	cfg.Logger = zap.NewNop() // a line for each of thousands of deaths would bury a failure
	return r.run(cfg)
}

// order casts order-0 and onwards, each with its number as data.
func (r *opsRig) order(n int) {
	var casts []lateack.Message
	for i := range n {
		casts = append(casts, lateack.Message{ID: fmt.Sprint("order-", i), Method: "order", Data: i})
	}
	for part := range slices.Chunk(casts, 1000) {
		r.cast(part...)
	}
}

func opsDown(c *anyCast) error { return fmt.Errorf("the bank is down for %s", c.ID) }

// opsWithLetters returns a rig whose consumer has let n orders die at the stage charge, and is mended.
func opsWithLetters(t *testing.T, n int) (r *opsRig, stop func()) {
	r = opsNew(t)
	r.breakAt(opsFaults{"charge": opsDown})
	stop = r.serve(lateack.Retry{Attempts: 1})
	r.order(n)
	r.awaitCount(n, ledger.Dead)
	r.breakAt(nil)
	return r, stop
}

// want runs a consumer command on the queue, and checks its exit status and that it printed the texts.
func (r *opsRig) want(line string, code int, texts ...string) testenv.Result {
	r.t.Helper()
	result := r.cli.command("consumer " + line).Run()
	cliWant(r.cli.t, result, code, texts...)
	return result
}

func opsEvents(c ledger.Cast) string {
	var events []string
	for _, e := range c.History {
		events = append(events, e.Event)
	}
	return strings.Join(events, " ")
}

// opsSize is the number in an environment variable, or else usual.
func opsSize(t testing.TB, variable string, usual int) int {
	if os.Getenv(variable) == "" {
		return usual
	}
	n, err := strconv.Atoi(os.Getenv(variable))
	if err != nil || n < 200 || n%100 != 0 {
		t.Fatalf("%s must be a multiple of 100, and at least 200", variable)
	}
	return n
}

func (r *opsRig) awaitAtLeast(n int, state ledger.State) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprint(n, " casts to be ", state), func() bool { return r.countIn(state) >= n })
}
