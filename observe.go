package lateack

import (
	"go.uber.org/zap"

	"github.com/lateack/lateack/ledger"
)

func (d *delivery) event(state ledger.State) Event {
	return Event{Queue: d.Name, ID: d.id, Method: d.method, Stage: d.at.Stage, Attempt: d.at.Attempt + 1, Meta: d.Meta, State: string(state)}
}

func (d *delivery) observe(trace func(Event), state ledger.State) {
	if trace != nil {
		trace(d.event(state))
	}
}

func (d *delivery) logger() *zap.Logger {
	return d.log.With(zap.String("id", d.id), zap.String("method", d.method), zap.String("stage", d.at.Stage))
}

func (d *delivery) logTransition(t ledger.Transition) {
	switch t.State {
	case ledger.Dead:
		d.logger().Error("dead letter", zap.Int("attempt", t.Attempt), zap.String("error", t.Error))
	case ledger.Retrying:
		d.logger().Warn("retrying", zap.Int("attempt", t.Attempt), zap.Duration("in", t.Wait), zap.String("error", t.Detail))
	case ledger.Failed, ledger.Cancelled:
		d.logger().Info(string(t.State), zap.String("error", t.Detail))
	default:
		if d.log.Core().Enabled(zap.DebugLevel) {
			d.logger().Debug("committed", zap.String("state", string(t.State)))
		}
	}
}
