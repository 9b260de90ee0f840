package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/payload"
	"github.com/lateack/lateack/ledger"
)

// A ReplyAddress is where a caller waits. To is empty if nobody does. Its JSON is part of the stored format.
type ReplyAddress struct {
	To          string        `json:"to"`
	Correlation []byte        `json:"correlation,omitempty"` // need not be text
	InDialect   bool          `json:"dialect,omitempty"`
	Heartbeat   time.Duration `json:"heartbeat,omitempty"`
}

func addressOf(caller dialect.Caller, inDialect bool) ReplyAddress {
	if RequireName("the reply queue", caller.To) != nil {
		return ReplyAddress{}
	}
	return ReplyAddress{
		To:          caller.To,
		Correlation: []byte(caller.CorrelationID),
		InDialect:   inDialect,
		Heartbeat:   caller.Heartbeat,
	}
}

// Equal reports whether two addresses are those of one call.
func (a ReplyAddress) Equal(b ReplyAddress) bool {
	return a.To == b.To && bytes.Equal(a.Correlation, b.Correlation)
}

// ForLedger returns the address as one line, or "" if nobody waits.
func (a ReplyAddress) ForLedger() string {
	if a.To == "" {
		return ""
	}
	line, _ := json.Marshal(a) // every field encodes
	return string(line)
}

// AddressesFromLedger decodes a cast's callers, one a line. The ledger keeps only
// the end of a long list, so it skips a first line that was cut short.
func AddressesFromLedger(callers string) []ReplyAddress {
	var addresses []ReplyAddress
	for line := range strings.Lines(callers) {
		var a ReplyAddress
		if json.Unmarshal([]byte(line), &a) == nil && a.To != "" {
			addresses = append(addresses, a)
		}
	}
	return addresses
}

// AnswerOf says what a cast has come to.
func AnswerOf(state ledger.State, at ledger.Position, result []byte) dialect.Answer {
	return dialect.Answer{
		State:   state,
		Stage:   at.Stage,
		Attempt: at.Attempt,
		Cause:   at.Error,
		Expired: at.Expired,
		Result:  result,
	}
}

// TooLargeToSend stands in for [AnswerOf] for a cast whose result the broker will not carry.
func TooLargeToSend(state ledger.State, _ ledger.Position, result []byte) dialect.Answer {
	return dialect.Answer{State: dialect.Unanswered, Cause: fmt.Sprintf(
		"it is %s, but its result of %d bytes is over the broker's max_message_size; the ledger has the result", state, len(result))}
}

// failureBody is the body of a reply, in our own format, for a cast that is not done.
type failureBody struct {
	State ledger.State `json:"state"`
	Stage string       `json:"stage"`
	Cause string       `json:"error"`
}

// A ReplyShape is a queue's own rule for the body of a reply.
type ReplyShape func(id, correlationID string, answer dialect.Answer) ([]byte, error)

// ErrNoReply is what a [ReplyShape] returns to leave a caller unanswered.
var ErrNoReply = errors.New("no reply is to be sent")

// Replies is how one queue answers its callers. Either field may be nil.
type Replies struct {
	Dialect dialect.Server
	Shape   ReplyShape
}

// Reply encodes an answer about the cast id. It returns no message if the queue's dialect or shape leaves its caller unanswered.
func (r Replies) Reply(to ReplyAddress, id string, answer dialect.Answer) ([]broker.Message, error) {
	reply := broker.Message{RoutingKey: to.To}
	if to.InDialect && r.Dialect != nil {
		var send bool
		reply.Publishing, send = r.Dialect.Reply(dialect.Caller{To: to.To, CorrelationID: string(to.Correlation), Heartbeat: to.Heartbeat}, answer)
		reply.Mandatory = r.Dialect.Policy().ReplyQueuesReturn
		if !send {
			return nil, nil
		}
		return []broker.Message{reply}, nil
	}
	reply.Publishing = amqp.Publishing{
		MessageId:     id,
		CorrelationId: string(to.Correlation),
		ContentType:   jsonType,
		Headers:       amqp.Table{stateHeader: string(answer.State)},
		Body:          answer.ResultOrNull(),
	}
	if answer.State != ledger.Done {
		SetStageHeaders(reply.Headers, ledger.Position{Stage: answer.Stage, Attempt: answer.Attempt, Error: answer.Cause})
		reply.Body, _ = payload.Marshal(failureBody{answer.State, answer.Stage, answer.Cause}) // strings always encode
	}
	if r.Shape != nil {
		var err error
		reply.Body, err = r.Shape(id, storable(reply.CorrelationId), answer)
		if errors.Is(err, ErrNoReply) {
			return nil, nil
		}
		if err != nil {
			return nil, fmt.Errorf("its reply cannot be shaped: %w", err)
		}
	}
	return []broker.Message{reply}, nil
}

// ReadReply decodes a reply in our own format. One with no state, as another RPC
// server sends it, is taken for a result.
func ReadReply(reply *amqp.Delivery) dialect.Answer {
	state, ok := reply.Headers[stateHeader].(string)
	if !ok || state == string(ledger.Done) {
		return dialect.Answer{State: ledger.Done, Result: reply.Body}
	}
	var failure failureBody
	if json.Unmarshal(reply.Body, &failure) != nil {
		failure.Cause = string(reply.Body)
	}
	// A queue that shapes its replies may leave these out of the body.
	stage, _ := reply.Headers[stageHeader].(string)
	summary, _ := reply.Headers[errorHeader].(string)
	return dialect.Answer{State: ledger.State(state), Stage: cmp.Or(failure.Stage, stage), Cause: cmp.Or(failure.Cause, summary)}
}
