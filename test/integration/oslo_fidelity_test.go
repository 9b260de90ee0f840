package integration_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
	"github.com/lateack/lateack/oslo"
)

// A program and a service each answer with the document that they got, so the arguments make a round trip.
func osloKeyOrder(r *osloRig) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		document, _ := io.ReadAll(request.Body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(document)
	}))
	defer service.Close()
	r.start("a", `
- {method: exec, stages: [{name: echo, exec: [cat]}]}
- {method: http, stages: [{name: echo, http: {url: '`+service.URL+`'}}]}`)
	for _, method := range []string{"exec", "http"} {
		r.contains("the result of "+method, r.python("call_in_order", method, nil, nil, osloMap{"v": json.RawMessage(osloExactArgs)}), osloExactRepr)
	}
}

// A broker's restart takes away the caller's reply queue, which the caller declares again once it has reconnected.
func osloAbsentCaller(r *osloRig) {
	proxy := testenv.Proxy(r.t, r.AMQPURL)
	r.peerURL = osloTransportURL("rabbit", proxy.URL())
	var replyQueue string
	r.must(json.Unmarshal([]byte(r.python("reply_queue", "", nil, nil, nil)), &replyQueue))
	finish := make(chan struct{})
	r.serve("a", osloPipeline("slow", func(ctx context.Context, c *anyCast) error {
		select {
		case <-finish:
		case <-ctx.Done():
		}
		c.SetResult("answered")
		return ctx.Err()
	}))
	answer := r.pyCallLater("slow", nil, nil)
	r.awaitCount(1, ledger.Running)
	proxy.Refuse()
	_, err := r.Channel().QueueDelete(replyQueue, false, false, false)
	r.must(err)
	finish <- struct{}{}
	testenv.Eventually(r.t, "a second try of the reply", func() bool { return r.outboxRowsTried(2) == 1 })
	proxy.Heal()
	equal(r.t, "the call", answer(), `"answered"`)
	testenv.Eventually(r.t, "the reply to leave the outbox", func() bool { return r.outboxRows() == 0 })

	// A caller that has gone for good.
	request := `{"method": "slow", "_unique_id": "gone", "_msg_id": "1", "_reply_q": "` + r.queue + `-gone"}`
	r.must(r.Channel().Publish(oslo.DefaultExchange, r.queue, false, false, amqp.Publishing{Body: []byte(request)}))
	finish <- struct{}{}
	r.await("gone", ledger.Done)
	testenv.Eventually(r.t, "the reply to be given up", func() bool {
		r.hurryOutbox()
		return r.outboxRows() == 0
	})
}

// This oslo.messaging is older than rabbit_transient_quorum_queue, so the test declares the exchange as a newer one does.
func osloTransientQuorum(r *osloRig) {
	r.start("a", "\n- {method: m, stages: [{name: s, output: .id}]}")
	const durable, autoDelete = true, true
	r.must(r.Channel().ExchangeDeclare(r.queue+"_fanout", "fanout", durable, autoDelete, false, false, nil))
}
