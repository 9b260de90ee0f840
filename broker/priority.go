package broker

import (
	"context"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// IgnoresPriority says why an existing queue delivers in order of arrival whatever the
// messages' priorities, or returns "" if it does not. It changes nothing.
func (c *Client) IgnoresPriority(ctx context.Context, queue string) (why string, err error) {
	ours, _, err := c.Risks(ctx, queue)
	if err != nil {
		return "", err
	}
	s := settings{flags: map[string]bool{"durable": true}, args: amqp.Table{}}
	if !ours {
		if err := s.read(ctx, c, queue); err != nil {
			return "", err
		}
	}
	if isQuorum := ours || s.args["x-queue-type"] == "quorum"; !isQuorum {
		if s.args["x-max-priority"] == nil {
			return "it is a classic queue with no x-max-priority", nil
		}
		return "", nil
	}
	version, err := c.Version(ctx)
	if strings.HasPrefix(version, "RabbitMQ 3.") {
		return "quorum queues have priorities only from RabbitMQ 4.0", nil
	}
	return "", err
}
