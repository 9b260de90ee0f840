//go:build unix

package integration_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// A faultOdd is a message that ends as done, or as a dead letter with the given cause.
type faultOdd struct {
	amqp.Publishing
	cause string
}

func faultOddMessages(bystander, brokerUser string) map[string]faultOdd {
	const junk = "a\x00\xff\xed\xa0\x80"
	header := func(name string, value any, cause string) faultOdd {
		return faultOdd{amqp.Publishing{Headers: amqp.Table{name: value}}, cause}
	}
	nested := func(depth int) (v any) {
		for range depth {
			v = []any{v}
		}
		return v
	}
	odd := map[string]faultOdd{
		"every field type": header("all", []any{
			nil, true, int8(-1), uint8(1), int16(-1), uint16(1), int32(-1), uint32(1), int64(math.MinInt64), float32(1e30), 1e-300,
			amqp.Decimal{Scale: 255, Value: -1}, "", junk, []byte(junk), time.Unix(1<<62, 0), []any{}, amqp.Table{"": amqp.Table{}},
		}, ""),
		"junk in a header's name":    header(junk, 1, ""),
		"junk in the properties":     {amqp.Publishing{ContentType: junk, ContentEncoding: junk, AppId: junk, ReplyTo: junk, CorrelationId: junk}, ""},
		"junk in the body":           {amqp.Publishing{Body: []byte(junk + `"\u0000\ud800"`)}, ""},
		"junk in the id":             {amqp.Publishing{MessageId: junk}, "the id"},
		"junk in the method":         {amqp.Publishing{Type: junk}, "the method"},
		"the longest id":             {amqp.Publishing{MessageId: strings.Repeat("é", 127) + "x"}, ""},
		"a caller that is gone":      {amqp.Publishing{ReplyTo: "nobody", CorrelationId: junk}, ""},
		"a made-up direct reply":     {amqp.Publishing{ReplyTo: "amq.rabbitmq.reply-to.nobody"}, ""},
		"properties not to copy":     {amqp.Publishing{UserId: brokerUser, Expiration: "600000", Priority: 255}, ""},
		"a second routing key":       header("CC", []any{bystander}, ""),
		"a made-up x-death":          header("x-death", "never", ""),
		"a made-up delivery count":   header("x-delivery-count", "many", ""),
		"stage headers of any type":  {amqp.Publishing{Headers: amqp.Table{"lateack-stage": 1.5, "lateack-attempt": "x", "lateack-error": true}}, ""},
		"a key too long to index":    header("lateack-key", strings.Repeat("k", 3000), "the key"),
		"a wrong list length":        header("lateack-after-bytes", int64(1<<40), "lateack-after-bytes"),
		"the deepest headers":        header("deep", nested(32), ""),
		"headers too deep":           header("deep", nested(33), "nested"),
		"the longest array":          header("long", make([]any, 8192), ""),
		"an array too long":          header("long", make([]any, 8193), "items"),
		"large headers":              header("large", strings.Repeat("\x01", 90<<10), ""),
		"headers that fill a frame":  header("large", strings.Repeat("x", 128<<10-100), "the limit"),
		"a body at the limit":        {amqp.Publishing{Body: make([]byte, lateack.MaxDataSize)}, ""},
		"a body over the limit":      {amqp.Publishing{Body: make([]byte, lateack.MaxDataSize+1)}, "the body"},
		"an error text of one MiB":   header("fail", junk, "a\uFFFD"),
		"a panic text of one MiB":    header("panic", junk, "a\uFFFD"),
		"a time beyond the calendar": header("lateack-not-before", time.Unix(1<<62, 0), "lateack-not-before"),
	}
	for _, name := range []string{"key", "group", "parent", "after", "not-before", "deadline"} {
		odd["a table for "+name] = header("lateack-"+name, amqp.Table{"a": 1.5}, "lateack-"+name)
		odd["junk for "+name] = header("lateack-"+name, junk, " ")
	}
	return odd
}

