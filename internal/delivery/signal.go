package delivery

import (
	"fmt"

	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// takeSignal records a message that is a signal. One that cannot be read becomes
// a dead letter of its own, whose claim is returned. The cast that it names is left alone.
func (m *message) takeSignal() (*ledger.Claim, verdict) {
	h := m.handler
	signal, err := wire.ReadSignal(h.Queue.Name, &m.from.Publishing)
	if err != nil {
		m.cast.Message = wire.BadSignal(&m.from.Publishing)
		return m.claimInLedger(fmt.Errorf("a signal cannot be read: %w", err))
	}
	m.cast.Message.ID = signal.ID
	if err := h.Session.Signal(h.Shutdown.Writes, signal); err != nil {
		return nil, m.afterFailedClaim(err)
	}
	h.Meter.Advanced()
	return nil, verdict{action: ack}
}
