package lateack

import (
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lateack/lateack/ledger"
)

func (d *delivery) event(state ledger.State) Event {
	e := Event{Queue: d.Name, ID: d.id, Stage: d.at.Stage, Attempt: d.at.Attempt + 1, Meta: d.Meta, State: state}
	if d.plan != nil {
		e.Method = d.plan.method
	}
	return e
}

func (d *delivery) observe(trace func(Event), state ledger.State) {
	if trace != nil {
		trace(d.event(state))
	}
}

// sampled keeps a failing dependency from flooding the log: past 100 lines of one
// kind in 10 seconds, one in 1,000 is written. The ledger has them all.
func sampled(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, 10*time.Second, 100, 1000)
	}))
}

func (d *delivery) logger() *zap.Logger {
	return d.castLog.With(zap.String("id", d.id), zap.String("method", d.method), zap.String("stage", d.at.Stage))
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