// Each message is redelivered, and each that runs also goes through a delay queue.
func TestFaultOddMessages(t *testing.T) {
	r := faultNew(t)
	bystander, tap := r.Queue("bystander"), r.Queue("tap")
	for _, queue := range []string{bystander, tap} {
		_, err := r.Channel().QueueDeclare(queue, true, false, false, false, nil)
		r.must(err)
	}
	r.must(r.Channel().QueueBind(tap, r.queue, "amq.direct", false, nil))
	var runs tally
	p := lateack.NewPipeline("m", faultNap[[]byte](time.Millisecond), lateack.Stage[[]byte]{Name: "last",
		Run: func(_ context.Context, c *lateack.Cast[[]byte]) error {
			runs.add(c.ID)
			if text, ok := c.Meta["fail"].(string); ok {
				return errors.New(strings.Repeat(text+"\xff", 1<<20/len(text)))
			} else if text, ok := c.Meta["panic"].(string); ok {
				panic(strings.Repeat(text, 1<<20/len(text)))
			}
			return nil
		}})
	p.Retry = lateack.Retry{Attempts: 2, Initial: time.Millisecond}
	cfg := r.config(8, p)
	cfg.Queues[0].DeadLetterExchange = "amq.direct"
	cfg.Logger = zap.NewNop() // the causes are long
	warnings := faultWarnings(&cfg)

	// The broker refuses a message whose user id is not the name that its sender logged in with.
	login, err := amqp.ParseURI(r.AMQPURL)
	r.must(err)
	ids, odd, dead := r.castPlain("before", 2), faultOddMessages(bystander, login.Username), 0
	bodies := map[string][]byte{}
	for name, m := range odd {
		if m.MessageId == "" {
			m.MessageId = name
		}
		if len(m.Body) < len(name) {
			m.Body = append(m.Body, name...)
		}
		if bodies[name] = m.Body; m.cause != "" {
			dead++
		}
		r.publish(m.Publishing)
	}
	r.publish(amqp.Publishing{}) // no id, no method, no body
	ids = append(ids, r.castPlain("after", 2)...)
	total := len(odd) + len(ids) + 1
	r.redeliver(total)

	stop := r.run(cfg)
	r.done(ids...)
	testenv.Eventually(t, "every message to settle", func() bool {
		return r.countIn(ledger.Done)+r.countIn(ledger.Dead) >= total
	})
	testenv.Eventually(t, "a copy of each dead letter", func() bool { return r.outboxRows() == 0 })
	// If a confirm was slow, a cast has finished by another route while its first copy is still on its way.
	testenv.Eventually(t, "the delay queue to empty", func() bool { return r.Ready(r.queue+".retry.125ms") == 0 })
	r.drained(stop)
	equal(t, "casts", len(r.knownIDs()), total)
	equal(t, "copies of dead letters", r.Ready(tap) >= dead, true)
	equal(t, "copies that the second routing key got", r.Ready(bystander), 1)
	equal(t, "lost subscriptions", fmt.Sprint(warnings.FilterMessageSnippet("consuming").All()), "[]")
	casts := r.casts(ledger.Filter{Queue: r.queue, Whole: true})
	for name, m := range odd {
		cleanedID := strings.ToValidUTF8(strings.ReplaceAll(m.MessageId, "\x00", ""), "")
		i := slices.IndexFunc(casts, func(c ledger.Cast) bool {
			return c.ID == name || c.ID == cleanedID || bytes.Equal(arrivedBody(c), bodies[name])
		})
		if i < 0 {
			t.Fatalf("%s: the ledger has no such cast", name)
		}
		c := casts[i]
		if m.cause == "" && (c.State != ledger.Done || runs.get(c.ID) != 1) || m.cause != "" && (c.State != ledger.Dead || !strings.Contains(c.Error, m.cause)) {
			t.Errorf("%s: %s after %d runs: %.200s", name, c.State, runs.get(c.ID), c.Error)
		}
		if c.State == ledger.Dead {
			equal(t, name+" is whole", bytes.Equal(arrivedBody(c), bodies[name]), true)
		}
	}
}

// redeliver has the broker deliver the queue's n messages and take them back, which adds to their headers.
func (r *faultRig) redeliver(n int) {
	client, err := broker.New(broker.Config{URL: r.AMQPURL})
	r.must(err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(r.t.Context(), testenv.Timeout)
	defer cancel()
	r.must(client.Feed(r.queue, n).Run(ctx, func() {}, func(context.Context, *broker.Delivery) {
		if n--; n == 0 {
			cancel()
		}
	}))
	equal(r.t, "messages not delivered", n, 0)
}

func TestFaultEqualMessagesWithNoIDAreTwoCasts(t *testing.T) {
	r := faultNew(t)
	stop := r.run(r.local(2, faultNap[any](time.Millisecond)))
	for range 2 {
		r.publish(amqp.Publishing{Body: []byte(`"tip"`)})
	}
	r.awaitCount(2, ledger.Done)
	r.drained(stop)
	equal(t, "casts", r.count(ledger.Filter{}), 2)
}

// If the message ran as it is, a restart would bring it back with no id, to become a second cast.
func TestFaultAMessageWhoseNewIDIsNotConfirmedRunsOnce(t *testing.T) {
	r := faultNew(t)
	r.proxied()
	var runs tally
	stop := r.run(r.local(1, stage("s", func(ctx context.Context, _ *anyCast) error { runs.add("s"); return faultWait(ctx, nil) })))
	lost := r.mq.LoseAnswer(func(request []byte) bool { return bytes.Contains(request, []byte("nameless")) })
	r.publish(amqp.Publishing{Body: []byte(`"nameless"`)})
	testenv.Eventually(t, "the stage to start", func() bool { return runs.get("s") == 1 })
	<-lost
	stop()
	stop = r.run(r.local(1, stage("s", succeed)))
	r.cast(lateack.Message{ID: "last"})
	r.done("last")
	r.drained(stop)
	equal(t, "casts", r.count(ledger.Filter{}), 2)
}
