package integration_test

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/internal/yaml/config"
	"github.com/lateack/lateack/ledger"
)

// A messageRig sends what other clients would, through an exchange that routes every key to its queue.
type messageRig struct {
	*rig
	channel  *amqp.Channel
	exchange string
	// stop ends the consumer that deploy started last.
	stop func()
}

func newMessageRig(t *testing.T) *messageRig {
	r := &messageRig{rig: newRig(t), exchange: "shop-" + rand.Text(), stop: func() {}}
	r.channel = r.Channel()
	r.must(r.channel.ExchangeDeclare(r.exchange, "topic", true, false, false, false, nil))
	t.Cleanup(func() { r.must(r.channel.ExchangeDelete(r.exchange, false, false)) })
	return r
}

// deploy replaces the consumer with one for a queue's keys in YAML, which are not indented.
// It has one slot, so that messages are claimed in the order in which they were sent.
func (r *messageRig) deploy(keys ...string) {
	r.t.Helper()
	r.stop()
	head := "queues:\n- name: " + r.queue + "\n  slots: 1\n  bindings: [{exchange: " + r.exchange + ", routing_key: '#'}]"
	path := filepath.Join(r.t.TempDir(), "lateack.yaml")
	r.must(os.WriteFile(path, []byte(head+strings.ReplaceAll("\n"+strings.Join(keys, "\n"), "\n", "\n  ")), 0o600))
	loaded, err := config.Load(path)
	r.must(err)
	cfg := r.config(1)
	cfg.Queues = loaded.Queues
	r.stop = r.run(cfg)
}

func (r *messageRig) send(routingKey string, message amqp.Publishing) {
	r.t.Helper()
	r.must(r.channel.Publish(r.exchange, routingKey, false, false, message))
}

func (r *messageRig) sendText(routingKey, body string) {
	r.t.Helper()
	r.send(routingKey, amqp.Publishing{Body: []byte(body)})
}

func (r *messageRig) wantResult(id, want string) {
	r.t.Helper()
	equal(r.t, "the result of "+id, string(r.stopped(id, ledger.Done).Result), want)
}

func (r *messageRig) wantDead(id, cause string) ledger.Cast {
	r.t.Helper()
	letter := r.stopped(id, ledger.Dead)
	wantText(r.t, "the cause of "+id, letter.Error, cause)
	return letter
}

// stopped is await, except that a dead letter that was not expected fails the test at once.
func (r *messageRig) stopped(id string, want ledger.State) (c ledger.Cast) {
	r.t.Helper()
	testenv.Eventually(r.t, id+" to end or die", func() bool {
		c, _ = r.ledger.Get(r.t.Context(), r.queue, id)
		return c.State.Ended() || c.State == ledger.Dead
	})
	if c.State != want {
		r.t.Fatalf("%s is %s, not %s: %s", id, c.State, want, c.Error)
	}
	return c
}

// letters waits until there are n dead letters, and returns them, oldest first.
func (r *messageRig) letters(n int) []ledger.Cast {
	r.t.Helper()
	r.awaitCount(n, ledger.Dead)
	return r.casts(ledger.Filter{Queue: r.queue, State: ledger.Dead, Whole: true})
}

func (r *messageRig) replay(id string, options ledger.ReplayOptions) {
	r.t.Helper()
	replayed, err := r.ledger.Replay(r.t.Context(), ledger.Filter{Queue: r.queue, IDs: []string{id}}, options)
	r.must(err)
	equal(r.t, "letters replayed", replayed.Sent, 1)
}

// replyQueue declares a queue, and returns it with a func that waits for its next message.
func (r *messageRig) replyQueue() (name string, next func() amqp.Delivery) {
	name = r.Queue("replies")
	r.declareQueue(name, nil)
	return name, func() (reply amqp.Delivery) {
		r.t.Helper()
		testenv.Eventually(r.t, "a reply", func() (found bool) {
			var err error
			reply, found, err = r.channel.Get(name, true)
			r.must(err)
			return found
		})
		return reply
	}
}

func gzipped(text string) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text)) // a buffer takes everything
	_ = w.Close()
	return out.Bytes()
}
