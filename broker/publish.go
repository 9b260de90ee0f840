package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Message is a publishing and where it goes. It is always persistent.
type Message struct {
	// Queue is declared if it is missing. With a Delay, of at most MaxDelay, the
	// message gets there no sooner than that.
	Queue string
	Delay time.Duration
	// Exchange, if set, is used in place of Queue. With neither, the message is a
	// reply to the queue RoutingKey, and is dropped if that is gone.
	Exchange, RoutingKey string
	// Mandatory makes it an error, ErrUnroutable, if a reply's queue is gone.
	Mandatory bool

	amqp.Publishing
}

// A sender is the channel in confirm mode that all publishes share.
type sender struct {
	conn *connection
	ch   *amqp.Channel

	caughtUp chan struct{} // takes a value only between returns
	gone     chan struct{}
	why      error // set before gone is closed

	mu      sync.Mutex
	batches map[*batch]bool
	users   int
	retired bool // it takes no more users, and its last one closes it
}

// acquire reports whether the sender may be used, until release.
func (s *sender) acquire() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired || s.ch.IsClosed() {
		return false
	}
	s.users++
	return true
}

// release retires a sender that has had a nack. On RabbitMQ 3.10, a channel that
// first met a quorum queue while its leader was down goes on refusing its messages.
func (c *Client) release(s *sender, nacked bool) {
	s.mu.Lock()
	s.users, s.retired = s.users-1, s.retired || nacked
	last := s.retired && s.users == 0
	s.mu.Unlock()
	if last {
		_ = c.spawn(func() { _ = s.ch.Close() }) // else the connection is closing
	}
}

// A batch collects the returns that came while its messages were in flight.
type batch struct{ returned map[parcel]bool }

// A parcel is all that a return says of which message it was.
type parcel struct{ exchange, key, id string }

// Connect opens the publishing connection if need be, and fails if the broker has blocked it.
func (c *Client) Connect(ctx context.Context) error {
	s, err := c.currentSender(ctx)
	if err == nil {
		c.release(s, false)
	}
	return err
}

// currentSender returns an acquired sender.
func (c *Client) currentSender(ctx context.Context) (s *sender, err error) {
	err = c.use(ctx, c.publish, func(conn *connection) error {
		if reason := conn.alarm.Load(); reason != nil {
			return fmt.Errorf("the broker has blocked publishing: %s", *reason)
		}
		if c.sender == nil || !c.sender.acquire() {
			c.known.Clear()
			opened, err := await(ctx, c, func() (*sender, error) { return c.openSender(conn) })
			if err != nil {
				return err
			}
			c.sender = opened
		}
		s = c.sender
		return nil
	})
	return s, err
}

func (c *Client) openSender(conn *connection) (*sender, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	s := &sender{conn: conn, ch: ch, users: 1, caughtUp: make(chan struct{}), gone: make(chan struct{}), batches: map[*batch]bool{}}
	// Unbuffered, so that a return is taken before the confirm that follows it is read.
	returns, closed := ch.NotifyReturn(make(chan amqp.Return)), ch.NotifyClose(make(chan *amqp.Error, 1))
	if err := ch.Confirm(false); err != nil {
		return nil, err
	}
	return s, c.spawn(func() {
		defer close(s.gone)
		for {
			select {
			case <-s.caughtUp:
			case r, open := <-returns:
				if !open {
					s.why = lossOf(<-closed)
					return
				}
				s.mu.Lock()
				for b := range s.batches {
					b.returned[parcel{r.Exchange, r.RoutingKey, r.MessageId}] = true
				}
				s.mu.Unlock()
			}
		}
	})
}

var errChannelLost = errors.New("the channel to the broker was lost")

func lossOf(e *amqp.Error) error {
	if e == nil {
		return errors.New("the channel to the broker was closed")
	}
	return fmt.Errorf("%w: %w", errChannelLost, e)
}

const confirmWindow = 2048

// Publish sends the messages in order with their confirms pipelined, and returns
// an error for each: nil once the broker has confirmed and routed it. After any
// other answer the message may have arrived or not. It gives up when the broker
// has confirmed nothing for patience.
func (c *Client) Publish(ctx context.Context, patience time.Duration, messages ...Message) []error {
	errs := c.publishTogether(ctx, patience, messages)
	// The broker refuses some messages by closing the channel, which fails their
	// neighbours too. Sending those again by halves leaves each refusal to its own message.
	var (
		again []Message
		at    []int
	)
	for i, err := range errs {
		refusal, ok := errors.AsType[*amqp.Error](err)
		switch {
		case !ok || !refusal.Recover || !errors.Is(err, errChannelLost):
		case strings.Contains(refusal.Reason, fmt.Sprintf("message size %d is larger", len(messages[i].Body))):
			errs[i] = fmt.Errorf("%w: %s", ErrOversize, refusal.Reason)
		case len(messages) > 1:
			again, at = append(again, messages[i]), append(at, i)
		}
	}
	n := 0
	for half := range slices.Chunk(again, max(1, (len(again)+1)/2)) {
		for _, err := range c.Publish(ctx, patience, half...) {
			errs[at[n]] = err
			n++
		}
	}
	return errs
}

