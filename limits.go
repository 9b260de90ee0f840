package lateack

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The limits. A [Publisher] refuses a message beyond them. One that another
// client sends, and a stage that saves too much, makes a dead letter.
const (
	// MaxDataSize bounds, each by itself and in bytes, a cast's body, its saved
	// data, its outputs, its result and its list of predecessors.
	MaxDataSize = 4 << 20
	// MaxNameSize bounds an id, a key, a group, a method and a stage's name, in bytes.
	MaxNameSize = 255

	maxQueueName = 200      // leaves room in AMQP's 255 for the retry and dead suffixes
	maxMetaSize  = 64 << 10 // of a message's headers, as JSON
	maxErrorSize = 8 << 10  // of a stored cause
)

// checkName reports why AMQP or Postgres could not keep a name as it is.
func checkName(what, name string, limit int) error {
	switch {
	case len(name) > limit:
		return fmt.Errorf("%s is %d bytes; the limit is %d", what, len(name), limit)
	case !utf8.ValidString(name):
		return fmt.Errorf("%s %q is not valid UTF-8", what, name)
	case strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("%s %q contains a control character", what, name)
	}
	return nil
}

func requireName(what, name string, limit int) error {
	if name == "" {
		return fmt.Errorf("%s is empty", what)
	}
	return checkName(what, name, limit)
}

func checkSize(what string, size, limit int) error {
	if size > limit {
		return fmt.Errorf("%s is %d bytes; the limit is %d", what, size, limit)
	}
	return nil
}

// clip makes any text fit for Postgres, in about limit bytes.
func clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\uFFFD"), "\uFFFD")
}

func checkQueueName(name string) error {
	if strings.HasPrefix(name, "amq.") {
		return fmt.Errorf("the queue's name %q starts with amq., which RabbitMQ reserves", name)
	}
	return requireName("the queue's name", name, maxQueueName)
}
