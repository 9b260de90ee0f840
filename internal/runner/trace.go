package runner

import (
	"context"
	"time"

	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// Trace is lateack.Trace in our own types. Any of its funcs may be nil.
type Trace struct {
	StageStart             func(context.Context, Event) context.Context
	Wrap                   func(context.Context, Event, func(context.Context) error) error
	StageEnd               func(context.Context, Event)
	Emit                   func(context.Context, *wire.Draft)
	Commit, Committed, Ack func(Event)
}

// Event has the fields of lateack.Event.
type Event struct {
	Queue, ID, Method, Stage string
	Attempt                  int
	Meta                     map[string]any
	Undoing                  bool
	State                    ledger.State
	Duration                 time.Duration
	Err                      error
}

// TraceCommit reports that a claim or a transition to state is about to be sent.
func (c *Cast) TraceCommit(state ledger.State) { c.report(c.Queue.Trace.Commit, state) }

// TraceCommitted reports that it is durable.
func (c *Cast) TraceCommitted(state ledger.State) { c.report(c.Queue.Trace.Committed, state) }

// TraceAck reports that the cast's message is about to be acknowledged.
func (c *Cast) TraceAck() { c.report(c.Queue.Trace.Ack, "") }

func (c *Cast) report(to func(Event), state ledger.State) {
	if to == nil {
		return
	}
	event := c.event()
	event.State = state
	to(event)
}

func (c *Cast) event() Event {
	event := Event{Queue: c.Queue.Name, ID: c.Message.ID, Stage: c.At.Stage, Attempt: c.At.Attempt + 1, Meta: c.Message.Meta}
	event.Undoing = c.At.Ending != "" && c.Rules().IsUndoing()
	if c.Pipeline != nil {
		event.Method = c.Pipeline.Method
	}
	return event
}
