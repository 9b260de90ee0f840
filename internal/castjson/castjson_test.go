package castjson

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/oslo"
)

const whole = `{"queue":"q","exchange":"x","routing_key":"r","id":12345678901234567890123,"method":"m","key":"k","group":null,
	"data":{"n":0.10000000000000000001},"meta":{"n":9007199254740993},"after":["a",2],"delay":"1d","deadline":"2030-01-31T12:00:00Z"}`

func TestDecode(t *testing.T) {
	for text, want := range map[string]lateack.Message{
		whole: {
			Queue: "q", Exchange: "x", RoutingKey: "r", ID: "12345678901234567890123", Method: "m", Key: "k",
			Data: json.RawMessage(`{"n":0.10000000000000000001}`), Meta: map[string]any{"n": json.Number("9007199254740993")},
			After: []string{"a", "2"}, Delay: 24 * time.Hour, Deadline: time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC),
		},
		"\uFEFF{}\r\n":                           {},
		`{"data_base64":"AP8=","after":"a"}`:     {Data: []byte{0, 255}, After: []string{"a"}},
		`{"oslo":{"exchange":"x","server":"s"}}`: {Target: oslo.Target{Exchange: "x", Server: "s"}},
		`{"data_base64":""}`:                     {Data: []byte{}},
	} {
		if got, err := Decode([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Decode(%s) = %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestDecodeRefuses(t *testing.T) {
	for text, want := range map[string]string{
		`{"ID":"a"}`:                      `unknown field "ID"; the fields are after, data,`,
		`{"id":"a","id":"b"}`:             "given twice",
		`{"data":1,"data_base64":"AA=="}`: "not both",
		`{"data_base64":"!"}`:             "data_base64: illegal base64",
		`{"id":true}`:                     "id: it must be a string or a number",
		`{"after":[null]}`:                "after: it must be an id",
		`{"delay":5}`:                     "delay: \"5\" is not a duration",
		`{"deadline":"tomorrow"}`:         "deadline: it must be a time",
		`{"meta":[]}`:                     "meta: it must be an object",
		`{"oslo":{"topic":"t"}}`:          "oslo: it must be an object",
		`[]`:                              "must be a JSON object",
		`{} {}`:                           "not valid JSON",
		"{\"id\":\"\xff\"}":               "not valid UTF-8",
	} {
		if _, err := Decode([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Decode(%s) = %v; want %s", text, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(whole))
	f.Fuzz(func(t *testing.T, text []byte) {
		if m, err := Decode(text); err == nil {
			if _, err := json.Marshal([]any{m.Data, m.Meta}); err != nil {
				t.Errorf("Decode(%q) gave data or meta that does not encode: %v", text, err)
			}
		}
	})
}
