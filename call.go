package lateack

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/ledger"
)

// CallError is what [Publisher.Call] returns for a cast that did not end as done.
type CallError struct {
	// State is failed, cancelled or dead.
	State ledger.State `json:"state"`
	Stage string       `json:"stage"`
	Cause string       `json:"error"`
}

func (e *CallError) Error() string {
	if e.Stage == "" {
		return fmt.Sprintf("the cast is %s: %s", e.State, e.Cause)
	}
	return fmt.Sprintf("the cast is %s at stage %s: %s", e.State, e.Stage, e.Cause)
}

// Call casts a message, waits until it has ended or is dead, and returns its
// result or a *[CallError]. It waits through retries, crashes and reconnections.
//
// When ctx ends the cast goes on. Calling again with the same ID and data waits
// for the same cast, or returns what it has already come to.
func (p *Publisher) Call(ctx context.Context, m Message) (json.RawMessage, error) {
	if p.broker == nil {
		return nil, errNoBroker
	}
	m.ID = cmp.Or(m.ID, newID())
	correlation, answer := newID(), make(chan dialect.Answer, 1)
	if m.Target != nil {
		p.calls.targets.Store(reflect.TypeOf(m.Target), m.Target)
	}
	p.calls.waiting.Store(correlation, answer)
	defer p.calls.waiting.Delete(correlation)

	for sent := false; ; sent = true {
		inbox, err := p.openInbox(ctx, sent)
		if err != nil {
			return nil, err
		}
		err = p.send(ctx, []Message{m}, dialect.Caller{To: inbox.queue, CorrelationID: correlation})[0]
		if err != nil && (!sent || !broker.Temporary(err)) {
			return nil, err
		} else if err != nil {
			continue
		}
		select {
		case a := <-answer:
			if a.State != ledger.Done {
				return nil, &CallError{State: a.State, Stage: a.Stage, Cause: a.Cause}
			}
			return orNull(a.Result), nil
		case <-inbox.gone: // the reply may have gone with it: ask again, at a new address
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// calls routes replies to the calls that wait for them.
type calls struct {
	waiting   sync.Map // correlation id: chan dialect.Answer
	targets   sync.Map // type: a Target of each dialect that has been called
	listeners sync.WaitGroup

	mu    sync.Mutex
	inbox *inbox
}

// An inbox is a reply queue, which lasts as long as its connection.
type inbox struct {
	queue string
	gone  chan struct{}
}

// openInbox returns the current inbox. Until a call has been sent, it gives up after the timeout.
func (p *Publisher) openInbox(ctx context.Context, sent bool) (in *inbox, err error) {
	if !sent {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.cfg.Timeout)
		defer cancel()
	}
	trouble := outage.New(p.cfg.Logger, "opening the reply queue")
	for {
		if in, err = p.calls.open(ctx, p.broker); err == nil || !broker.Temporary(err) || !trouble.Wait(ctx, err) {
			return in, err
		}
	}
}

func (c *calls) open(ctx context.Context, b *broker.Client) (*inbox, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inbox != nil {
		select {
		case <-c.inbox.gone:
		default:
			return c.inbox, nil
		}
	}
	queue, replies, err := b.Inbox(ctx)
	if err != nil {
		return nil, err
	}
	in := &inbox{queue: queue, gone: make(chan struct{})}
	c.listeners.Go(func() {
		defer close(in.gone)
		for reply := range replies {
			c.deliver(reply)
		}
	})
	c.inbox = in
	return in, nil
}

func (c *calls) deliver(reply amqp.Delivery) {
	correlation, answer := reply.CorrelationId, readReply(reply)
	if correlation == "" {
		for _, target := range c.targets.Range {
			var ok bool
			if correlation, answer, ok = target.(Target).Protocol().ReadReply(reply.Body); ok {
				break
			}
		}
	}
	if answer.State == ledger.Running { // a heartbeat
		return
	}
	if waiter, ok := c.waiting.LoadAndDelete(correlation); ok {
		waiter.(chan dialect.Answer) <- answer
	}
}
