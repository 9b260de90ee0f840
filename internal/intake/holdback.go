package intake

import (
	"sync"
	"time"

	"go.uber.org/zap"
)

// holdBack keeps work on the broker while casts go on resuming from the ledger. It has two
// steps. Deliveries first wait where they are, which costs nothing when a line soon moves. If that
// lasts, the subscriptions end, so that no delivery stays unacked until the broker's consumer timeout.
type holdBack struct {
	gate pauseSwitch

	mu    sync.Mutex
	timer *time.Timer // nil unless the gate is closed
}

const unsubscribeAfter = 5 * time.Second

// HoldBack stops the intake from the broker for a reason, or with "" lets it go on.
func (p *Pool) HoldBack(why string) {
	h := &p.holdBack
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.gate.set(heldBack, why != "") {
		return
	}
	if why == "" {
		h.timer.Stop()
		h.timer = nil
		p.setUnsubscribed(false)
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(unsubscribeAfter, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.timer == timer {
			p.Queues[0].Log.Info("leaving casts on the broker", zap.String("because", why))
			p.setUnsubscribed(true)
		}
	})
	h.timer = timer
}

func (p *Pool) setUnsubscribed(applies bool) {
	for _, q := range p.Queues {
		q.unsubscribe.set(heldBack, applies)
	}
}
