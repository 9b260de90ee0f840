package oslo

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/wire"
)

// Target is a [lateack.Target] that addresses oslo.messaging servers: by default
// any one on the topic that the message's Queue names. Nothing is declared, so
// a topic that no server has listened on gives [lateack.ErrUnroutable].
type Target struct {
	// Exchange is the servers' control_exchange. The default is openstack.
	Exchange string
	// Server, if set, names the one server that gets the message.
	Server string
	// Fanout sends a cast to every server.
	Fanout bool
}

var _ lateack.Target = Target{}

// Protocol is for lateack to call. What it returns is internal.
func (t Target) Protocol() dialect.Target { return sending(t) }

type sending Target

// maxExpiry is the longest expiration that every RabbitMQ accepts.
const maxExpiry = (1<<32 - 1) * time.Millisecond

// Encode returns a request as an oslo.messaging client would send it.
func (t sending) Encode(topic string, r dialect.Request) (out broker.Message, err error) {
	out.Exchange, out.RoutingKey = cmp.Or(t.Exchange, DefaultExchange), topic
	switch {
	case !r.NotBefore.IsZero():
		return out, errors.New("a message to an oslo.messaging server cannot have a delay")
	case t.Fanout && t.Server != "":
		return out, errors.New("a message goes to one server or by fanout, not both")
	case t.Fanout && r.Caller.To != "":
		return out, errors.New("a call cannot go by fanout")
	case t.Fanout:
		out.Exchange = fanoutExchange(topic)
	case t.Server != "":
		out.RoutingKey += "." + t.Server
	}
	m, err := parseMethod(r.Method)
	if err := cmp.Or(err, wire.CheckName("the exchange", out.Exchange), wire.CheckName("the topic with its server", out.RoutingKey)); err != nil {
		return out, err
	}
	args, err := arguments(r.Data)
	if err != nil {
		return out, errors.New("the data must be a JSON object: the method's keyword arguments")
	}

	message := map[string]any{"method": m.name, "args": args, "_unique_id": r.ID}
	for key, value := range map[string]string{
		"namespace": m.namespace, "version": m.version, "_msg_id": r.Caller.CorrelationID, "_reply_q": r.Caller.To,
	} {
		if value != "" {
			message[key] = value
		}
	}
	for name, value := range r.Meta {
		message[contextPrefix+name] = value
	}
	if out.Publishing, err = wrap(message); err != nil {
		return out, fmt.Errorf("the data is not JSON: %w", err)
	}
	if left := time.Until(r.Deadline); !r.Deadline.IsZero() && left < maxExpiry {
		out.Expiration = strconv.FormatInt(max(left.Milliseconds(), 1), 10)
	}
	return out, nil
}
