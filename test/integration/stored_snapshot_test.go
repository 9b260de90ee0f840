package integration_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/lateacktest"
	"github.com/lateack/lateack/ledger"
	"github.com/lateack/lateack/migrations"
	"github.com/lateack/lateack/oslo"
)

// BenchmarkStoredSnapshot measures nothing: as a benchmark it runs only when asked
// for. It writes the snapshot of the current schema version, and never replaces one.
func BenchmarkStoredSnapshot(b *testing.B) {
	r, s := storedRig(b), snapshot{Keys: map[string]string{}, Migrations: map[string]string{}}
	ctx, ch := b.Context(), r.Channel()
	_, err := ch.QueueDeclare(storedReplies, true, false, false, false, nil)
	r.must(err)
	var mu sync.Mutex
	cfg := storedConfig(r, func(ctx context.Context, c *storedCast) error {
		mu.Lock()
		s.Keys[c.ID] = c.IdempotencyKey()
		mu.Unlock()
		broken := errors.New("broken")
		if c.ID == "running" {
			<-ctx.Done()
		}
		return map[string]error{
			"failed": lateack.Fail(broken), "dead": lateack.Permanent(broken), "retrying-long": lateack.RetryAfter(broken, time.Hour),
			"retrying": lateack.RetryAfter(broken, 3*time.Second), "oslo": lateack.RetryAfter(broken, 3*time.Second),
			"snoozed": lateack.Snooze(3 * time.Second), "called": lateack.Snooze(3 * time.Second), "cancelled": lateack.Snooze(time.Hour),
		}[c.ID]
	})
	proxy := testenv.Proxy(b, r.AMQPURL)
	cfg.BrokerURL, cfg.Lease = proxy.URL(), time.Minute
	r.run(cfg)
	cast := func(m lateack.Message) { m.Queue = r.queue; r.cast(m) }
	reach := func(state ledger.State, m lateack.Message) { cast(m); r.await(m.ID, state) }
	raw := func(queue string, p amqp.Publishing) {
		p.Body = []byte("{}")
		r.must(ch.Publish("", queue, false, false, p))
	}

	reach(ledger.Done, lateack.Message{ID: "done"})
	cast(lateack.Message{ID: "done", Data: "another body"})
	reach(ledger.Failed, lateack.Message{ID: "failed"})
	reach(ledger.Dead, lateack.Message{ID: "dead"})
	reach(ledger.Retrying, lateack.Message{ID: "retrying-long"})
	cast(lateack.Message{ID: "running", Key: "k"})
	testenv.Eventually(b, "the key's holder", func() bool { return r.await("running", ledger.Running).Stage == "middle" })
	reach(ledger.Held, lateack.Message{ID: "held-key", Key: "k"})
	reach(ledger.Held, lateack.Message{ID: "held-join", After: []string{"done", "dead", "unclaimed"}})
	reach(ledger.Retrying, lateack.Message{ID: "retrying"})
	reach(ledger.Queued, lateack.Message{ID: "snoozed"})
	reach(ledger.Queued, lateack.Message{ID: "delayed", Delay: 3 * time.Second})
	for _, id := range []string{"called", "cancelled"} {
		raw(r.queue, amqp.Publishing{MessageId: id, ReplyTo: storedReplies, CorrelationId: "c-" + id})
		r.await(id, ledger.Queued)
	}
	r.cast(lateack.Message{Queue: storedTopic, Target: oslo.Target{}, ID: "oslo", Method: "m", Data: struct{}{}, Meta: map[string]any{"password": "hush-hush"}})
	testenv.Eventually(b, "the copies to wait", func() bool {
		return r.Ready("lateack."+storedTopic+".retry.4s") == 1 && r.Ready(r.queue+".retry.4s") == 4
	})

	// From here on nothing is claimed or relayed.
	proxy.Refuse()
	_, err = r.ledger.Cancel(ctx, r.queue, "cancelled", "cancelled-early")
	r.must(err)
	_, err = r.ledger.CancelGroup(ctx, "doomed")
	r.must(err)
	r.exec(`select lateack.cast($1, 'm', id => 'from-sql')`, r.queue)
	r.must(pgx.BeginFunc(ctx, r.DB, func(tx pgx.Tx) error {
		return errors.Join(r.pub.CastTx(ctx, tx, lateack.Message{Queue: r.queue, ID: "in-outbox"}),
			r.pub.CastTx(ctx, tx, lateack.Message{Exchange: "amq.direct", RoutingKey: "stored", Data: "outside"}))
	}))
	cast(lateack.Message{ID: "cancelled-early"})
	cast(lateack.Message{ID: "group-cancelled", Group: "doomed"})
	cast(lateack.Message{ID: "unclaimed", Key: "u", Group: "g", After: []string{"done"}, Meta: map[string]any{"n": 7},
		Delay: time.Millisecond, Deadline: time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC)})
	raw(r.queue+".dead", amqp.Publishing{MessageId: "dead-on-broker"})
	testenv.Eventually(b, "the running cast's message to be back", func() bool { return r.Ready(r.queue) >= 4 && r.Ready(r.queue+".dead") == 1 })

	s.readQueues(r)
	s.readLedger(r)
	s.FollowUp = lateacktest.Run(b, lateack.DryRun{
		Pipeline: storedConfig(r, func(context.Context, *storedCast) error { return nil }).Queues[0].Pipelines[0],
		Message:  lateack.Message{Queue: r.queue, ID: "retrying"},
	}).Emits[0].ID
	text, err := json.MarshalIndent(s, "", " ")
	r.must(err)
	file, err := os.OpenFile(filepath.Join("testdata", "stored", fmt.Sprintf("v%d.json", len(s.Migrations))), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	r.must(err)
	_, err = file.Write(append(text, '\n'))
	r.must(errors.Join(err, file.Close()))
}

