package broker

import (
	"context"
	"regexp"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
)

var mismatch = regexp.MustCompile(`inequivalent arg '([^']+)'.* but current is (?:the value )?'([^']*)'`)

// Inspect reports whether an existing queue is as Declare makes it. If not, it
// lists the settings by which the queue can drop work. It cannot see policies.
//
// AMQP has no way to read a queue's settings, but a refused declaration names
// one that differs; so it declares again with that one until it is accepted.
func (c *Client) Inspect(ctx context.Context, queue string) (ours bool, risks []string, err error) {
	err = c.declare(ctx, queue, forwardingTo(DeadQueue(queue)))
	if err == nil {
		if err = c.declare(ctx, DeadQueue(queue), quorum()); code(err) == amqp.PreconditionFailed {
			err = nil
		}
		return true, nil, err
	} else if code(err) != amqp.PreconditionFailed && code(err) != amqp.AccessRefused {
		return false, nil, err
	}
	flags, args := map[string]bool{"durable": true}, amqp.Table{}
	for tries := 0; code(err) == amqp.PreconditionFailed && tries < 20; tries++ {
		err = c.do(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(queue, flags["durable"], flags["auto_delete"], false, false, args)
			return err
		})
		if code(err) != amqp.PreconditionFailed {
			break
		}
		found := mismatch.FindStringSubmatch(err.Error())
		if found == nil {
			break
		}
		name, value := found[1], found[2]
		if n, notNumber := strconv.ParseInt(value, 10, 64); name == "durable" || name == "auto_delete" {
			flags[name] = value == "true"
		} else if value == "true" || value == "false" {
			args[name] = value == "true"
		} else if notNumber == nil {
			args[name] = n
		} else {
			args[name] = value
		}
	}
	if code(err) != 0 && code(err) != amqp.PreconditionFailed && code(err) != amqp.AccessRefused && code(err) != amqp.InternalError || code(err) == 0 && err != nil {
		return false, nil, err
	}
	risks = dangers(flags, args)
	if err != nil && len(risks) == 0 {
		risks = append(risks, "its settings could not be read")
	}
	return false, risks, nil
}

func dangers(flags map[string]bool, args amqp.Table) (risks []string) {
	has := func(name string) bool { return args[name] != nil }
	for _, risk := range []struct {
		applies bool
		text    string
	}{
		{!flags["durable"], "it is not durable, so a broker restart empties it"},
		{flags["auto_delete"], "it is deleted when its last consumer leaves"},
		{has("x-expires"), "x-expires deletes it when unused"},
		{has("x-message-ttl"), "x-message-ttl removes messages that wait"},
		{(has("x-max-length") || has("x-max-length-bytes")) && (!has("x-overflow") || args["x-overflow"] == "drop-head"),
			"its length limit removes the oldest messages"},
		{args["x-queue-type"] == "quorum" && !has("x-dead-letter-exchange"),
			"it has no dead-letter exchange for messages past their delivery limit, which is 20 by default on RabbitMQ 4"},
	} {
		if risk.applies {
			risks = append(risks, risk.text)
		}
	}
	return risks
}
