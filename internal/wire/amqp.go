package wire

import (
	"maps"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/payload"
	"github.com/lateack/lateack/ledger"
)

// Our headers, which are part of the stored format.
const (
	headerPrefix    = "lateack-"
	keyHeader       = "lateack-key"
	groupHeader     = "lateack-group"
	parentHeader    = "lateack-parent"
	afterHeader     = "lateack-after"
	notBeforeHeader = "lateack-not-before"
	deadlineHeader  = "lateack-deadline"
	// afterBytesHeader says that the body starts with this many bytes of JSON:
	// a list of predecessors too long for a header.
	afterBytesHeader = "lateack-after-bytes"
	// recordedAtHeader marks our own copy of a cast, with when the ledger first saw that.
	recordedAtHeader = "lateack-recorded-at"
	// refusalsHeader counts the times that the ledger would not record a message.
	refusalsHeader = "lateack-refusals"
	// exchangeHeader and routingKeyHeader say where the original of a copy was sent.
	exchangeHeader   = "lateack-exchange"
	routingKeyHeader = "lateack-routing-key"
	identityHeader   = "lateack-identity"
	// unmappedHeader marks our own copy of a message that its queue's rule has yet to map.
	unmappedHeader = "lateack-unmapped"

	// The stage headers inform people. The ledger decides.
	stageHeader   = "lateack-stage"
	attemptHeader = "lateack-attempt"
	errorHeader   = "lateack-error"
	stateHeader   = "lateack-state"
)

const maxAfterInHeader = 64

// ConfirmTimeout is how long a consumer waits for the broker to confirm a publish.
// After that it has another way: the outbox, a requeue or the next round.
const ConfirmTimeout = 3 * time.Second

// isMeta reports whether a header is the user's.
func isMeta(header string) bool {
	return !strings.HasPrefix(header, headerPrefix) && !broker.Reserved(header)
}

func checkHeaders(meta map[string]any) error {
	return broker.CheckHeaders(mapValues(meta, toAMQP), maxMetaSize)
}

// ForBroker returns the message as it is published to a queue, or to its own exchange if it names one.
func (m *Message) ForBroker(queue string) broker.Message {
	out := broker.Message{Queue: queue, Exchange: m.Exchange, RoutingKey: m.RoutingKey}
	out.Publishing = amqp.Publishing{
		MessageId:   m.ID,
		Type:        m.Method,
		ContentType: m.ContentType,
		Headers:     m.metaHeaders(),
		Body:        m.Body,

		ContentEncoding: m.ContentEncoding,
		Priority:        uint8(m.Priority),
	}
	if m.Arrived != nil {
		m.Arrived.describeIn(&out.Publishing)
	}
	if m.Unmapped {
		out.Headers[unmappedHeader] = true
	}
	setNameHeader(out.Headers, identityHeader, m.Identity)
	setNameHeader(out.Headers, keyHeader, m.Key)
	setNameHeader(out.Headers, groupHeader, m.Group)
	setNameHeader(out.Headers, parentHeader, m.Parent)
	setTimeHeader(out.Headers, notBeforeHeader, m.NotBefore)
	setTimeHeader(out.Headers, deadlineHeader, m.Deadline)
	switch {
	case len(m.After) > maxAfterInHeader:
		list, _ := payload.Marshal(m.After) // strings always encode
		out.Headers[afterBytesHeader] = int64(len(list))
		out.Body = append(list, m.Body...)
	case len(m.After) > 0:
		ids := make([]any, len(m.After))
		for i, id := range m.After {
			ids[i] = id
		}
		out.Headers[afterHeader] = ids
	}
	return out
}

// metaHeaders returns no headers for meta that would close the connection. The ledger still has it.
func (m *Message) metaHeaders() amqp.Table {
	if len(m.Meta) == 0 || checkHeaders(m.Meta) != nil {
		return amqp.Table{}
	}
	headers := mapValues(m.Meta, toAMQP)
	maps.DeleteFunc(headers, func(name string, _ any) bool { return broker.Reserved(name) })
	return headers
}

func setNameHeader(headers amqp.Table, header, name string) {
	if name != "" {
		headers[header] = clipName(name)
	}
}

func setTimeHeader(headers amqp.Table, header string, t time.Time) {
	if !t.IsZero() {
		headers[header] = t.UTC().Format(time.RFC3339Nano)
	}
}

// SetStageHeaders writes a cast's stage, attempt and latest error into a message's headers.
func SetStageHeaders(headers amqp.Table, at ledger.Position) {
	headers[stageHeader] = at.Stage
	headers[attemptHeader] = int32(at.Attempt)
	delete(headers, errorHeader)
	if at.Error != "" {
		headers[errorHeader] = Summary(at.Error)
	}
}

// HasStageHeaders reports whether a consumer sent this message, for a cast that the ledger has probably seen.
func HasStageHeaders(headers amqp.Table) bool { return headers[stageHeader] != nil }

// SetRecordedAt marks a message as our copy of a cast that the ledger first saw at that time, unless it is zero.
func SetRecordedAt(headers amqp.Table, t time.Time) { setTimeHeader(headers, recordedAtHeader, t) }

// RecordedAt returns the time of [SetRecordedAt], or zero.
func RecordedAt(headers amqp.Table) time.Time {
	t, _ := readTime(headers[recordedAtHeader]) // with nonsense there, it is not our copy
	return t
}

// SetRefusals notes how often the ledger has refused to record a message.
func SetRefusals(headers amqp.Table, refusals int) {
	delete(headers, refusalsHeader)
	if refusals > 0 {
		headers[refusalsHeader] = int32(refusals)
	}
}

// Refusals returns the count of [SetRefusals].
func Refusals(headers amqp.Table) int {
	refusals, _ := headers[refusalsHeader].(int32)
	return max(int(refusals), 0)
}

// DeadLetterCopy returns the message for a dead-letter exchange, with the stage headers of where it died.
func (m *Message) DeadLetterCopy(exchange, queue string, at ledger.Position) ledger.Send {
	letter := *m
	letter.Exchange = exchange
	letter.RoutingKey = queue
	letter.Identity = ""
	letter.Unmapped = false
	letter.Meta = map[string]any{}
	if checkHeaders(m.Meta) == nil {
		maps.Copy(letter.Meta, m.Meta)
	}
	SetStageHeaders(letter.Meta, at)
	return letter.ForOutbox(queue, 0)
}
