package lateack

import (
	"encoding/json"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/ledger"
)

// A replyAddress is where a caller waits. Its JSON is part of the stored format.
type replyAddress struct {
	To            string `json:"to"`
	CorrelationID string `json:"-"`
	// Correlation is CorrelationID, which need not be text.
	Correlation []byte `json:"correlation,omitempty"`
}

// callerOf returns a message's reply address as the ledger keeps it, or "".
func callerOf(p *amqp.Publishing) string {
	if p.ReplyTo == "" || checkName("", p.ReplyTo, MaxNameSize) != nil {
		return ""
	}
	text, _ := json.Marshal(replyAddress{To: p.ReplyTo, Correlation: []byte(p.CorrelationId)})
	return string(text)
}

// reply tells a caller what its cast has come to: the result, or a CallError.
func reply(caller, id string, state ledger.State, at ledger.Position, result []byte) broker.Message {
	var to replyAddress
	_ = json.Unmarshal([]byte(caller), &to) // written by callerOf
	m := broker.Message{RoutingKey: to.To, Publishing: amqp.Publishing{
		MessageId: id, CorrelationId: string(to.Correlation), ContentType: jsonType, Body: result,
		Headers: amqp.Table{stateHeader: string(state)},
	}}
	if state != ledger.Done {
		setStageHeaders(m.Headers, at)
		m.Body, _ = marshal(CallError{State: string(state), Stage: at.Stage, Cause: at.Error})
	} else if len(result) == 0 {
		m.Body = []byte("null")
	}
	return m
}

// readReply takes a reply with no state, as another RPC server sends it, for a result.
func readReply(d amqp.Delivery) (json.RawMessage, error) {
	if state, ok := d.Headers[stateHeader].(string); !ok || state == string(ledger.Done) {
		return d.Body, nil
	}
	var failed CallError
	if err := json.Unmarshal(d.Body, &failed); err != nil {
		return nil, fmt.Errorf("the reply is unreadable: %w", err)
	}
	return nil, &failed
}
