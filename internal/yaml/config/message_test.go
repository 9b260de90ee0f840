package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/ledger"
)

func queueWithRule(t *testing.T, rule string) lateack.Queue {
	t.Helper()
	cfg, err := parse("f", []byte("queues: [{name: q, message: {"+rule+"}, pipelines: [{method: m, stages: [{name: s, output: .id}]}]}]"))
	if err != nil {
		t.Fatal(err)
	}
	return cfg.Queues[0]
}

func describeMapping(m lateack.Mapping) string {
	data, _ := m.Data.(json.RawMessage)
	words := []string{m.Method, m.ID, string(data), m.Key, m.Group}
	for _, at := range []time.Time{m.NotBefore, m.Deadline} {
		if !at.IsZero() {
			words = append(words, at.UTC().Format(time.RFC3339Nano))
		}
	}
	if m.NoReply {
		words = append(words, "no reply")
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestWhatARuleMakesOfAMessage(t *testing.T) {
	const body = `{"n": 12345678901234567890, "at": "2030-01-31T13:00:00.1234567+01:00", "list": [1.10, 2]}`
	for _, c := range []struct{ rule, body, want, complaint string }{
		{rule: "", want: ""},
		{rule: "method: .routing_key, id: .properties.correlation_id, key: .meta.tenant, group: .exchange", want: "order.created c1 7 shop"},
		{rule: "id: .body.n, data: .body.list", want: "12345678901234567890 [1.10,2]"},
		{rule: "id: .body.absent, key: empty, deadline: .body.absent", want: ""},
		{rule: "data: .body.absent", want: "null"},
		{rule: "not_before: .body.at, deadline: '1900000000.5'", want: "2030-01-31T12:00:00.1234567Z 2030-03-17T17:46:40.5Z"},
		{rule: "not_before: '.body[0]', deadline: '.body[1]'", body: `["2030-01-31 13:00:00+01:00", "2030-01-31T13:00:00.500+0100"]`,
			want: "2030-01-31T12:00:00Z 2030-01-31T12:00:00.5Z"},
		{rule: "reply: False", want: "no reply"},
		{rule: "reply: true", want: ""},
		{rule: "method: .routing_key", body: "\xff", want: "order.created"},
		{rule: "data: '.body // .body_base64'", body: "\xff", want: `"/w=="`},

		{rule: "method: .body.absent, id: .body.n", want: "12345678901234567890", complaint: "method: it gave no method"},
		{rule: "id: .body.list", complaint: "id: it gave [1.10,2], and not a string or a number"},
		{rule: "id: '.body.list[]'", complaint: "id: it gave several values"},
		{rule: "key: .body.n.deeper", complaint: "key: expected an object"},
		{rule: `deadline: '"20300131"'`, complaint: `deadline: "20300131" is neither a time`},
		{rule: `deadline: '"2030-01-31T12:00:00"'`, complaint: "is neither a time"},
		{rule: "not_before: '1900000000000'", complaint: "is neither a time"},
		{rule: "id: .body.n", body: "n=1", complaint: "id: the body is not JSON"},
	} {
		mapping, err := queueWithRule(t, c.rule).Message(lateack.Incoming{
			Exchange: "shop", RoutingKey: "order.created", Properties: lateack.Properties{CorrelationID: "c1"},
			Meta: map[string]any{"tenant": json.Number("7")}, Body: []byte(cmp.Or(c.body, body)),
		})
		got := describeMapping(mapping)
		if got != c.want || (err != nil) != (c.complaint != "") || !strings.Contains(fmt.Sprint(err), c.complaint) {
			t.Errorf("%s: got %q, %v; want %q, %s", c.rule, got, err, c.want, c.complaint)
		}
	}
}

func TestWhatARuleMakesOfAReply(t *testing.T) {
	done := lateack.Reply{ID: "a", CorrelationID: "c", State: ledger.Done, Result: []byte("1.10")}
	failed := lateack.Reply{ID: "a", State: ledger.Failed, Result: []byte("null"), Stage: "s", Cause: "no"}
	for _, c := range []struct {
		expression string
		reply      lateack.Reply
		want       string
	}{
		{".", done, `{"correlation_id":"c","error":null,"id":"a","result":1.10,"stage":null,"state":"done"}`},
		{".", failed, `{"correlation_id":null,"error":"no","id":"a","result":null,"stage":"s","state":"failed"}`},
		{".result", failed, "null"},
		{`select(.state == "done") | .result`, failed, "no reply"},
		{".id, .state", done, "reply: it gave several values"},
		{".result.x", done, "reply: expected an object"},
	} {
		body, err := queueWithRule(t, "reply: '"+c.expression+"'").Reply(c.reply)
		got := fmt.Sprintf("%s", body)
		if errors.Is(err, lateack.ErrNoReply) {
			got = "no reply"
		} else if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.expression, got, c.want)
		}
	}
}
