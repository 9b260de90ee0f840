package celery

import (
	"bytes"
	"compress/zlib"
	"encoding/json"
	"maps"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

const (
	jsonType  = "application/json"
	plainBody = `[[6, 7], {"b": 1, "a": 2}, {"chain": null}]`
	plainData = `{"args":[6,7],"kwargs":{"b":1,"a":2},"embed":{"chain":null}}`
)

// server runs the task "native" without Celery.
var server = Server{RunsInCelery: func(task string) bool { return task != "native" }}.Protocol()

func message(contentType, body string, headers amqp.Table) *amqp.Publishing {
	all := amqp.Table{"task": "add", "id": "t1", "retries": int32(0)}
	maps.Copy(all, headers)
	return &amqp.Publishing{Headers: all, ContentType: contentType, ReplyTo: "replies", CorrelationId: "t1", Body: []byte(body)}
}

func deflated(text string) string {
	var out bytes.Buffer
	w := zlib.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	w.Close()
	return out.String()
}

func TestDecodeGivesTheData(t *testing.T) {
	compressed := amqp.Table{"compression": "application/x-gzip"}
	for name, c := range map[string]struct {
		message *amqp.Publishing
		want    string
	}{
		"JSON":              {message(jsonType, plainBody, nil), plainData},
		"compressed JSON":   {message(jsonType, deflated(plainBody), compressed), plainData},
		"NaN":               {message(jsonType, "[NaN]", nil), `{"serialized":"W05hTl0="}`},
		"not UTF-8":         {message(jsonType, "[\"\xff\",1,2]", nil), `{"serialized":"WyL/IiwxLDJd"}`},
		"pickle":            {message("application/x-python-serialize", "abc", nil), `{"serialized":"YWJj"}`},
		"compressed pickle": {message("application/x-python-serialize", deflated("abc"), compressed), `{"serialized":"YWJj"}`},
		"its own JSON":      {message("application/x-mine+json", "[1,2,3]", nil), `{"serialized":"WzEsMiwzXQ=="}`},
	} {
		r, err := server.Decode(c.message)
		if err != nil || r.ID != "t1" || r.Method != "add" || string(r.Data) != c.want || r.Meta["compression"] != nil {
			t.Errorf("%s: got %+v with the data %s, and %v; want %s", name, r, r.Data, err, c.want)
		}
	}
}

func TestDecodeKeepsTheBodyOfWhatItRefuses(t *testing.T) {
	native := amqp.Table{"task": "native"}
	compressed := amqp.Table{"compression": "application/x-gzip"}
	for _, c := range []struct {
		message *amqp.Publishing
		want    string
	}{
		{message(jsonType, `{"task": "add"}`, amqp.Table{"task": nil, "id": nil}), "task_protocol 2"},
		{message(jsonType, plainBody, amqp.Table{"id": int32(1)}), "lacks the headers"},
		{message(jsonType, `[[], {}]`, nil), "[args, kwargs, embed]"},
		{message(jsonType, plainBody, compressed), "labelled as compressed"},
		{message(jsonType, deflated(strings.Repeat(" ", wire.MaxDataSize+1)), compressed), "more than the limit"},
		{message("application/x-msgpack", "abc", native), "not JSON"},
		{message(jsonType, `[[], {}, {"chain": [{}]}]`, native), "it has a chain"},
		{message(jsonType, `[[], {}, {"chord": {}}]`, native), "it has a chain"},
		{message(jsonType, `[[], {}, {"callbacks": [{}]}]`, native), "it has a chain"},
		{message(jsonType, `[[], {}, {"errbacks": [{}]}]`, native), "it has a chain"},
	} {
		r, err := server.Decode(c.message)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
		if r.Method != "" || !bytes.Equal(r.Data, c.message.Body) || r.Caller.To != "replies" {
			t.Errorf("%s: want no method, the body and a caller; got %+v", c.want, r)
		}
	}
}

func TestDecodeLeavesRepliesAndExpiryToCelery(t *testing.T) {
	const expires = "2030-01-01T00:00:00+00:00"
	for _, c := range []struct {
		headers                amqp.Table
		hasCaller, hasDeadline bool
	}{
		{amqp.Table{"expires": expires}, false, false},
		{amqp.Table{"expires": expires, "task": "native"}, true, true},
		{amqp.Table{"ignore_result": true, "task": "native"}, false, false},
	} {
		r, err := server.Decode(message(jsonType, plainBody, c.headers))
		if err != nil || (r.Caller.To != "") != c.hasCaller || r.Deadline.IsZero() == c.hasDeadline {
			t.Errorf("%v: got %+v, %v", c.headers, r, err)
		}
	}
}

func TestDecodeReadsTheStartTime(t *testing.T) {
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	for eta, want := range map[string]time.Time{
		"2030-01-01T12:00:00+00:00":        noon,
		"2030-01-01T07:00:00.500000-05:00": noon.Add(time.Second / 2),
		"2030-01-01T12:00:00.500000":       noon.Add(time.Second / 2),
		"9999-12-31T23:59:59-12:00":        {},
		"soon":                             {},
	} {
		r, err := server.Decode(message(jsonType, plainBody, amqp.Table{"eta": eta}))
		if err != nil || !r.NotBefore.Equal(want) {
			t.Errorf("%s: got %v, %v; want %v", eta, r.NotBefore, err, want)
		}
	}
}

func TestIdentityTellsARepeatFromAnotherMessage(t *testing.T) {
	const otherBody = `[[8], {}, {}]`
	fromTask := amqp.Table{"parent_id": "t0"}
	fromCast := amqp.Table{"parent_id": "t1", senderHeader: "c1"}
	fromCeleryWorker := amqp.Table{"parent_id": "t1"}
	for name, c := range map[string]struct {
		first, changes amqp.Table
		secondBody     string
		isRepeat       bool
	}{
		"a caller repeats itself":             {nil, amqp.Table{"eta": "later", "origin": "elsewhere"}, plainBody, true},
		"a caller sends other arguments":      {nil, nil, otherBody, false},
		"a retry":                             {fromTask, amqp.Table{"retries": int32(1)}, plainBody, false},
		"a rerun passes on another result":    {fromTask, nil, otherBody, true},
		"another task sends the id":           {fromTask, amqp.Table{"parent_id": "t2"}, plainBody, false},
		"a rerun replaces itself differently": {fromCast, amqp.Table{"eta": "later"}, otherBody, true},
		"a replacement replaces itself":       {fromCast, amqp.Table{senderHeader: "c2"}, plainBody, false},
		"Celery's worker replaces it":         {fromCeleryWorker, nil, otherBody, false},
		"Celery's worker polls":               {fromCeleryWorker, amqp.Table{"eta": "later"}, plainBody, false},
	} {
		again := message(jsonType, c.secondBody, c.first)
		maps.Copy(again.Headers, c.changes)
		first, _ := server.Decode(message(jsonType, plainBody, c.first))
		second, _ := server.Decode(again)
		if got := first.Identity == second.Identity; got != c.isRepeat {
			t.Errorf("%s: taken for a repeat: %v", name, got)
		}
	}
}

func TestReplyIsInTheFormatOfTheRPCBackend(t *testing.T) {
	for _, c := range []struct {
		answer         dialect.Answer
		status, result string
	}{
		{dialect.Answer{State: ledger.Done, Result: []byte("13")}, "SUCCESS", "13"},
		{dialect.Answer{State: ledger.Done}, "SUCCESS", "null"},
		{dialect.Answer{State: ledger.Cancelled}, "REVOKED", "TaskRevokedError"},
		{dialect.Answer{State: ledger.Failed, Expired: true}, "REVOKED", "TaskRevokedError"},
		{dialect.Answer{State: ledger.Dead, Cause: `unknown task "x"`}, "FAILURE", "NotRegistered"},
		{dialect.Answer{State: ledger.Dead, Stage: "add", Cause: `unknown task "x"`}, "FAILURE", "RuntimeError"},
	} {
		reply, _ := server.Reply(dialect.Caller{To: "replies", CorrelationID: "t1"}, c.answer)
		var got struct {
			TaskID string `json:"task_id"`
			Status string
			Result json.RawMessage
		}
		err := json.Unmarshal(reply.Body, &got)
		if err != nil || got.TaskID != "t1" || got.Status != c.status || !strings.Contains(string(got.Result), c.result) {
			t.Errorf("%+v: got %s, %v", c.answer, reply.Body, err)
		}
	}
}

func TestSourcesRefusesAQueueThatTheBrokerWould(t *testing.T) {
	for _, s := range []Server{{MaxPriority: -1}, {MaxPriority: 256}, {MaxPriority: 5, Quorum: true}} {
		if _, err := s.Protocol().Sources("q", nil); err == nil {
			t.Errorf("%+v was accepted", s)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add("add", jsonType, "utf-8", "", "2030-01-01T12:00:00+00:00", []byte(plainBody))
	f.Add("add", jsonType, "utf-16", "", "2030-01-01T12:00:00+24:00", []byte("[NaN]"))
	f.Add("add", "application/x-msgpack", "binary", "application/x-gzip", "", []byte(deflated("abc")))
	f.Add("native", jsonType, "", "", "0000-01-01T00:00:00", []byte(`[[], {}, {"chord": 1}]`))
	f.Fuzz(func(t *testing.T, task, contentType, encoding, compression, eta string, body []byte) {
		p := message(contentType, string(body), amqp.Table{"task": task, "compression": compression, "eta": eta, "expires": eta})
		p.ContentEncoding = encoding
		r, err := server.Decode(p)
		switch {
		case err != nil && (r.Method != "" || !bytes.Equal(r.Data, body)):
			t.Errorf("a refused message has a method, or lacks its body: %+v", r)
		case err == nil && (r.Method != task || r.Identity == "" || !json.Valid(r.Data) || !utf8.Valid(r.Data)):
			t.Errorf("an accepted message is not a cast: %+v", r)
		}
		if again, _ := server.Decode(p); again.Identity != r.Identity {
			t.Error("a redelivery has another identity")
		}
		if m, _, _ := wire.ReadDialect(server, p); m.ForLedger("q").Envelope == "" {
			t.Errorf("the ledger cannot store %+v", m)
		}
	})
}
