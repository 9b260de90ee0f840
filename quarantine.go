package lateack

import (
	"context"
	"math"

	"golang.org/x/sync/semaphore"

	"github.com/lateack/lateack/ledger"
)

// A crash counts against every cast that the process had claimed. To find the
// one at fault, repeat suspects first run one at a time, and then with nothing
// else running. Only a cast that is then seen to kill its process is quarantined.
const (
	crashesToBeSuspect = 2
	crashesToRunAlone  = 3
	maxAlone           = 2
)

// A gate admits tries according to their casts' crashes.
type gate struct{ suspects, everyone *semaphore.Weighted }

const wholeProcess = math.MaxInt32

func newGate() gate { return gate{semaphore.NewWeighted(1), semaphore.NewWeighted(wholeProcess)} }

// enter waits for a try's turn. Call leave whatever it returns.
func (g gate) enter(ctx context.Context, crashes int) (leave func(), err error) {
	var suspect, share int64 = 0, 1
	if crashes >= crashesToRunAlone {
		share = wholeProcess
	}
	if crashes >= crashesToBeSuspect {
		if suspect = 1; g.suspects.Acquire(ctx, suspect) != nil {
			return func() {}, ctx.Err()
		}
	}
	if err = g.everyone.Acquire(ctx, share); err != nil {
		share = 0
	}
	return func() {
		if g.everyone.Release(share); suspect > 0 {
			g.suspects.Release(suspect)
		}
	}, err
}

// inTurn runs a step that may call the user's code, once the gate admits it. A
// step that runs alone is marked in the ledger first, and its own commit takes the mark back.
func (d *delivery) inTurn(step func() verdict) verdict {
	leave, err := d.gate.enter(d.intake, d.at.Crashes)
	defer leave()
	if err != nil {
		return d.release()
	}
	if d.at.Crashes >= crashesToRunAlone {
		marked, at := d.progress, d.at
		marked.Alone++
		at.Progress = marked.encode()
		if v := d.commit(ledger.Transition{State: ledger.Running, Position: at, Event: "resumed", Detail: "alone, as a suspect of crashes"}); v.action != carryOn {
			return v
		}
		d.progress.Alone--
	}
	return step()
}
