package integration_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// recordingPipelines add a row to the table runs each time that they run.
const recordingPipelines = `pipelines:
- {method: created, stages: &record [{name: record, output: '[.method, .data]', sql: {query: 'insert into runs values ($1)', args: [.id]}}]}
- {method: cancelled, stages: *record}`

func newRecordingRig(t *testing.T, keys ...string) *messageRig {
	r := newMessageRig(t)
	r.exec(`create table runs (id text)`)
	r.deploy(append(keys, recordingPipelines)...)
	return r
}

func (r *messageRig) wantRuns(n int) {
	r.t.Helper()
	equal(r.t, "runs", r.number(`select count(*) from runs`), n)
}

func TestMappingDispatchesAndRunsARepeatOnce(t *testing.T) {
	r := newRecordingRig(t, `message: {method: .routing_key, id: '.meta.id // .properties.correlation_id // .body.id', data: .body.order}`)
	for sentAt := range 2 {
		body := fmt.Appendf(nil, `{"id": "in the body", "order": 7, "sent_at": %d}`, sentAt)
		r.send("created", amqp.Publishing{Body: body, Headers: amqp.Table{"id": int32(42)}})
		r.send("cancelled", amqp.Publishing{Body: body, CorrelationId: "correlated"})
		r.send("created", amqp.Publishing{Body: body, MessageId: fmt.Sprint("new at each send ", sentAt)})
	}
	r.sendText("created", `{"id": "in the body", "order": 8}`)
	r.send("created", amqp.Publishing{Body: []byte(`{}`), MessageId: "its own"})

	r.wantResult("42", `["created",7]`)
	r.wantResult("correlated", `["cancelled",7]`)
	r.wantResult("in the body", `["created",7]`)
	r.wantResult("its own", `["created",null]`)
	equal(t, "the id that other data reused", r.letters(1)[0].ReusedID, "in the body")
	r.wantRuns(4)
}

func TestMappingGivesKeyGroupAndTimes(t *testing.T) {
	r := newRecordingRig(t, `message: {method: .routing_key, id: .body.id, key: .body.user, group: .body.batch, not_before: .body.from, deadline: .body.until}`)
	r.sendText("created", `{"id": "later", "from": "2999-01-01T00:00:00Z", "user": 7, "batch": "b"}`)
	r.sendText("created", `{"id": "overdue", "until": 1000000000}`)
	wantText(t, "the cause", r.stopped("overdue", ledger.Failed).Error, "deadline")
	later := r.await("later", ledger.Queued)
	equal(t, "key and group", later.Key+" "+later.Group, "7 b")
	equal(t, "it is due in over a day", time.Until(later.DueAt) > 24*time.Hour, true)
	r.wantRuns(0)
}

func TestMappingFailureKeepsTheMessageAndAReplayMapsItAgain(t *testing.T) {
	r := newRecordingRig(t, `message: {method: .body.kind, id: .body.id}`)
	body := gzipped(`{"id": "a", "type": "created", "order": 7, "user": "ada"}`)
	message := amqp.Publishing{Body: body, ContentType: "application/json", ContentEncoding: "gzip", AppId: "till", Headers: amqp.Table{"h": "v"}}
	r.send("eu.orders", message)
	r.send("eu.orders", message)
	r.sendText("eu.orders", `{"id": "b", "type": "cancelled", "order": 8}`)
	r.wantDead("b", "method: it gave no method")

	for range 2 {
		letter := r.wantDead("a", "the message cannot be mapped: method: it gave no method")
		equal(t, "body", string(arrivedBody(letter)), string(body))
		equal(t, "route", letter.Exchange+" "+letter.RoutingKey, r.exchange+" eu.orders")
		equal(t, "properties", string(letter.Properties), `{"content_type":"application/json","content_encoding":"gzip","app_id":"till"}`)
		equal(t, "headers", string(letter.Meta), `{"h":"v"}`)
		r.replay("a", ledger.ReplayOptions{})
	}
	r.wantDead("a", "it gave no method")

	r.deploy(`message: {method: .body.type, id: .body.id, data: .body.order, key: .body.user}`, recordingPipelines)
	equal(t, "letters replayed", r.replayAll(ledger.ReplayOptions{}).Sent, 2)
	r.wantResult("a", `["created",7]`)
	r.wantResult("b", `["cancelled",8]`)
	equal(t, "key", r.get("a").Key, "ada")

	r.send("eu.orders", message)
	r.sendText("eu.orders", `{"id": "last", "type": "created"}`)
	r.wantResult("last", `["created",null]`)
	r.wantRuns(3)
	equal(t, "dead letters", r.countIn(ledger.Dead), 0)
}

func TestMappingThatStillFailsStopsALongReplay(t *testing.T) {
	r := newRecordingRig(t, `message: {method: .body.kind}`)
	for range 12 {
		r.sendText("created", `{}`)
	}
	r.letters(12)
	if _, err := r.ledger.Replay(t.Context(), ledger.Filter{Queue: r.queue}, ledger.ReplayOptions{}); !errors.Is(err, ledger.ErrReplayStopped) {
		t.Fatalf("the replay gave %v", err)
	}
	r.letters(12)
	r.deploy(`message: {method: .routing_key}`, recordingPipelines)
	r.replayAll(ledger.ReplayOptions{})
	r.awaitCount(12, ledger.Done)
	r.wantRuns(12)
}