// readQueues takes the messages. AMQP cannot read a queue's arguments, so it has the broker confirm them.
func (s *snapshot) readQueues(r *rig) {
	s.Queues = map[string]storedQueue{storedReplies: {}}
	for _, home := range []string{r.queue, "lateack." + storedTopic} {
		for name, target := range map[string]string{home: home + ".dead", home + ".dead": "", home + ".retry.4s": home} {
			q := storedQueue{Args: storedTable{"x-queue-type": "quorum", "x-delivery-limit": "int64 1000000000"}}
			if target != "" {
				q.Args["x-dead-letter-exchange"], q.Args["x-dead-letter-routing-key"] = "", target
				q.Args["x-dead-letter-strategy"], q.Args["x-overflow"] = "at-least-once", "reject-publish"
			}
			if target == home {
				q.Args["x-message-ttl"] = "int64 4000"
			}
			ch := r.Channel()
			state, err := ch.QueueDeclare(name, true, false, false, false, q.Args.table())
			r.must(err)
			for range state.Messages {
				d, _, err := ch.Get(name, true)
				r.must(err)
				headers := storedTable(d.Headers)
				for name, value := range headers {
					switch value.(type) {
					case int32, int64:
						headers[name] = fmt.Sprintf("%T %[1]v", value)
					}
				}
				q.Messages = append(q.Messages, storedMessage{d.MessageId, d.Type, d.ContentType, d.ReplyTo, d.CorrelationId, d.Expiration, headers, string(d.Body)})
			}
			s.Queues[name] = q
		}
	}
}

func (s *snapshot) readLedger(r *rig) {
	files, err := migrations.FS.ReadDir(".")
	r.must(err)
	for _, file := range files {
		sql, err := migrations.FS.ReadFile(file.Name())
		r.must(err)
		s.Migrations[file.Name()] = fmt.Sprintf("%x", sha256.Sum256(sql))
	}
	r.renameConsumers("host:1")
	rows, _ := r.DB.Query(r.t.Context(), `select 'lateack.' || tablename from pg_tables where schemaname = 'lateack' and tablename <> 'migrations' union select 'effects'`)
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	r.must(err)
	s.Tables = map[string][]json.RawMessage{}
	for _, table := range tables {
		rows, _ := r.DB.Query(r.t.Context(), `select json_strip_nulls(to_json(t))::text from `+table+` t`)
		s.Tables[table], err = pgx.CollectRows(rows, pgx.RowTo[json.RawMessage])
		r.must(err)
	}
}
