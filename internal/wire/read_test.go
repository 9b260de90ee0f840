package wire

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
)

// fieldOf makes a header's value, of each AMQP type in turn, from text.
func fieldOf(kind uint8, text string) any {
	n := binary.BigEndian.Uint64(append(make([]byte, 8), text...)[len(text):])
	values := []any{
		text, []byte(text), nil, n%2 == 0, int8(n), uint8(n), int16(n), uint16(n), int32(n), uint32(n), int64(n),
		math.Float32frombits(uint32(n)), math.Float64frombits(n), amqp.Decimal{Scale: uint8(n >> 32), Value: int32(n)},
		time.Unix(int64(n), 0), []any{text, int64(n)}, amqp.Table{text: []any{text, math.Float64frombits(n)}},
	}
	return values[int(kind)%len(values)]
}

// Whatever a message holds, the ledger can store it and give it back. If it was
// sound, it is the same after a trip through the outbox.
func FuzzRead(f *testing.F) {
	for _, name := range []string{keyHeader, groupHeader, parentHeader, afterHeader, afterBytesHeader, notBeforeHeader, deadlineHeader, "mine", "\x00\xff"} {
		for kind := range uint8(17) {
			for _, text := range []string{"5", "\x7f\xf0\x00\x00\x00\x00\x00\x00", "2030-01-02T03:04:05+06:00"} {
				f.Add("id", "method", []byte(`["a"]{}`), name, kind, text)
			}
		}
	}
	f.Fuzz(func(t *testing.T, id, method string, body []byte, name string, kind uint8, text string) {
		m, _, problem := Read(&amqp.Publishing{
			MessageId: id, Type: method, ContentType: text, Body: body, Headers: amqp.Table{name: fieldOf(kind, text)},
		})
		stored := m.ForLedger("q")
		for _, column := range []string{stored.Method, stored.Key, stored.Group, stored.Parent, stored.Envelope} {
			if !utf8.ValidString(column) || strings.Contains(column, "\x00") {
				t.Fatalf("Postgres would refuse %q", column)
			}
		}
		back, err := FromLedger(stored)
		if err != nil || stored.Envelope == "" {
			t.Fatalf("the envelope %q is unreadable: %v", stored.Envelope, err)
		}
		sent := back.ForBroker("q")
		if err := sent.Headers.Validate(); err != nil {
			t.Fatal(err)
		}
		if problem != nil {
			return
		}
		again, _, err := Read(&sent.Publishing)
		if err != nil || again.ID != id || again.Method != method || !bytes.Equal(again.Body, m.Body) ||
			again.Key != m.Key || again.Group != m.Group || again.Parent != m.Parent || !slices.Equal(again.After, m.After) ||
			!again.NotBefore.Equal(m.NotBefore) || !again.Deadline.Equal(m.Deadline) {
			t.Fatalf("%+v came back as %+v: %v", m, again, err)
		}
	})
}
