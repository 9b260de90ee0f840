package wire

import (
	"cmp"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/internal/payload"
)

// Properties is the AMQP properties that a message came with. Its JSON is part of the stored format.
type Properties struct {
	MessageID       string    `json:"message_id,omitempty"`
	Type            string    `json:"type,omitempty"`
	ContentType     string    `json:"content_type,omitempty"`
	ContentEncoding string    `json:"content_encoding,omitempty"`
	CorrelationID   string    `json:"correlation_id,omitempty"`
	ReplyTo         string    `json:"reply_to,omitempty"`
	AppID           string    `json:"app_id,omitempty"`
	UserID          string    `json:"user_id,omitempty"`
	Expiration      string    `json:"expiration,omitempty"`
	Timestamp       time.Time `json:"timestamp,omitzero"`
	Priority        int       `json:"priority,omitempty"`
}

// An Arrival is how a message first reached a consumer. Its JSON is part of the stored format.
type Arrival struct {
	Exchange   string     `json:"exchange,omitempty"`
	RoutingKey string     `json:"routing_key,omitempty"`
	Properties Properties `json:"properties,omitzero"`
}

// ArrivalOf returns how a message came. If it is our copy of one that the ledger does not have yet, that is how the original came.
func ArrivalOf(exchange, routingKey string, p *amqp.Publishing) Arrival {
	id := p.MessageId
	if original, ok := p.Headers[routingKeyHeader].(string); ok && exchange == "" {
		routingKey = original
		exchange, _ = p.Headers[exchangeHeader].(string)
		if !HasStageHeaders(p.Headers) { // the copy was made to give the message an id
			id = ""
		}
	}
	a := Arrival{Exchange: storable(exchange), RoutingKey: storable(routingKey), Properties: Properties{
		MessageID:       storable(id),
		Type:            storable(p.Type),
		ContentType:     storable(p.ContentType),
		ContentEncoding: storable(p.ContentEncoding),
		CorrelationID:   storable(p.CorrelationId),
		ReplyTo:         storable(p.ReplyTo),
		AppID:           storable(p.AppId),
		UserID:          storable(p.UserId),
		Expiration:      storable(p.Expiration),
		Priority:        int(p.Priority),
	}}
	// Some clients send milliseconds, which AMQP takes for a year that JSON cannot write.
	if year := p.Timestamp.UTC().Year(); !p.Timestamp.IsZero() && year > 0 && year <= 9999 {
		a.Properties.Timestamp = p.Timestamp.UTC()
	}
	return a
}

// RouteBeforeDeath returns how a message came to the queue from which the broker has just dead-lettered it.
func RouteBeforeDeath(headers amqp.Table) (exchange, routingKey string, ok bool) {
	deaths, _ := headers["x-death"].([]any)
	if len(deaths) == 0 {
		return "", "", false
	}
	latest, _ := deaths[0].(amqp.Table)
	keys, _ := latest["routing-keys"].([]any)
	if len(keys) == 0 {
		return "", "", false
	}
	exchange, _ = latest["exchange"].(string)
	routingKey, ok = keys[0].(string)
	return exchange, routingKey, ok
}

func storable(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// SetRouteHeaders notes, in a copy of a message, where the original was sent.
func (a Arrival) SetRouteHeaders(headers amqp.Table) {
	headers[exchangeHeader] = a.Exchange
	headers[routingKeyHeader] = a.RoutingKey
}

// describeIn gives a copy what it can safely say of the original, for a dead-letter
// exchange's reader, or for a ledger that has been restored from before the cast.
func (a Arrival) describeIn(p *amqp.Publishing) {
	a.SetRouteHeaders(p.Headers)
	p.CorrelationId = shortString(a.Properties.CorrelationID)
	p.AppId = shortString(a.Properties.AppID)
	p.Timestamp = a.Properties.Timestamp
}

// shortString drops a property that [storable] has made too long for AMQP.
func shortString(text string) string {
	if len(text) > MaxNameSize {
		return ""
	}
	return text
}

// Arrival returns how the message came to its queue.
func (m *Message) Arrival(queue string) Arrival {
	if m.Arrived != nil {
		return *m.Arrived
	}
	return Arrival{RoutingKey: queue, Properties: Properties{
		MessageID: m.ID, Type: m.Method, ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, Priority: m.Priority,
	}}
}

// SetArrival stores nothing if the rest of the message says it all, as it does for most. Call it once the id and the method are final.
func (m *Message) SetArrival(queue string, a Arrival) {
	m.Arrived = nil
	if m.Arrival(queue) != a {
		m.Arrived = &a
	}
}

const kombuCompressionHeader = "compression"

// Labels returns what the message says of its body.
func (m *Message) Labels() payload.Labels {
	compression, _ := m.Meta[kombuCompressionHeader].(string)
	return payload.Labels{ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, KombuCompression: compression}
}

// DecodedBody returns the body without its declared compression, and in UTF-8.
func (m *Message) DecodedBody() ([]byte, error) { return m.Labels().Decode(m.Body, MaxDataSize) }

// IsOurCopy reports whether a consumer or the outbox sent this message, for a cast that the ledger has.
// A copy for a dead-letter exchange has the same headers, but is just a message to whoever gets it.
func IsOurCopy(exchange string, headers amqp.Table) bool {
	neverRecorded := Refusals(headers) > 0 && RecordedAt(headers).IsZero()
	return exchange == "" && HasStageHeaders(headers) && !neverRecorded
}

// WasUnmapped reports whether our copy was made before its queue's rule had mapped the message.
func WasUnmapped(headers amqp.Table) bool { return headers[unmappedHeader] == true }

// identifyingBytes is what tells a repeat of the message from another with the same id.
func (m *Message) identifyingBytes() string { return cmp.Or(m.Identity, string(m.Body)) }
