package sending

import (
	"cmp"
	"context"
	"reflect"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// Call sends a draft, and waits until its cast has ended or is dead. If the reply
// queue is lost with its connection, it asks again under the same id.
func (s *Sender) Call(ctx context.Context, draft wire.Draft) (dialect.Answer, error) {
	if s.Broker == nil {
		return dialect.Answer{}, errNoBroker
	}
	draft.ID = cmp.Or(draft.ID, wire.NewID())
	if draft.Target != nil {
		s.replies.dialects.Store(reflect.TypeOf(draft.Target), draft.Target.Protocol())
	}
	correlation := wire.NewID()
	answer := make(chan dialect.Answer, 1)
	s.replies.waiting.Store(correlation, answer)
	defer s.replies.waiting.Delete(correlation)

	// Until the call has been sent once, it fails as a cast would. After that it waits out any outage.
	sent := false
	for ctx.Err() == nil || !sent {
		inbox, err := s.openInbox(ctx, sent)
		if err != nil {
			return dialect.Answer{}, err
		}
		err = s.send(ctx, []wire.Draft{draft}, dialect.Caller{To: inbox.queue, CorrelationID: correlation})[0]
		if err != nil && sent && broker.Temporary(err) {
			continue
		}
		if err != nil {
			return dialect.Answer{}, err
		}
		sent = true
		select {
		case a := <-answer:
			return a, nil
		case <-inbox.gone: // the reply may have gone with it
		case <-ctx.Done():
		}
	}
	return dialect.Answer{}, ctx.Err()
}

// openInbox returns the current inbox. Unless the call has been sent, it gives up after the timeout.
func (s *Sender) openInbox(ctx context.Context, sent bool) (*inbox, error) {
	if !sent {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Timeout)
		defer cancel()
	}
	trouble := outage.New(s.Log, "opening the reply queue")
	for {
		current, err := s.replies.open(ctx, s.Broker)
		if err == nil || !broker.Temporary(err) || !trouble.Wait(ctx, err) {
			return current, err
		}
	}
}

// A replyRouter brings each reply to the call that waits for it.
type replyRouter struct {
	waiting   sync.Map // of correlation id to chan dialect.Answer
	dialects  sync.Map // of a Target's type to its dialect.Target, for each that has been called
	listeners sync.WaitGroup

	mu    sync.Mutex
	inbox *inbox
}

// An inbox is a reply queue, which lasts as long as its connection.
type inbox struct {
	queue string
	gone  chan struct{}
}

func (in *inbox) isGone() bool {
	select {
	case <-in.gone:
		return true
	default:
		return false
	}
}

func (r *replyRouter) open(ctx context.Context, client *broker.Client) (*inbox, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inbox != nil && !r.inbox.isGone() {
		return r.inbox, nil
	}
	queue, replies, err := client.Inbox(ctx)
	if err != nil {
		return nil, err
	}
	opened := &inbox{queue: queue, gone: make(chan struct{})}
	r.listeners.Go(func() {
		defer close(opened.gone)
		for reply := range replies {
			r.deliver(&reply)
		}
	})
	r.inbox = opened
	return opened, nil
}

func (r *replyRouter) deliver(reply *amqp.Delivery) {
	correlation, answer := r.read(reply)
	if answer.State == ledger.Running { // a heartbeat
		return
	}
	if waiter, ok := r.waiting.LoadAndDelete(correlation); ok {
		waiter.(chan dialect.Answer) <- answer
	}
}

// read decodes a reply in whichever dialect recognises it, or else in our own format.
func (r *replyRouter) read(reply *amqp.Delivery) (correlation string, answer dialect.Answer) {
	for _, target := range r.dialects.Range {
		if correlation, answer, ok := target.(dialect.Target).ReadReply(reply); ok {
			return correlation, answer
		}
	}
	return reply.CorrelationId, wire.ReadReply(reply)
}
