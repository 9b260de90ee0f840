package lateack

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/outage"
	"github.com/lateack/lateack/ledger"
)

// A replyAddress is where a caller waits. Its JSON is part of the stored format.
type replyAddress struct {
	To          string        `json:"to"`
	Correlation []byte        `json:"correlation,omitempty"` // need not be text
	InDialect   bool          `json:"dialect,omitempty"`
	Heartbeat   time.Duration `json:"heartbeat,omitempty"`
}

// storedCaller returns a reply address as the ledger keeps it, or "".
func storedCaller(c dialect.Caller, inDialect bool) string {
	if c.To == "" || checkName("", c.To, MaxNameSize) != nil {
		return ""
	}
	text, _ := json.Marshal(replyAddress{c.To, []byte(c.CorrelationID), inDialect, c.Heartbeat})
	return string(text)
}

func decodeCaller(stored string) (to replyAddress) {
	_ = json.Unmarshal([]byte(stored), &to) // written by storedCaller
	return to
}

// decodeCallers skips the oldest address if the ledger has cut it short.
func decodeCallers(stored string) (all []replyAddress) {
	for line := range strings.Lines(stored) {
		if to := decodeCaller(line); to.To != "" {
			all = append(all, to)
		}
	}
	return all
}

// timesOut reports whether a caller gets no reply to this ending. A dialect's deadline
// is its caller's own timeout, and a reply would race that with another kind of error.
func (to replyAddress) timesOut(state ledger.State, at ledger.Position) bool {
	return to.InDialect && state == ledger.Failed && strings.HasPrefix(at.Error, errDeadline.Error())
}

// reply tells a caller what its cast has come to: the result, or a CallError.
func (q *queue) reply(to replyAddress, id string, state ledger.State, at ledger.Position, result []byte) broker.Message {
	if to.InDialect && q.Dialect != nil {
		return broker.Message{RoutingKey: to.To, Publishing: q.Dialect.Protocol().Reply(
			dialect.Caller{To: to.To, CorrelationID: string(to.Correlation), Heartbeat: to.Heartbeat},
			dialect.Answer{State: state, Stage: at.Stage, Cause: at.Error, Result: result})}
	}
	m := broker.Message{RoutingKey: to.To, Publishing: amqp.Publishing{
		MessageId: id, CorrelationId: string(to.Correlation), ContentType: jsonType, Body: orNull(result),
		Headers: amqp.Table{stateHeader: string(state)},
	}}
	if state != ledger.Done {
		setStageHeaders(m.Headers, at)
		m.Body, _ = marshal(CallError{State: state, Stage: at.Stage, Cause: at.Error})
	}
	return m
}

func orNull(result []byte) []byte {
	if len(result) == 0 {
		return []byte("null")
	}
	return result
}

// readReply takes a reply with no state, as another RPC server sends it, for a result.
func readReply(d amqp.Delivery) dialect.Answer {
	state, ok := d.Headers[stateHeader].(string)
	if !ok || state == string(ledger.Done) {
		return dialect.Answer{State: ledger.Done, Result: d.Body}
	}
	var failed CallError
	if json.Unmarshal(d.Body, &failed) != nil {
		failed.Cause = string(d.Body)
	}
	return dialect.Answer{State: ledger.State(state), Stage: failed.Stage, Cause: failed.Cause}
}

// reassure sends the heartbeats that callers have asked for, until ctx ends. It
// goes by the ledger, so that a call is kept alive while it waits for a retry too.
func (q *queue) reassure(ctx context.Context) {
	const tick = 250 * time.Millisecond
	var sent map[string]time.Time
	for outage.Sleep(ctx, tick) {
		callers, err := q.session.Callers(ctx, q.Name)
		if err != nil {
			continue // the heartbeat to Postgres logs the outage
		}
		var beats []broker.Message
		before := sent
		sent = map[string]time.Time{}
		for id, stored := range callers {
			for _, to := range decodeCallers(stored) {
				call := id + "\n" + to.To
				if sent[call] = before[call]; to.Heartbeat > 0 && time.Since(sent[call]) >= to.Heartbeat-tick {
					beats, sent[call] = append(beats, q.reply(to, id, ledger.Running, ledger.Position{}, nil)), time.Now()
				}
			}
		}
		if len(beats) > 0 {
			q.broker.Publish(ctx, brokerPatience, beats...) // the next one makes up for a lost one
		}
	}
}
