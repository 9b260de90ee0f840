package lateack

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// Await makes a stage wait for a [Signal]. The cast waits in the ledger, with no slot, for as long as it takes.
// The signal's data is the stage's entry in Cast.Outputs. If the stage has a handler, that runs once the signal has come.
type Await struct {
	// Signal is the signal's name. A stage with none waits for nothing.
	Signal string
	// Timeout, if positive, is how long the cast waits before it fails.
	Timeout time.Duration
	// RunOnTimeout has the stage's handler decide about a timeout. It then finds Cast.Signal nil.
	RunOnTimeout bool
}

func (a Await) check(hasHandler bool) error {
	switch {
	case a.Timeout < 0 || a.Timeout > wire.MaxWait:
		return errors.New("the Timeout of its Await must be from zero to ten years")
	case a.RunOnTimeout && !hasHandler:
		return errors.New("its Await has RunOnTimeout, but it has no Run or RunTx")
	}
	return wire.RequireName("the Signal of its Await", a.Signal)
}

// Signal is a named event for one cast. It may come before the stage that waits for it, and
// before the cast. The first of a name counts, so sending it again is harmless.
type Signal struct {
	// Queue is the cast's. The default is the publisher's.
	Queue string
	// ID is the cast's.
	ID   string
	Name string
	// Data is encoded as JSON. A []byte must be JSON already.
	Data any
}

// Signal sends a signal through the cast's queue, and returns nil once the broker has
// confirmed it. It counts from when a consumer takes it from there.
func (p *Publisher) Signal(ctx context.Context, s Signal) error {
	signal, err := wire.NewSignal(cmp.Or(s.Queue, p.queue), s.ID, s.Name, s.Data)
	if err != nil {
		return err
	}
	return p.sender.Signal(ctx, signal)
}

// SignalTx records a signal in the caller's transaction, which must be on the ledger's
// database. It counts if and only if that commits, and waits behind no backlog.
func (p *Publisher) SignalTx(ctx context.Context, tx pgx.Tx, s Signal) error {
	signal, err := wire.NewSignal(cmp.Or(s.Queue, p.queue), s.ID, s.Name, s.Data)
	if err != nil {
		return err
	}
	return ledger.EnqueueSignal(ctx, tx, signal)
}