func TestMappingFindsALettersIDAtItsReplay(t *testing.T) {
	r := newRecordingRig(t, `require_id: true`, `message: {method: .routing_key, id: .body.uuid}`)
	replyTo, next := r.replyQueue()
	r.send("created", amqp.Publishing{ReplyTo: replyTo, Body: []byte(`{"id": "a", "order": 7}`)})
	equal(t, "the reply", next().Headers["lateack-state"], "dead")
	r.sendText("created", `{"id": "a", "order": 7}`)
	r.sendText("created", `{"id": "a", "order": 8}`)
	letters := r.letters(3)
	wantText(t, "the cause", letters[0].Error, "the queue requires one")

	r.deploy(`require_id: true`, `message: {method: .routing_key, id: .body.id, data: .body.order}`, recordingPipelines)
	for _, letter := range letters {
		r.replay(letter.ID, ledger.ReplayOptions{})
		history := r.stopped(letter.ID, ledger.Done).History
		wantText(t, "the letter's history", history[len(history)-1].Detail, "maps to the cast a")
		r.wantResult("a", `["created",7]`)
	}
	reused := r.letters(1)[0]
	equal(t, "the id that other data reused", reused.ReusedID, "a")
	equal(t, "its data", string(reused.Data), "8")
	testenv.Eventually(t, "the outbox to be empty", func() bool { return r.outboxRows() == 0 })
	equal(t, "further replies", r.Ready(replyTo), 0)
	r.wantRuns(1)
}

// While the rule is broken, nobody can tell a repeat from another message with the same id.
func TestMappingFailureNeitherRepeatsNorDropsAMessageWhoseIDIsTaken(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		rule, secondBody string
		letters          int
	}{
		"a repeat":        {`data: .body.order`, `{"order": 7}`, 0},
		"another message": {`id: .properties.message_id`, `{"order": 8}`, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRecordingRig(t, `message: {`+c.rule+`}`)
			r.send("k", amqp.Publishing{MessageId: "a", Type: "created", Body: []byte(`{"order": 7}`)})
			r.stopped("a", ledger.Done)
			r.deploy(`message: {key: .body.order.user, `+c.rule+`}`, recordingPipelines)
			r.send("k", amqp.Publishing{MessageId: "a", Type: "created", Body: []byte(c.secondBody)})
			letter := r.letters(1)[0]

			r.deploy(`message: {`+c.rule+`}`, recordingPipelines)
			r.replay(letter.ID, ledger.ReplayOptions{})
			r.stopped(letter.ID, ledger.Done)
			for _, reused := range r.letters(c.letters) {
				equal(t, "the reused id", reused.ReusedID, "a")
			}
			equal(t, "unfinished casts", len(r.unfinished()), c.letters)
			r.wantRuns(1)
		})
	}
}

func TestMappingToAnUnknownMethodWaitsForADeploy(t *testing.T) {
	r := newRecordingRig(t, `message: {method: .routing_key, data: .body.order}`)
	r.send("refunded", amqp.Publishing{MessageId: "new method", Body: []byte(`{"order": 7}`)})
	r.send("eu.created", amqp.Publishing{MessageId: "wrong rule", Body: []byte(`{"order": 8}`)})
	wantText(t, "the cause", r.await("new method", ledger.Retrying).Error, `unknown method "refunded"`)
	r.await("wrong rule", ledger.Retrying)

	r.deploy(`message: {method: '.routing_key | ltrimstr("eu.")', data: .body.order}`, recordingPipelines, `- {method: refunded, stages: *record}`)
	r.wantResult("new method", `["refunded",7]`)
	r.wantResult("wrong rule", `["created",8]`)
	r.wantRuns(2)
}

func TestMappingThatIsRemovedLeavesWhatTheMessageSays(t *testing.T) {
	r := newRecordingRig(t, `unknown_wait: 1ms`, `message: {method: .routing_key}`)
	r.send("eu.orders", amqp.Publishing{MessageId: "a", Type: "cancelled", Body: []byte(`7`)})
	r.wantDead("a", `unknown method "eu.orders"`)
	r.deploy(`unknown_wait: 1ms`, recordingPipelines)
	r.replay("a", ledger.ReplayOptions{})
	r.wantResult("a", `["cancelled",7]`)
}

func TestMappingLetsAnOperatorRunALetterThatReusedAnID(t *testing.T) {
	const rule = `message: {method: .routing_key, id: .body.id}`
	r := newRecordingRig(t, rule)
	r.sendText("created", `{"id": "a"}`)
	r.sendText("refunded", `{"id": "a"}`)
	letter := r.letters(1)[0]
	r.deploy(rule, recordingPipelines, `- {method: refunded, stages: *record}`)
	r.replay(letter.ID, ledger.ReplayOptions{})
	r.wantResult(letter.ID, `["refunded",{"id":"a"}]`)
}

