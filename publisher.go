package lateack

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/ledger"
)

// PublisherConfig configures a [Publisher].
type PublisherConfig struct {
	// BrokerURL, BrokerTLS and Dial are as in [Config]. A publisher that only
	// uses CastTx needs none of them.
	BrokerURL string
	BrokerTLS *tls.Config
	Dial      func(ctx context.Context, network, address string) (net.Conn, error)

	// Queue is for messages that name none.
	Queue string
	// Timeout is how long a send keeps trying while the broker confirms nothing.
	// The default is 30 seconds.
	Timeout time.Duration
	// Logger defaults to zap's global logger.
	Logger *zap.Logger
}

// Publisher sends casts. It connects on first use, reconnects by itself, and is
// safe for concurrent use.
type Publisher struct {
	cfg    PublisherConfig
	broker *broker.Client
	calls  calls
}

// ErrUnroutable means that no queue is bound for a message, or that its exchange does not exist.
var ErrUnroutable = broker.ErrUnroutable

// BatchError is what [Publisher.CastMany] returns when not every message was confirmed.
type BatchError struct {
	// Errs has an element for each message: nil if the broker confirmed it.
	Errs []error
}

func (e *BatchError) Error() string {
	failed := e.Unwrap()
	return fmt.Sprintf("%d of %d casts were not confirmed, the first because: %v", len(failed), len(e.Errs), cmp.Or(failed...))
}

// Unwrap returns the errors that are not nil.
func (e *BatchError) Unwrap() (failed []error) {
	for _, err := range e.Errs {
		if err != nil {
			failed = append(failed, err)
		}
	}
	return failed
}

// NewPublisher checks the configuration. It does not connect.
func NewPublisher(cfg PublisherConfig) (*Publisher, error) {
	if cfg.Timeout < 0 {
		return nil, errors.New("PublisherConfig.Timeout cannot be negative")
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, 30*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, zap.L())
	p := &Publisher{cfg: cfg}
	if cfg.BrokerURL == "" {
		return p, nil
	}
	var err error
	if p.broker, err = broker.New(broker.Config{URL: cfg.BrokerURL, TLS: cfg.BrokerTLS, Dial: cfg.Dial}); err != nil {
		return nil, err
	}
	return p, nil
}

var errNoBroker = errors.New("PublisherConfig.BrokerURL is empty")

// Close closes the connections. Sends and calls in progress fail.
func (p *Publisher) Close() {
	if p.broker != nil {
		p.broker.Close()
	}
	p.calls.listeners.Wait()
}

// Cast sends a message and returns nil once the broker has confirmed it. After
// an error it may have arrived all the same; sending it again with the same ID is safe.
func (p *Publisher) Cast(ctx context.Context, m Message) error {
	return p.send(ctx, []Message{m}, dialect.Caller{})[0]
}

// CastMany sends messages with their confirms pipelined, and returns nil once
// all are confirmed. Otherwise the error is a *[BatchError]; a bad message does
// not stop the others.
func (p *Publisher) CastMany(ctx context.Context, messages []Message) error {
	if errs := p.send(ctx, messages, dialect.Caller{}); cmp.Or(errs...) != nil {
		return &BatchError{Errs: errs}
	}
	return nil
}

// CastTx records a cast in the caller's transaction, which must be on the
// ledger's database: it is sent if and only if that commits. A running consumer
// relays it to the broker, and the ledger must have been migrated. Repeating a cast changes nothing; an id that is known
// with other data is an error.
func (p *Publisher) CastTx(ctx context.Context, tx pgx.Tx, m Message) error {
	m.Queue = cmp.Or(m.Queue, p.cfg.Queue)
	l, err := m.outgoing()
	if err != nil {
		return err
	}
	return ledger.Enqueue(ctx, tx, l.send(m.Queue, m.Delay))
}

// send publishes until each message is confirmed or refused, or the broker has
// confirmed nothing for the timeout.
func (p *Publisher) send(ctx context.Context, messages []Message, caller dialect.Caller) []error {
	errs := make([]error, len(messages))
	todo := make([]broker.Message, 0, len(messages))
	at := make([]int, 0, len(messages)) // where each of todo is in messages
	for i, m := range messages {
		m.Queue = cmp.Or(m.Queue, p.cfg.Queue)
		out, err := m.wire(caller)
		if errs[i] = err; err == nil && p.broker == nil {
			errs[i] = errNoBroker
		} else if err == nil {
			todo, at = append(todo, out), append(at, i)
		}
	}

	trouble := outage.New(p.cfg.Logger, "publishing")
	for giveUp := time.Now().Add(p.cfg.Timeout); len(todo) > 0; {
		results, left := p.broker.Publish(ctx, max(time.Until(giveUp), min(p.cfg.Timeout, time.Second)), todo...), 0
		for j, err := range results {
			if errs[at[j]] = err; err == nil {
				giveUp = time.Now().Add(p.cfg.Timeout)
			} else if broker.Temporary(err) {
				todo[left], at[left] = todo[j], at[j]
				left++
			}
		}
		if todo, at = todo[:left], at[:left]; left == 0 {
			trouble.Over()
		} else if !trouble.Wait(ctx, errs[at[0]]) || !time.Now().Before(giveUp) {
			break
		}
	}
	return errs
}

// wire returns the message as a publisher sends it.
func (m Message) wire(caller dialect.Caller) (out broker.Message, err error) {
	l, err := m.encode()
	if err != nil {
		return out, err
	} else if m.Target != nil {
		_, out, err = m.foreign(l, caller)
		return out, err
	}
	if m.Delay > 0 {
		l.NotBefore = time.Now().Add(m.Delay)
	}
	out = l.wire(m.Queue)
	out.ReplyTo, out.CorrelationId = caller.To, caller.CorrelationID
	return out, nil
}
