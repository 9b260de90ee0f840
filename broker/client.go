// Package broker is lateack's side of RabbitMQ: connections, topology, confirmed
// publishing and the delay queues. It holds no SQL.
//
// Its types belong to the engine, which package lateack drives. They keep working,
// but an application has no need of them.
package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Config says how to reach the broker.
type Config struct {
	URL string
	// TLS replaces the TLS settings in an amqps:// URL.
	TLS  *tls.Config
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Client is two connections, opened on first use and again after a loss: one
// publishes, and the other does the rest, since an alarm blocks a connection
// that publishes. It is safe for concurrent use.
type Client struct {
	dialer           *dialer
	control, publish link
	known            sync.Map // the queues and exchanges seen to exist
	life             context.Context
	end              context.CancelFunc

	mu      sync.Mutex
	sender  *sender
	running sync.WaitGroup
}

var (
	// ErrUnroutable means that no queue is bound for a message, or that its exchange does not exist.
	ErrUnroutable = errors.New("the message is unroutable")
	// ErrNoQueue means that the queue does not exist.
	ErrNoQueue = errors.New("no such queue on the broker")
	// ErrOversize means that the broker will not take a body so large.
	ErrOversize = errors.New("the body is over the broker's max_message_size")

	errClosed   = errors.New("the broker client is closed")
	errTooLarge = errors.New("the headers are too large")
)

// Temporary reports whether trying again may help with nothing changed on our side.
func Temporary(err error) bool {
	for _, final := range []error{ErrUnroutable, errClosed, errTooLarge, ErrOversize, context.Canceled} {
		if errors.Is(err, final) {
			return false
		}
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !untrusted && code(err) != amqp.AccessRefused && code(err) != amqp.NotAllowed
}

// code returns the broker's reply code in err, or 0.
func code(err error) int {
	if e, ok := errors.AsType[*amqp.Error](err); ok && e != nil {
		return e.Code
	}
	return 0
}

// New checks the configuration. It does not connect.
func New(cfg Config) (*Client, error) {
	d, err := newDialer(cfg)
	if err != nil {
		return nil, err
	}
	c := &Client{dialer: d, control: link{turn: make(chan struct{}, 1)}, publish: link{turn: make(chan struct{}, 1)}}
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

// Location returns the broker's address and the virtual host.
func (c *Client) Location() (address, vhost string) { return c.dialer.address, c.dialer.uri.Vhost }

// Close flushes acks and closes the connections. It takes about a second at most.
func (c *Client) Close() {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	var links sync.WaitGroup
	for _, l := range []*link{&c.control, &c.publish} {
		links.Go(func() {
			l.turn <- struct{}{}
			defer func() { <-l.turn }()
			if l.conn != nil {
				l.conn.close()
			}
		})
	}
	links.Wait()
	c.running.Wait()
}

// spawn runs fn in a goroutine that Close waits for. It must end when the connections do.
func (c *Client) spawn(fn func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return errClosed
	}
	c.running.Go(fn)
	return nil
}

// A link is a connection and its successors.
type link struct {
	turn chan struct{} // a mutex that can be given up on
	conn *connection
}

// use calls fn with the link's live connection, one caller at a time.
func (c *Client) use(ctx context.Context, l *link, fn func(*connection) error) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if c.life.Err() != nil {
		return errClosed
	}
	if l.conn == nil || l.conn.IsClosed() {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(c.life, cancel)()
		conn, err := c.dialer.dial(ctx)
		if err != nil {
			return err
		}
		l.conn = conn
		c.known.Clear() // a restart may have taken some
	}
	return fn(l.conn)
}

const answerTimeout = 15 * time.Second

var errSilent = errors.New("the broker did not answer in time")

// await runs a call of the AMQP library, which has no timeouts, and stops
// waiting for it when ctx ends. The call itself ends with its connection.
func await[T any](ctx context.Context, c *Client, call func() (T, error)) (zero T, err error) {
	type answer struct {
		value T
		err   error
	}
	done := make(chan answer, 1)
	if err := c.spawn(func() { v, err := call(); done <- answer{v, err} }); err != nil {
		return zero, err
	}
	select {
	case a := <-done:
		return a.value, a.err
	case <-time.After(answerTimeout):
		return zero, errSilent
	case <-c.life.Done():
		return zero, errClosed
	case <-ctx.Done():
		return zero, cmp.Or(context.Cause(ctx), ctx.Err())
	}
}

func (c *Client) controlConnection(ctx context.Context) (conn *connection, err error) {
	err = c.use(ctx, &c.control, func(live *connection) error { conn = live; return nil })
	return conn, err
}

// ask runs fn on a channel of its own, since a refusal closes the channel and
// concurrent requests on one would swap their answers.
func ask[T any](ctx context.Context, c *Client, fn func(*amqp.Channel) (T, error)) (zero T, err error) {
	conn, err := c.controlConnection(ctx)
	if err != nil {
		return zero, err
	}
	return await(ctx, c, func() (none T, err error) { // it may outlive ask, so it has results of its own
		ch, err := conn.Channel()
		if err != nil {
			return none, err
		}
		defer ch.Close()
		return fn(ch)
	})
}

// do is ask for a request with no answer but success.
func (c *Client) do(ctx context.Context, fn func(*amqp.Channel) error) error {
	_, err := ask(ctx, c, func(ch *amqp.Channel) (struct{}, error) { return struct{}{}, fn(ch) })
	return err
}
