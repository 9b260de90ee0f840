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
	"github.com/lateack/lateack/internal/sending"
	"github.com/lateack/lateack/internal/wire"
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
	queue  string
	sender *sending.Sender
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
	sender := &sending.Sender{Timeout: cmp.Or(cfg.Timeout, 30*time.Second), Log: cmp.Or(cfg.Logger, zap.L())}
	if cfg.BrokerURL != "" {
		var err error
		sender.Broker, err = broker.New(broker.Config{URL: cfg.BrokerURL, TLS: cfg.BrokerTLS, Dial: cfg.Dial})
		if err != nil {
			return nil, err
		}
	}
	return &Publisher{queue: cfg.Queue, sender: sender}, nil
}

// Close closes the connections. Sends and calls in progress fail.
func (p *Publisher) Close() { p.sender.Close() }

// Cast sends a message and returns nil once the broker has confirmed it. After
// an error it may have arrived all the same; sending it again with the same ID is safe.
func (p *Publisher) Cast(ctx context.Context, m Message) error {
	return p.sender.Send(ctx, []wire.Draft{p.draft(m)})[0]
}

// CastMany sends messages with their confirms pipelined, and returns nil once
// all are confirmed. Otherwise the error is a *[BatchError]; a bad message does
// not stop the others.
func (p *Publisher) CastMany(ctx context.Context, messages []Message) error {
	drafts := make([]wire.Draft, len(messages))
	for i, m := range messages {
		drafts[i] = p.draft(m)
	}
	errs := p.sender.Send(ctx, drafts)
	if cmp.Or(errs...) != nil {
		return &BatchError{Errs: errs}
	}
	return nil
}

// CastTx records a cast in the caller's transaction, which must be on the
// ledger's database: it is sent if and only if that commits. A running consumer
// relays it to the broker, and the ledger must have been migrated. Repeating a
// cast changes nothing; an id that is known with other data is an error.
func (p *Publisher) CastTx(ctx context.Context, tx pgx.Tx, m Message) error {
	draft := p.draft(m)
	send, err := draft.ForOutbox(nil)
	if err != nil {
		return err
	}
	return ledger.Enqueue(ctx, tx, send)
}

// draft gives a message that names no queue the publisher's.
func (p *Publisher) draft(m Message) wire.Draft {
	m.Queue = cmp.Or(m.Queue, p.queue)
	return m.draft()
}
