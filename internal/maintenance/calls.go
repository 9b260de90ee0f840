package maintenance

import (
	"context"
	"time"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// CallHeartbeats tells a dialect's callers, as often as they have asked, that
// their calls are alive. It goes by the ledger, so that it covers a call that is waiting for a retry too.
type CallHeartbeats struct {
	Queue   string
	Dialect dialect.Server
	Session *ledger.Session
	Broker  *broker.Client

	lastSent map[call]time.Time
}

// A call is one caller's wait for one cast.
type call struct{ id, replyQueue string }

const callHeartbeatTick = 250 * time.Millisecond

// Run sends heartbeats until ctx ends.
func (h *CallHeartbeats) Run(ctx context.Context) {
	for outage.Sleep(ctx, callHeartbeatTick) {
		h.runOnce(ctx, time.Now())
	}
}

func (h *CallHeartbeats) runOnce(ctx context.Context, now time.Time) {
	callers, err := h.Session.Callers(ctx, h.Queue)
	if err != nil {
		return // the session's own heartbeat logs the outage
	}
	var heartbeats []broker.Message
	lastSent := map[call]time.Time{} // forgets the calls that have been answered
	for id, stored := range callers {
		for _, caller := range wire.AddressesFromLedger(stored) {
			c := call{id: id, replyQueue: caller.To}
			lastSent[c] = h.lastSent[c]
			due := caller.Heartbeat > 0 && now.Sub(lastSent[c]) >= caller.Heartbeat-callHeartbeatTick
			if !due {
				continue
			}
			lastSent[c] = now
			heartbeat, _ := wire.Replies{Dialect: h.Dialect}.Reply(caller, id, dialect.Answer{State: ledger.Running}) // only a shape can fail
			heartbeats = append(heartbeats, heartbeat...)
		}
	}
	h.lastSent = lastSent
	if len(heartbeats) > 0 {
		h.Broker.Publish(ctx, wire.ConfirmTimeout, heartbeats...) // the next one makes up for a lost one
	}
}