func TestMappingTakesAnEditedBody(t *testing.T) {
	r := newRecordingRig(t, `message: {method: .body.type, data: .body.order}`)
	r.send("k", amqp.Publishing{MessageId: "a", ContentEncoding: "gzip", Body: []byte("not compressed")})
	r.wantDead("a", "compressed with gzip")
	r.replay("a", ledger.ReplayOptions{Data: []byte(`{"type": "created", "order": 7}`)})
	r.wantResult("a", `["created",7]`)
}

func TestMappingPassesOverWhatIsACastAlready(t *testing.T) {
	r := newRecordingRig(t)
	r.deploy(`message: {method: .routing_key, data: .body.order}`, recordingPipelines,
		`- {method: split, stages: [{name: split, emit: '{id: "child", method: "created", data: .data}'}]}`)
	r.sendText("split", `{"order": 7}`)
	r.wantResult("child", `["created",7]`)

	r.must(pgx.BeginFunc(t.Context(), r.DB, func(tx pgx.Tx) error {
		return r.pub.CastTx(t.Context(), tx, lateack.Message{ID: "enqueued", Method: "created", Data: 8})
	}))
	r.wantResult("enqueued", `["created",8]`)
	r.cast(lateack.Message{ID: "published", Method: "created", Data: 9})
	r.wantDead("published", "the message cannot be mapped")
}

func TestMappingShapesReplies(t *testing.T) {
	const pipelines = `pipelines:
- {method: m, stages: [{name: s, output: .data, outcomes: [{if: '.data == 2', then: fail, cause: refused}, {if: '.data == 3', then: dead, cause: broken}]}]}`
	r := newMessageRig(t)
	replyTo, next := r.replyQueue()
	call := func(id, correlationID, body string) {
		r.send("m", amqp.Publishing{MessageId: id, ReplyTo: replyTo, CorrelationId: correlationID, Body: []byte(body)})
	}
	want := func(text string) {
		t.Helper()
		reply := next()
		equal(t, "the reply", fmt.Sprintf("%s %s %s", reply.CorrelationId, reply.Headers["lateack-state"], reply.Body), text)
	}
	r.deploy(`message: {data: '.body + 0', reply: '[.id, .correlation_id, .result, .stage, (.error // "")[:28]]'}`, pipelines)
	call("a", "c1", "1")
	want(`c1 done ["a","c1",1,null,""]`)
	call("a", "late", "1")
	want(`late done ["a","late",1,null,""]`)
	call("b", "c2", "2")
	want(`c2 failed ["b","c2",null,"s","refused"]`)
	call("c", "c3", "3")
	want(`c3 dead ["c","c3",null,"s","broken"]`)
	call("d", "c4", "{")
	want(`c4 dead ["d","c4",null,"s","the message cannot be mapped"]`)

	r.deploy(`message: {reply: false}`, pipelines)
	call("unanswered", "c5", "1")
	r.stopped("unanswered", ledger.Done)

	r.deploy(`message: {reply: .result.oops}`, pipelines)
	call("e", "c6", "1")
	testenv.Eventually(t, "the reply to fail", func() bool { return r.outboxRowsTried(1) == 1 })
	r.deploy(`message: {reply: '{ok: .result}'}`, pipelines)
	r.hurryOutbox()
	want(`c6 done {"ok":1}`)
}

func TestMappingInGo(t *testing.T) {
	r := newMessageRig(t)
	type order struct{ ID, City string }
	cfg := r.config(1, lateack.NewPipeline("ship", lateack.Stage[string]{Name: "ship", Run: func(_ context.Context, c *lateack.Cast[string]) error {
		c.SetResult(c.Data + " by " + c.Incoming().RoutingKey)
		return nil
	}}))
	cfg.Queues[0].Bindings = []lateack.Binding{{Exchange: r.exchange, RoutingKey: "#"}}
	cfg.Queues[0].Message = func(in lateack.Incoming) (lateack.Mapping, error) {
		if in.RoutingKey == "panic" {
			panic("a bug")
		}
		var o order
		err := in.Unmarshal(&o)
		return lateack.Mapping{ID: o.ID, Data: o.City}, err
	}
	cfg.Queues[0].Reply = func(reply lateack.Reply) (any, error) {
		if reply.State != ledger.Done {
			return nil, lateack.ErrNoReply
		}
		return append([]byte("OK "), reply.Result...), nil
	}
	r.run(cfg)
	replyTo, next := r.replyQueue()

	r.send("panic", amqp.Publishing{MessageId: "p", ReplyTo: replyTo})
	r.wantDead("p", "the message cannot be mapped: panic: a bug")
	r.send("k", amqp.Publishing{MessageId: "unfit", Body: []byte(`{"id": "a\nb"}`)})
	r.wantDead("unfit", "contains a control character")
	r.send("rail", amqp.Publishing{ContentEncoding: "gzip", Body: gzipped(`{"id": "a", "city": "Orléans"}`), ReplyTo: replyTo})
	r.stopped("a", ledger.Done)
	equal(t, "the only reply", string(next().Body), `OK "Orléans by rail"`)
}