func (c *Client) publishTogether(ctx context.Context, patience time.Duration, messages []Message) []error {
	errs := make([]error, len(messages))
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	impatient := time.AfterFunc(patience, func() { cancel(errSilent) })
	defer impatient.Stop()

	s, err := c.currentSender(ctx)
	if err == nil {
		defer func() { c.release(s, slices.Contains(errs, errRefused)) }()
	}
	parcels, unready := make([]parcel, len(messages)), map[destination]error{}
	var sending []int
	for i := range messages {
		m := &messages[i]
		to := destination{m.Exchange, m.Queue}
		if errs[i] = cmp.Or(err, unready[to]); errs[i] != nil {
			continue
		}
		parcels[i].id = m.MessageId
		if parcels[i].exchange, parcels[i].key, errs[i] = c.route(ctx, m); errs[i] != nil {
			unready[to] = errs[i]
		} else if errs[i] = CheckHeaders(m.Headers, s.conn.headerRoom()); errs[i] == nil {
			sending = append(sending, i)
		}
	}
	if len(sending) == 0 {
		return errs
	}

	b := &batch{returned: map[parcel]bool{}}
	s.mu.Lock()
	s.batches[b] = true
	s.mu.Unlock()
	confirms := c.stream(ctx, s, messages, parcels, sending)
	for _, i := range sending {
		if errs[i] = s.awaitConfirm(ctx, confirms); errs[i] == nil {
			impatient.Reset(patience)
		}
	}
	select {
	case s.caughtUp <- struct{}{}:
	case <-s.gone:
	}
	s.mu.Lock()
	delete(s.batches, b)
	s.mu.Unlock()

	for _, i := range sending {
		if p := parcels[i]; !b.returned[p] {
			continue
		} else if p.exchange != "" {
			errs[i] = fmt.Errorf("%w: no queue is bound to the exchange %s for the routing key %q", ErrUnroutable, p.exchange, p.key)
		} else if messages[i].Mandatory {
			errs[i] = fmt.Errorf("%w: the reply queue %s does not exist", ErrUnroutable, p.key)
		} else {
			c.known.Delete(destination{queue: p.key})
			errs[i] = fmt.Errorf("the queue %s does not exist, or has just been deleted", p.key)
		}
	}
	return errs
}

// stream writes the messages from another goroutine, because a write can block
// past any context. It passes on each one's confirmation: nil if the write failed.
func (c *Client) stream(ctx context.Context, s *sender, messages []Message, parcels []parcel, sending []int) <-chan *amqp.DeferredConfirmation {
	confirms := make(chan *amqp.DeferredConfirmation, min(len(sending), confirmWindow))
	copies := make([]Message, len(sending)) // the caller may reuse its slice once it has given up
	for n, i := range sending {
		copies[n] = messages[i]
	}
	if c.spawn(func() {
		defer close(confirms)
		for n, m := range copies {
			if m.DeliveryMode = amqp.Persistent; m.Delay > 0 {
				m.Expiration = strconv.FormatInt((m.Delay + time.Millisecond).Milliseconds(), 10)
			}
			p, mandatory := parcels[sending[n]], m.Queue != "" || m.Exchange != "" || m.Mandatory
			confirm, _ := s.ch.PublishWithDeferredConfirmWithContext(ctx, p.exchange, p.key, mandatory, false, m.Publishing)
			select {
			case confirms <- confirm:
			case <-ctx.Done():
				return
			}
		}
	}) != nil {
		close(confirms)
	}
	return confirms
}

func (s *sender) awaitConfirm(ctx context.Context, confirms <-chan *amqp.DeferredConfirmation) error {
	var confirm *amqp.DeferredConfirmation
	select {
	case confirm = <-confirms:
	case <-ctx.Done():
	}
	if confirm != nil {
		if _, _ = confirm.WaitContext(ctx); confirm.Acked() {
			return nil
		}
	}
	if reason := s.conn.alarm.Load(); reason != nil {
		return fmt.Errorf("the broker has blocked publishing: %s", *reason)
	}
	if ctx.Err() == nil && s.ch.IsClosed() {
		select {
		case <-s.gone:
			return s.why
		case <-ctx.Done():
		}
	}
	return cmp.Or(context.Cause(ctx), errRefused)
}

var errRefused = errors.New("the broker did not take the message; its queue may be full")
