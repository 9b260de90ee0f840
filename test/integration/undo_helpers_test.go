package integration_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// A scriptRig has stages and undos that note each try, and do what the test has told them to for that cast.
// A step is a stage's name, with "-" before it for its undo.
type scriptRig struct {
	*rig
	script *script
}

type (
	handler = func(context.Context, *anyCast) error
	// A plan is what some steps do. The others succeed.
	plan map[string]handler
)

type script struct {
	mu    sync.Mutex
	plans map[string]plan     // by id
	tries map[string][]string // by id
}

func newScriptRig(t *testing.T) *scriptRig {
	return &scriptRig{rig: newRig(t), script: &script{plans: map[string]plan{}, tries: map[string][]string{}}}
}

// each runs the cases side by side on the rig's consumer. A case's name is there to serve as a cast's id.
func (r *scriptRig) each(cases map[string]func(r *scriptRig, id string)) {
	for id, test := range cases {
		r.t.(*testing.T).Run(id, func(t *testing.T) {
			t.Parallel()
			own := *r.rig
			own.t = t
			test(&scriptRig{rig: &own, script: r.script}, id)
		})
	}
}

// step is the handler of every stage and undo. The undo of a stage that never committed is noted with "?".
func (s *script) step(ctx context.Context, c *anyCast) error {
	name, mark := c.Stage, ""
	if c.Undo != nil {
		name = "-" + name
		if !c.Undo.Committed {
			mark = "?"
		}
	}
	s.mu.Lock()
	s.tries[c.ID] = append(s.tries[c.ID], name+mark)
	do := s.plans[c.ID][name]
	s.mu.Unlock()
	if do == nil {
		return nil
	}
	return do(ctx, c)
}

// stages returns stages of these names, each with an undo.
func (r *scriptRig) stages(names ...string) (stages []anyStage) {
	for _, name := range names {
		stages = append(stages, anyStage{Name: name, Run: r.script.step, Undo: &anyStage{Run: r.script.step}})
	}
	return stages
}

// plan replaces what a cast's steps do.
func (r *scriptRig) plan(id string, p plan) {
	r.script.mu.Lock()
	defer r.script.mu.Unlock()
	r.script.plans[id] = p
}

func (r *scriptRig) start(m lateack.Message, p plan) {
	r.t.Helper()
	r.plan(m.ID, p)
	r.cast(m)
}

func (r *scriptRig) tries(id string) string {
	r.script.mu.Lock()
	defer r.script.mu.Unlock()
	return strings.Join(r.script.tries[id], " ")
}

func (r *scriptRig) awaitTries(id, tries string) {
	r.t.Helper()
	testenv.Eventually(r.t, id+" to have tried "+tries, func() bool { return r.tries(id) == tries })
}

// want waits until a cast is in a state, and checks what it has tried by then.
func (r *scriptRig) want(id string, state ledger.State, tries string) ledger.Cast {
	r.t.Helper()
	c := r.await(id, state)
	equal(r.t, "the tries of "+id, r.tries(id), tries)
	return c
}

// command runs a line such as "consumer show" on the rig's queue, and returns all that it printed.
func (r *rig) command(line string, args ...string) string {
	r.t.Helper()
	result := (&cliRig{Env: r.Env, t: r.t.(*testing.T), queue: r.queue}).command(line, args...).Run()
	cliWant(r.t, result, 0)
	return result.Stdout + result.Stderr
}

func (r *rig) cancel(id string) {
	r.t.Helper()
	_, err := r.ledger.Cancel(r.t.Context(), r.queue, id)
	r.must(err)
}

func (r *rig) replay(id string) {
	r.t.Helper()
	_, err := r.ledger.Replay(r.t.Context(), ledger.Filter{Queue: r.queue, IDs: []string{id}}, ledger.ReplayOptions{})
	r.must(err)
}

// retryNow waits until a cast is retrying, and ends its backoff.
func (r *rig) retryNow(id string) {
	r.t.Helper()
	r.await(id, ledger.Retrying)
	_, err := r.ledger.Retry(r.t.Context(), ledger.Filter{Queue: r.queue, IDs: []string{id}})
	r.must(err)
}

func refusing(context.Context, *anyCast) error { return lateack.Fail(errors.New("refused")) }
func dying(context.Context, *anyCast) error    { return lateack.Permanent(errors.New("broken")) }

func backOff(context.Context, *anyCast) error {
	return lateack.RetryAfter(errors.New("down"), time.Hour)
}

func hanging(ctx context.Context, _ *anyCast) error {
	<-ctx.Done()
	return ctx.Err()
}

// inTurn returns a handler that is each of these for one try, and succeeds after them.
func inTurn(handlers ...handler) handler {
	var tries tally
	return func(ctx context.Context, c *anyCast) error {
		if n := tries.add(""); n <= len(handlers) {
			return handlers[n-1](ctx, c)
		}
		return nil
	}
}

// gated returns a handler that succeeds once open has been called, and fails if its context ends first.
func gated() (wait handler, open func()) {
	gate := make(chan struct{})
	return func(ctx context.Context, _ *anyCast) error {
		select {
		case <-gate:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}, func() { close(gate) }
}
