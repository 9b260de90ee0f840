package integration_test

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func TestYAMLDocument(t *testing.T) {
	r := yamlNew(t)
	r.consumer(`
- method: show
  stages:
    - {name: a, output: '1'}
    - {name: b, output: .}
  result: '.results.b | .idempotency_key |= length'
- method: body
  stages: [{name: a, output: '[.data, .data_base64]'}]`).Start()

	r.cast("first", "body", `0.10000000000000000001`)
	r.check(r.pub.CastMany(t.Context(), []lateack.Message{
		{ID: "whole", Method: "show", Data: 1, Key: "k", Group: "g", After: []string{"first"}, Meta: map[string]any{"n": 9007199254740993}},
		{ID: "binary", Method: "body", Data: []byte{0, 255}},
		{ID: "empty", Method: "body", Data: []byte{}},
	}))
	r.check(r.Channel().Publish("", r.queue, false, false, amqp.Publishing{
		MessageId: "broken", Type: "body", ContentType: "application/json; charset=utf-8", Body: []byte(`{"a" 1}`),
	}))
	r.wantResult("whole", `{"after": {"first": [0.10000000000000000001, null]}, "attempt": 1, "data": 1, "exchange": "", "group": "g",
		"id": "whole", "idempotency_key": 32, "is_call": false, "key": "k", "meta": {"n": 9007199254740993}, "method": "show", "parent": null,
		"properties": {"content_type": "application/json", "message_id": "whole", "type": "show"},
		"queue": "`+r.queue+`", "results": {"a": 1}, "routing_key": "`+r.queue+`", "stage": "b"}`)
	r.wantResult("binary", `[null, "AP8="]`)
	r.wantResult("empty", `[null, ""]`)
	r.wantFailure("broken", "dead", "invalid character '1' after object key at byte 6")
}

func TestYAMLOutcomes(t *testing.T) {
	r := yamlNew(t)
	r.consumer(`
- method: m
  retry: {attempts: 3, initial: 1ms}
  result: .results
  stages:
    - {name: a, output: '.results.a + 1'}
    - name: b
      output: '.results.b + 1'
      outcomes:
        - {if: 'error("no match")', then: dead}
        - {if: '.id == "finish"', then: finish, output: '"early"'}
        - {if: '.id == "snooze" and .results.b < 4', then: {snooze: {jq: '"\(.attempt)ms"'}}}
        - {if: '.id == "back" and .results.a < 2 or .id == "loop"', then: {goto: a}}
        - {if: '.id == "skip"', then: {goto: d}}
        - {if: '.id == "retry" and .attempt < 3', then: {retry: 1ms}}
        - {if: '.id == "spent"', then: retry, cause: {jq: '"try \(.attempt)"'}}
        - {if: '.id == "dead"', then: dead}
        - {if: '.id == "fail"', then: fail, cause: refused}
        - {if: '.id == "typo"', then: next, output: '.id + 1'}
        - {if: '.id == "runaway" and (.id | until(false; . + .))', then: next}
    - {name: c, output: 'true'}
    - {name: d, output: 'true'}`).Start()
	for id := range strings.FieldsSeq("next finish snooze back loop skip retry spent dead fail typo runaway") {
		r.cast(id, "m", `{}`)
	}
	r.wantResult("next", `{"a": 1, "b": 1, "c": true, "d": true}`)
	r.wantResult("finish", `{"a": 1, "b": "early"}`)
	r.wantResult("snooze", `{"a": 1, "b": 5, "c": true, "d": true}`)
	r.wantResult("back", `{"a": 2, "b": 2, "c": true, "d": true}`)
	r.wantResult("skip", `{"a": 1, "b": 1, "d": true}`)
	r.wantResult("retry", `{"a": 1, "b": 1, "c": true, "d": true}`)
	r.wantFailure("loop", "dead", "")
	r.wantFailure("spent", "dead", "try 3")
	r.wantFailure("dead", "dead", "outcome 8 matched")
	r.wantFailure("fail", "failed", "refused")
	r.wantFailure("typo", "dead", "output: cannot add")
	r.wantFailure("runaway", "dead", "outcome 11: the expression was stopped")
}

