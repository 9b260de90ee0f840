// Package meter counts what a queue's slots are doing, so that a standstill can be seen.
package meter

import "sync/atomic"

// Meter is safe for concurrent use, and cheap enough for every transition.
type Meter struct {
	busy, inHandler, advances, refusals atomic.Int64
	refusal                             atomic.Pointer[error]
}

// Enter and Leave bracket a cast's stay in a slot.
func (m *Meter) Enter() { m.busy.Add(1) }

// Leave ends what [Meter.Enter] began.
func (m *Meter) Leave() { m.busy.Add(-1) }

// EnterHandler and LeaveHandler bracket a try that does not involve Postgres.
func (m *Meter) EnterHandler() { m.inHandler.Add(1) }

// LeaveHandler ends what [Meter.EnterHandler] began.
func (m *Meter) LeaveHandler() { m.inHandler.Add(-1) }

// Advanced records that a cast has made a transition, or a message has been dealt with.
func (m *Meter) Advanced() {
	m.advances.Add(1)
	if m.refusal.Load() != nil {
		m.refusal.Store(nil)
	}
}

// Refused records that the ledger would take nothing for a cast, not even its death.
func (m *Meter) Refused(err error) {
	m.refusals.Add(1)
	m.refusal.Store(&err)
}

// Reading is a [Meter] at one moment.
type Reading struct {
	// Busy counts the slots in use, and InPostgres those of them that are waiting for it or in a transaction.
	Busy, InPostgres int
	// Advances and Refusals only ever grow.
	Advances, Refusals int64
	// Refusal is the latest, if nothing has advanced since.
	Refusal error
}

// Read returns the counts, which are not all of exactly one instant.
func (m *Meter) Read() Reading {
	busy := m.busy.Load()
	reading := Reading{Busy: int(busy), InPostgres: int(busy - m.inHandler.Load()), Advances: m.advances.Load()}
	if refusal := m.refusal.Load(); refusal != nil {
		reading.Refusal = *refusal
	}
	reading.Refusals = m.refusals.Load() // last, so that it counts the refusal above
	return reading
}
