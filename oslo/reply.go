package oslo

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/payload"
	"github.com/lateack/lateack/ledger"
)

// Exception is an error that a Python caller receives as the exception that it
// names. Return it through [lateack.Fail], or it is retried like any other.
//
// The caller raises Class(*Args, **Kwargs) if Module is builtins or is in its
// allowed_remote_exmods, and a RemoteError otherwise. The error's text is its
// JSON, and any cause that holds such an object has the same effect.
type Exception struct {
	Class   string `json:"class"`
	Module  string `json:"module"`
	Message string `json:"message"`
	// Args defaults to the message alone, unless there are Kwargs.
	Args      []any          `json:"args,omitzero"`
	Kwargs    map[string]any `json:"kwargs,omitempty"`
	Traceback []string       `json:"tb,omitempty"`
}

// maxException leaves room, in the 8 KiB that are kept of a cause, for what wraps it.
const maxException = 7 << 10

// Error returns the JSON. It leaves out the traceback, and then the arguments, if
// the ledger could not keep it whole or they do not encode.
func (e Exception) Error() string {
	text, err := payload.Marshal(e)
	if len(text) > maxException {
		e.Traceback = nil
		text, err = payload.Marshal(e)
	}
	if err != nil || len(text) > maxException {
		text, _ = payload.Marshal(Exception{Class: e.Class, Module: e.Module, Message: fmt.Sprintf("%.1000s", e.Message)})
	}
	return string(text)
}

var objectStart = regexp.MustCompile(`\{\s*"`)

// findException returns the first exception that starts in the first 8 KiB of a cause.
func findException(cause string) (e Exception, found bool) {
	text := []byte(cause)
	for _, at := range objectStart.FindAllIndex(text[:min(len(text), 8<<10)], -1) {
		e = Exception{}
		if decodeFirst(text[at[0]:], &e) == nil && e.Class != "" && e.Module != "" {
			return e, true
		}
	}
	return e, false
}

// CallersCause returns the exception that an error names, if it names one.
func (serving) CallersCause(err error) string {
	e, found := errors.AsType[Exception](err)
	if !found {
		e, found = findException(fmt.Sprint(err))
	}
	text, encodeErr := payload.Marshal(e)
	if !found || encodeErr != nil {
		return ""
	}
	return string(text)
}

// exceptionOf returns the exception in a cause, or else one that names the cast's state.
func exceptionOf(a dialect.Answer) Exception {
	if e, found := findException(a.Cause); found {
		return e
	}
	e := Exception{Class: "CastFailed", Module: "lateack", Message: a.Cause}
	switch a.State {
	case ledger.Dead:
		e.Class = "CastDead"
	case ledger.Cancelled:
		e.Class = "CastCancelled"
	case dialect.Unanswered:
		e.Class = "ResultTooLarge"
	}
	if a.Stage != "" {
		e.Traceback = []string{"at stage " + a.Stage}
	}
	return e
}

// Reply encodes a result, a failure or a heartbeat.
func (serving) Reply(to dialect.Caller, a dialect.Answer) (reply amqp.Publishing, send bool) {
	// A call's deadline is its caller's own timeout. A reply would race that, and
	// the caller would sometimes get another exception than MessagingTimeout.
	if a.Expired {
		return reply, false
	}
	message := map[string]any{
		"_msg_id": to.CorrelationID, "_unique_id": rand.Text(),
		"ending": a.State != ledger.Running, "result": nil, "failure": nil,
	}
	switch {
	case a.State == ledger.Done && len(a.Result) > 0:
		message["result"] = json.RawMessage(a.Result)
	case a.State != ledger.Done && a.State != ledger.Running:
		e := exceptionOf(a)
		if e.Args == nil && len(e.Kwargs) == 0 {
			e.Args = []any{e.Message}
		}
		failure, _ := payload.Marshal(e) // holds only JSON values
		message["failure"] = string(failure)
	}
	reply, _ = wrap(message) // a result is always JSON
	return reply, true
}

// ReadReply decodes what a server has answered. A failure's cause is the text of its [Exception].
func (sending) ReadReply(reply *amqp.Delivery) (correlationID string, a dialect.Answer, ok bool) {
	if reply.CorrelationId != "" { // oslo.messaging puts that in the body, and never in the properties
		return "", a, false
	}
	message, err := unwrap(reply.Body)
	if err != nil || message.text("_msg_id", &correlationID) != nil || correlationID == "" {
		return "", a, false
	}
	var failure string
	if message.text("failure", &failure) != nil {
		failure = string(message["failure"])
	}
	switch {
	case failure != "":
		var e Exception
		if decodeFirst([]byte(failure), &e) == nil {
			failure = e.Error()
		}
		a = dialect.Answer{State: ledger.Failed, Cause: failure}
	case string(message["ending"]) == "true":
		a = dialect.Answer{State: ledger.Done, Result: message["result"]}
	default:
		a = dialect.Answer{State: ledger.Running}
	}
	return correlationID, a, true
}
