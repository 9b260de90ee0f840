package broker

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Delivery is a message that is unacked until exactly one of Ack and Requeue is called.
type Delivery struct {
	amqp.Publishing
	// Unreadable says why the headers had to be replaced, if they did.
	Unreadable string

	tag uint64
	sub *subscription
}

// Ack tells the broker to forget the message. If it does not get there, the message comes again.
func (d *Delivery) Ack() {
	_ = d.sub.ch.Ack(d.tag, false)
	d.sub.count(-1, false)
}

// Requeue gives the message back to the broker.
func (d *Delivery) Requeue() {
	_ = d.sub.ch.Nack(d.tag, false, true) // a closed channel has done so already
	d.sub.count(-1, false)
}

// Lost reports that the delivery's channel is gone, so that the broker has requeued it already.
func (d *Delivery) Lost() bool { return d.sub.ch.IsClosed() }

// Copy returns the message without what is dangerous to publish again.
func (d *Delivery) Copy() amqp.Publishing {
	p := d.Publishing
	p.Headers, p.UserId, p.Expiration = amqp.Table{}, "", ""
	for name, value := range d.Headers {
		if !Reserved(name) {
			p.Headers[name] = value
		}
	}
	return p
}

// Feed takes a queue's messages, never more than its prefetch unsettled at once,
// across any number of subscriptions one after the other.
type Feed struct {
	client   *Client
	queue    string
	prefetch int

	mu        sync.Mutex
	unsettled int
}

// Feed returns a feed of a queue. It does not subscribe.
func (c *Client) Feed(queue string, prefetch int) *Feed {
	return &Feed{client: c, queue: queue, prefetch: prefetch}
}

// A subscription is one channel of a feed. It outlives Run until its deliveries are settled.
type subscription struct {
	feed      *Feed
	ch        *amqp.Channel
	unsettled int // guarded by the feed's mutex, like over
	over      bool
}

func (s *subscription) count(change int, over bool) {
	s.feed.mu.Lock()
	s.feed.unsettled += change
	s.unsettled += change
	s.over = s.over || over
	finished := s.over && s.unsettled == 0
	s.feed.mu.Unlock()
	if finished {
		_ = s.feed.client.spawn(func() { _ = s.ch.Close() }) // else the connection is closing
	}
}

// room is the prefetch that deliveries of earlier subscriptions leave.
func (s *subscription) room() int {
	s.feed.mu.Lock()
	defer s.feed.mu.Unlock()
	return s.feed.prefetch - (s.feed.unsettled - s.unsettled)
}

// Run subscribes, calls subscribed, and passes each delivery to handle, which
// may block until the context it is given ends. It returns nil when ctx ends, or
// why the subscription was lost. Deliveries may be settled after that.
//
// Deliveries of an earlier Run count against the prefetch until they are
// settled. A consumer's prefetch is fixed, so each increase is another consumer.
func (f *Feed) Run(ctx context.Context, subscribed func(), handle func(context.Context, *Delivery)) error {
	c := f.client
	conn, err := c.controlConnection(ctx)
	if err != nil {
		return err
	}
	ch, err := await(ctx, c, conn.Channel)
	if err != nil {
		return err
	}
	s, closed := &subscription{feed: f, ch: ch}, ch.NotifyClose(make(chan *amqp.Error, 1))
	live, lose := context.WithCancelCause(ctx)
	defer lose(nil)

	var (
		readers sync.WaitGroup
		tags    []string
		why     *amqp.Error
		unsure  bool // whether a request is still under way, and may leave a consumer that nobody reads
	)
	for granted := 0; live.Err() == nil; {
		if more := s.room() - granted; more > 0 {
			tag := "lateack-" + strconv.Itoa(len(tags))
			deliveries, err := await(live, c, func() (<-chan amqp.Delivery, error) {
				if err := ch.Qos(more, 0, false); err != nil {
					return nil, err
				}
				return ch.Consume(f.queue, tag, false, false, false, false, nil)
			})
			if err != nil {
				lose(err)
				unsure = true
				break
			}
			if granted, tags = granted+more, append(tags, tag); len(tags) == 1 {
				subscribed()
			}
			readers.Go(func() {
				for d := range deliveries {
					s.count(1, false)
					handle(live, s.delivery(&d))
				}
				lose(errCancelled)
			})
		}
		var again <-chan time.Time
		if granted < f.prefetch {
			again = time.After(100 * time.Millisecond)
		}
		select {
		case <-again:
		case why = <-closed:
			lose(lossOf(why))
		case <-live.Done():
		}
	}

	hangUp := time.AfterFunc(hangUpAfter, func() { _ = conn.socket.Close() })
	if unsure {
		_ = ch.Close()
	}
	for _, tag := range tags {
		_ = ch.Cancel(tag, false) // on failure the channel is gone, and its consumers too
	}
	hangUp.Stop()
	readers.Wait()
	s.count(0, true)
	if ctx.Err() != nil {
		return nil
	}
	select { // a reader may have noticed first, and it is not told why
	case e := <-closed:
		why = cmp.Or(why, e)
	default:
	}
	if why != nil {
		return lossOf(why)
	}
	return cmp.Or(context.Cause(live), errCancelled)
}

// hangUpAfter is how long a silent broker may hold up the end of a subscription.
const hangUpAfter = 2 * time.Second

var errCancelled = errors.New("the broker cancelled the subscription; the queue may have been deleted")

func (s *subscription) delivery(d *amqp.Delivery) *Delivery {
	unreadable, _ := d.Headers[unreadableHeader].(string)
	return &Delivery{tag: d.DeliveryTag, sub: s, Unreadable: unreadable, Publishing: amqp.Publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId,
		Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}}
}

// Inbox declares a private queue for replies. It lasts as long as the
// connection; the channel is closed when it is gone.
func (c *Client) Inbox(ctx context.Context) (queue string, replies <-chan amqp.Delivery, err error) {
	conn, err := c.controlConnection(ctx)
	if err != nil {
		return "", nil, err
	}
	type inbox struct {
		amqp.Queue
		replies <-chan amqp.Delivery
	}
	in, err := await(ctx, c, func() (in inbox, err error) {
		ch, err := conn.Channel()
		if err != nil {
			return in, err
		}
		if in.Queue, err = ch.QueueDeclare("", false, true, true, false, nil); err != nil {
			return in, err
		}
		in.replies, err = ch.Consume(in.Name, "", true, true, false, false, nil)
		return in, err
	})
	return in.Name, in.replies, err
}
