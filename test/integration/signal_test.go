package integration_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// approvalPipeline waits for the signal ok between reserve and ship. Its result is the signal's data.
func (r *scriptRig) approvalPipeline(method string, timeout time.Duration) *lateack.Pipeline[any] {
	return lateack.NewPipeline(method,
		r.stages("reserve")[0],
		anyStage{Name: "approval", Await: lateack.Await{Signal: "ok", Timeout: timeout}},
		stage("ship", func(ctx context.Context, c *anyCast) error {
			c.SetResult(c.Outputs["approval"])
			return r.script.step(ctx, c)
		}))
}

func (r *rig) signal(id string, data any) {
	r.t.Helper()
	r.must(r.pub.Signal(r.t.Context(), lateack.Signal{ID: id, Name: "ok", Data: data}))
}

// signalInSQL reports whether the signal was recorded.
func (r *rig) signalInSQL(id, data string) (recorded bool) {
	r.t.Helper()
	r.must(r.DB.QueryRow(r.t.Context(), `select lateack.signal($1, $2, 'ok', $3::text::jsonb)`, r.queue, id, data).Scan(&recorded))
	return recorded
}

func (r *rig) signalOverAMQP(id string, name any, body string) {
	r.t.Helper()
	r.must(r.Channel().Publish("", r.queue, false, false, amqp.Publishing{MessageId: id, Headers: amqp.Table{"lateack-signal": name}, Body: []byte(body)}))
}

func (r *scriptRig) startWaiting(m lateack.Message) {
	r.t.Helper()
	m.Method = "order"
	r.cast(m)
	r.want(m.ID, ledger.Held, "reserve")
}

func (r *scriptRig) wantApproved(id, data string) {
	r.t.Helper()
	equal(r.t, "the data of its signal", string(r.want(id, ledger.Done, "reserve ship").Result), data)
}

// The consumer has one slot, so the cases also show that a cast waits without one.
func TestASignalHasOneResultWheneverAndHoweverItComes(t *testing.T) {
	r := newScriptRig(t)
	ordered := r.approvalPipeline("ordered", 0)
	ordered.Ordered = true
	r.consume(1, r.approvalPipeline("order", 90*24*time.Hour), ordered)
	r.each(map[string]func(*scriptRig, string){
		"before the cast, twice": func(r *scriptRig, id string) {
			r.signal(id, 1)
			r.signal(id, 2)
			r.cast(lateack.Message{ID: id, Method: "order"})
			r.wantApproved(id, "1")
			r.signal(id, 3)
			equal(r.t, "one after the ending is recorded", r.signalInSQL(id, "4"), false)
		},
		"before the stage": func(r *scriptRig, id string) {
			r.start(lateack.Message{ID: id, Method: "order"}, plan{"reserve": inTurn(backOff)})
			r.await(id, ledger.Retrying)
			equal(r.t, "the first is recorded", r.signalInSQL(id, "1"), true)
			equal(r.t, "the second is recorded", r.signalInSQL(id, "2"), false)
			r.retryNow(id)
			equal(r.t, "the data of its signal", string(r.await(id, ledger.Done).Result), "1")
		},
		"from the command": func(r *scriptRig, id string) {
			r.startWaiting(lateack.Message{ID: id})
			wantText(r.t, "show", strings.Join(strings.Fields(r.command("consumer show", id)), " "), "waits for the signal ok")
			cli := &cliRig{Env: r.Env, t: r.t.(*testing.T), queue: r.queue}
			cliWant(r.t, cli.command("publisher signal", id, "ok", "{by: me}").Run(), 2, "the data is not JSON")
			r.command("publisher signal", id, "ok", `{"by": "finance"}`)
			r.wantApproved(id, `{"by":"finance"}`)
		},
		"from a transaction": func(r *scriptRig, id string) {
			r.startWaiting(lateack.Message{ID: id})
			r.must(pgx.BeginFunc(r.t.Context(), r.DB, func(tx pgx.Tx) error {
				return r.pub.SignalTx(r.t.Context(), tx, lateack.Signal{ID: id, Name: "ok", Data: "yes"})
			}))
			r.wantApproved(id, `"yes"`)
		},
		"from any AMQP client, with no body": func(r *scriptRig, id string) {
			r.startWaiting(lateack.Message{ID: id})
			r.signalOverAMQP(id, "ok", "")
			r.wantApproved(id, "null")
		},
		"after bad ones": func(r *scriptRig, id string) {
			r.startWaiting(lateack.Message{ID: id})
			var letters []ledger.Cast
			wantLetter := func(cause string) {
				bad := ledger.Filter{State: ledger.Dead, Method: "lateack.signal", Text: "a signal cannot be read: " + cause, Whole: true}
				testenv.Eventually(r.t, "a dead letter that says "+cause, func() bool { return r.count(bad) == 1 })
				letters = append(letters, r.casts(bad)...)
			}
			r.signalOverAMQP(id, "ok", "yes")
			wantLetter("the signal's data is not JSON")
			r.signalOverAMQP(id, amqp.Table{"a": "b"}, "1")
			wantLetter("the header lateack-signal must be a string")
			r.signalOverAMQP("", "ok", "2")
			wantLetter("the id of the signal's cast is empty")
			wantText(r.t, "the letter's meta", string(letters[0].Meta), id)
			r.replay(letters[0].ID)
			wantText(r.t, "the cause after a replay", r.await(letters[0].ID, ledger.Dead).Error, "send the signal again")
			r.signal(id, 3)
			r.wantApproved(id, "3")
		},
		"never, and the cast is cancelled": func(r *scriptRig, id string) {
			r.startWaiting(lateack.Message{ID: id})
			r.cancel(id)
			r.want(id, ledger.Cancelled, "reserve -reserve")
		},
		"never, and the deadline passes": func(r *scriptRig, id string) {
			r.cast(lateack.Message{ID: id, Method: "order", Deadline: time.Now().Add(time.Second)})
			wantText(r.t, "the cause", r.await(id, ledger.Failed).Error, "deadline passed")
		},
		"while another cast has used the key": func(r *scriptRig, id string) {
			r.startWaiting(lateack.Message{ID: id, Key: "freed"})
			r.startWaiting(lateack.Message{ID: "same key", Key: "freed"})
			r.signal(id, 1)
			r.wantApproved(id, "1")
		},
		"while an ordered cast keeps the key": func(r *scriptRig, id string) {
			r.cast(lateack.Message{ID: id, Method: "ordered", Key: "kept"}, lateack.Message{ID: "behind", Method: "ordered", Key: "kept"})
			r.signal("behind", 2)
			r.want("behind", ledger.Held, "")
			r.signal(id, 1)
			r.wantApproved("behind", "2")
		},
	})
}

