package servers

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// DeleteQueues deletes queues, with the dead-letter and retry queues that lateack makes for each.
func DeleteQueues(url string, queues ...string) error {
	conn, err := DialAMQP(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return DeleteQueuesOn(ch, queues...)
}

// DeleteQueuesOn is [DeleteQueues] on an open channel.
func DeleteQueuesOn(ch *amqp.Channel, queues ...string) error {
	suffixes := []string{"", ".dead", ".retry.125ms", ".retry.250ms", ".retry.500ms"}
	for seconds := 1; seconds <= 512; seconds *= 2 {
		suffixes = append(suffixes, fmt.Sprintf(".retry.%ds", seconds))
	}
	for _, queue := range queues {
		for _, suffix := range suffixes {
			if _, err := ch.QueueDelete(queue+suffix, false, false, false); err != nil {
				return fmt.Errorf("delete queue %s: %w", queue+suffix, err)
			}
		}
	}
	return nil
}
