package maintenance

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lateack/lateack/internal/meter"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// Watchdog notices when a queue has casts in its slots and none is advancing, and says why.
type Watchdog struct {
	Queue   string
	Slots   int
	Meter   *meter.Meter
	Session *ledger.Session
	// Lease is how long Postgres may hold everything up before that is a stall.
	Lease time.Duration
	Log   *zap.Logger

	advances   int64
	stillSince time.Time
	refusals   int64
	refusedAt  time.Time // when refusals last grew
	reported   time.Time // zero unless there is a stall
	fault      atomic.Pointer[error]
}

const (
	// Stages may be meant to take long, so slots that are all busy are mentioned later, and are no fault.
	allBusyAfter       = time.Minute
	stallReminderEvery = 5 * time.Minute
	// A refused message comes back within a minute. If it has not been refused here
	// again by this time, another consumer has taken it or someone has removed it.
	forgetRefusalAfter = 90 * time.Second
)

// Run watches until ctx ends.
func (w *Watchdog) Run(ctx context.Context) {
	for outage.Sleep(ctx, time.Second) {
		w.runOnce(ctx, time.Now())
	}
}

// Fault returns why something in Postgres has stalled the queue, or nil.
func (w *Watchdog) Fault() error {
	if err := w.fault.Load(); err != nil {
		return *err
	}
	return nil
}

func (w *Watchdog) runOnce(ctx context.Context, now time.Time) {
	reading := w.read(now)
	idle := reading.Busy == 0 && reading.Refusal == nil
	// An outage has its own log lines, and its own answer to a readiness check.
	if idle || reading.Advances != w.advances || w.stillSince.IsZero() || !w.Session.Healthy() {
		w.advances = reading.Advances
		w.stillSince = now
	}
	still := now.Sub(w.stillSince)

	reason := w.faultInPostgres(ctx, reading, still)
	if reason != "" {
		w.fault.Store(new(fmt.Errorf("the queue %s is stalled: %s", w.Queue, reason)))
	} else {
		w.fault.Store(nil)
	}
	if reason == "" && reading.Busy >= w.Slots && still >= allBusyAfter {
		reason = fmt.Sprintf("all %d slots are busy, and no stage has ended for over a minute", w.Slots)
	}
	w.report(reason, still, now)
}

// read returns the meter's reading, without a refusal that is no longer being repeated.
func (w *Watchdog) read(now time.Time) meter.Reading {
	reading := w.Meter.Read()
	if reading.Refusals != w.refusals {
		w.refusals = reading.Refusals
		w.refusedAt = now
	}
	if now.Sub(w.refusedAt) > forgetRefusalAfter {
		reading.Refusal = nil
	}
	return reading
}

func (w *Watchdog) faultInPostgres(ctx context.Context, reading meter.Reading, still time.Duration) string {
	switch {
	case still < max(w.Lease, 5*time.Second):
		return ""
	case reading.Refusal != nil:
		return wire.Summary("writing to the ledger fails: " + reading.Refusal.Error())
	case reading.InPostgres > 0:
		return wire.Summary(w.Session.Obstacle(ctx, still))
	}
	return ""
}

func (w *Watchdog) report(reason string, still time.Duration, now time.Time) {
	w.Session.SetStalled(w.Queue, reason)
	switch {
	case reason != "" && now.Sub(w.reported) >= stallReminderEvery:
		w.reported = now
		w.Log.Warn("stalled: no cast is advancing", zap.String("because", reason), zap.Duration("for", still.Round(time.Second)))
	case reason == "" && !w.reported.IsZero():
		w.reported = time.Time{}
		w.Log.Info("no longer stalled")
	}
}