// Each signal is aimed at its cast's timeout, a little earlier or later.
func TestASignalAtTheMomentOfTheTimeoutHasOneResult(t *testing.T) {
	const casts, timeout = 40, 500 * time.Millisecond
	r := newScriptRig(t)
	r.consume(8, r.approvalPipeline("order", timeout))
	recorded := make([]chan bool, casts)
	for i := range casts {
		id := fmt.Sprint(i)
		recorded[i] = make(chan bool, 1)
		send := func() {
			ok, err := r.ledger.Signal(t.Context(), ledger.Signal{Queue: r.queue, ID: id, Name: "ok", Data: []byte("1")})
			if err != nil {
				t.Error(err)
			}
			recorded[i] <- ok
		}
		r.start(lateack.Message{ID: id}, plan{"reserve": func(context.Context, *anyCast) error {
			time.AfterFunc(timeout+time.Duration(i-casts/2)*time.Millisecond, send)
			return nil
		}})
	}
	r.cast(lateack.Message{ID: "unsignalled"})
	equal(t, "the cause", r.want("unsignalled", ledger.Failed, "reserve -reserve").Error, "the signal ok did not come within 500ms")
	for i := range casts {
		id := fmt.Sprint(i)
		wasRecorded := <-recorded[i]
		testenv.Eventually(t, id+" to end", func() bool { return r.get(id).State.Ended() })
		if wasRecorded && r.get(id).State == ledger.Done {
			r.wantApproved(id, "1")
		} else {
			r.want(id, ledger.Failed, "reserve -reserve")
		}
	}
}

func TestAConsumerWithoutPostgresLeavesASignalToAnother(t *testing.T) {
	r := newScriptRig(t)
	proxy := testenv.Proxy(t, r.DatabaseURL)
	cfg := r.config(2, r.approvalPipeline("order", 0))
	cfg.Lease = 2 * time.Second
	cutOff := cfg
	cutOff.DatabaseURL = proxy.URL()
	r.run(cutOff)
	r.startWaiting(lateack.Message{ID: "a"})
	proxy.Refuse()
	r.signal("a", 1)
	r.run(cfg)
	r.wantApproved("a", "1")
	proxy.Heal()
}