func TestYAMLFollowUps(t *testing.T) {
	r := yamlNew(t)
	r.sql(`create table seen (what text)`)
	consumer := r.consumer(`
- method: split
  stages:
    - name: split
      output: '.results.split + 1'
      outcomes: [{if: '.results.split < 2', then: {snooze: 1ms}}]
      emit: |
        [.data[] | {id: ., method: "leaf", data: ., delay: "10ms"}], null,
        {id: "late", method: "leaf", delay: "100ms", deadline: "2000-01-01T00:00:00Z"},
        {method: "note", data: .results.split},
        {id: "join", method: "join", after: .data}
- method: leaf
  key: '"key-\(.data)"'
  stages: [{name: leaf, output: '[.parent, .key]'}]
- method: join
  stages: [{name: join, output: .after}]
- method: note
  stages: [{name: note, sql: {query: insert into seen values ($1), args: [.data]}}]
- method: doomed
  on_dead: '{id: "undo-\(.id)", method: "note", data: .cause, delay: .data}'
  stages: [{name: a, outcomes: [{then: fail, cause: no funds}]}]
- method: bad
  stages: [{name: a, emit: '{method: "note", data: "never"}, .data'}]`).Start()

	r.cast("root", "split", `["x", "y"]`)
	r.cast("doomed", "doomed", `"1ms"`)
	r.cast("twice doomed", "doomed", `"soon"`)
	r.cast("bad", "bad", `{"metod": "note"}`)
	r.wantResult("join", `{"x": ["root", "key-x"], "y": ["root", "key-y"]}`)
	r.wantFailure("late", "failed", "deadline")
	r.wantFailure("bad", "dead", `emit, message 2: unknown field "metod"`)
	r.wantFailure("twice doomed", "dead", "about to end as failed: no funds")
	r.wantResult("undo-doomed", `[]`)
	testenv.Eventually(t, "on_dead's mistake to be logged", func() bool { return strings.Contains(consumer.Stderr(), "is not a duration") })
	testenv.Eventually(t, "every follow-up to end", func() bool {
		canEnd := func(c ledger.Cast) bool { return c.State != ledger.Dead }
		return len(r.placeholderIDs()) == 0 && !slices.ContainsFunc(r.unfinished(), canEnd)
	})
	r.wantRow(`select string_agg(what, ',' order by what) from seen`, "3,no funds")
}

func TestYAMLRenamedStagesResume(t *testing.T) {
	r := yamlNew(t)
	old := r.consumer(`
- method: m
  stages:
    - {name: one, output: '"kept"'}
    - {name: two, output: .idempotency_key, outcomes: [{then: {snooze: 50ms}}]}`).Start()
	r.cast("c", "m", `{}`)
	testenv.Eventually(t, "the second stage to commit", func() bool {
		c, _ := r.ledger.Get(t.Context(), r.queue, "c")
		return strings.Contains(string(c.Outputs), "two")
	})
	old.Signal(syscall.SIGTERM)
	old.Wait()
	r.consumer(`
- method: m
  result: .results
  stages:
    - {name: first, was: one, output: '"run again"'}
    - {name: second, was: two, output: '.results.second == .idempotency_key'}`).Start()
	r.wantResult("c", `{"first": "kept", "second": true}`)
}

func TestYAMLHelloExample(t *testing.T) {
	r := yamlNew(t)
	text, err := os.ReadFile("../../examples/hello/lateack.yaml")
	r.check(err)
	path := r.write("lateack.yaml", strings.Replace(string(text), "name: hello", "name: "+r.queue, 1))
	ids := strings.Split("abcdefgh", "")
	for _, id := range ids { // all at once, to race for the table
		r.cast(id, "greet", `{"name": "Ada"}`)
	}
	r.Start(testenv.Build(t, "./cmd/consumer"), "run", "--config", path)
	for _, id := range ids {
		r.wantResult(id, `"Hello, Ada!"`)
	}
	r.wantRow(`select string_agg(id, '' order by id) from greetings where greeting = 'Hello, Ada!'`, "abcdefgh")
}
