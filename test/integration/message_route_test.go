package integration_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// Each cast retries through a delay queue, dies, is replayed through the outbox, and retries again.
func TestStagesSeeHowAMessageFirstArrived(t *testing.T) {
	t.Parallel()
	for name, rule := range map[string]string{"with no rule": ``, "with a rule": `message: {method: '"m"', data: .body.n}`} {
		t.Run(name, func(t *testing.T) {
			r := newMessageRig(t)
			pipelines := func(then string) string {
				return `pipelines:
- method: m
  retry: {initial: 1ms}
  stages:
  - {name: first, output: &arrival '[.exchange, .routing_key, .properties, .meta]'}
  - {name: second, output: *arrival, outcomes: [{if: '.attempt == 1', then: retry}, {then: ` + then + `}]}
  - {name: compare, output: 'if .results.first == .results.second then .results.first[:3] else .results end'}`
			}
			r.deploy(rule, pipelines("dead"))

			broker, err := url.Parse(r.AMQPURL)
			r.must(err)
			user := broker.User.Username()
			messages := map[string]amqp.Publishing{
				`{"app_id":"till","content_type":"application/json","correlation_id":"c","message_id":"a","priority":3,` +
					`"reply_to":"nobody","timestamp":"2020-01-31T12:00:00Z","type":"m"}`: {
					MessageId: "a", Type: "m", AppId: "till", ContentType: "application/json", CorrelationId: "c", ReplyTo: "nobody",
					Priority: 3, Timestamp: time.Date(2020, 1, 31, 12, 0, 0, 0, time.UTC), Headers: amqp.Table{"h": "v"},
				},
				// These have no id. The first is published again with one, which the others' properties would not survive.
				`{"correlation_id":"c"}`:     {CorrelationId: "c"},
				`{"expiration":"3600000"}`:   {Expiration: "3600000"},
				`{"user_id":"` + user + `"}`: {UserId: user},
			}
			want := map[string]bool{}
			for properties, message := range messages {
				message.Body = []byte(`{"n": 1}`)
				r.send("eu.orders", message)
				want[fmt.Sprintf(`[%q,"eu.orders",%s]`, r.exchange, properties)] = true
			}
			r.letters(len(messages))
			r.deploy(rule, pipelines("next"))
			r.replayAll(ledger.ReplayOptions{})
			r.awaitCount(len(messages), ledger.Done)
			for _, c := range r.casts(ledger.Filter{Whole: true}) {
				if !want[string(c.Result)] {
					t.Errorf("a cast saw %s", c.Result)
				}
				delete(want, string(c.Result))
			}
		})
	}
}

func TestAMessageThatExpiredOnTheBrokerIsMappedByItsFirstRoute(t *testing.T) {
	r := newRecordingRig(t)
	r.stop()
	r.send("cancelled", amqp.Publishing{MessageId: "a", Expiration: "0", Body: []byte(`{"order": 7}`)})
	testenv.Eventually(t, "the message to expire", func() bool { return r.Ready(r.queue+".dead") == 1 })
	r.deploy(`message: {method: .routing_key, data: .body.order}`, recordingPipelines)
	r.wantDead("a", "expired")

	shown := r.Run(testenv.Build(t, "./cmd/consumer"), "show", "--queue", r.queue, "a").Stdout
	wantText(t, "consumer show", strings.Join(strings.Fields(shown), " "), "exchange "+r.exchange+" routing key cancelled")
	r.replay("a", ledger.ReplayOptions{})
	r.wantResult("a", `["cancelled",7]`)
}

func TestAMessageThatTheLedgerRefusedIsMappedByItsFirstRoute(t *testing.T) {
	r := newRecordingRig(t, `message: {method: .routing_key, id: .body.id, data: .body.order}`)
	allow := r.refuseNewCasts()
	r.sendText("cancelled", `{"id": "a", "order": 7}`)
	testenv.Eventually(t, "a copy to be handed back", func() bool { return r.Ready(r.queue+".retry.1s")+r.Ready(r.queue+".retry.2s") > 0 })
	allow()
	r.wantResult("a", `["cancelled",7]`)
}

func TestAMappedCastStartsAgainOnALedgerThatLacksIt(t *testing.T) {
	const rule = `message: {method: .routing_key, id: .body.id, data: .body.order}`
	r := newRecordingRig(t)
	r.deploy(rule, `pipelines: [{method: cancelled, stages: [{name: record, outcomes: [{then: {retry: 1s}}]}]}]`)
	r.sendText("cancelled", `{"id": "a", "order": 7}`)
	r.await("a", ledger.Retrying)
	r.stop()
	r.forgetUnfinished("a")
	r.deploy(rule, recordingPipelines)
	r.wantResult("a", `["cancelled",7]`)
}
