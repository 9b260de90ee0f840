// Package celery reads the messages of Celery's protocol 2. A queue whose Dialect
// is a [Server] takes the place of a Celery worker, and its callers stay as they are.
//
// A cast's id is the task's id, its method is the task's name, its meta is the
// headers, and its data is a [Task].
package celery

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/dialect"
	"github.com/lateack/lateack/internal/payload"
	"github.com/lateack/lateack/internal/wire"
	"github.com/lateack/lateack/ledger"
)

// Server is a [lateack.Dialect] that serves Celery's callers.
type Server struct {
	// MaxPriority and Quorum must match the application's task_queue_max_priority and
	// task_default_queue_type, in case lateack is the first to declare the queue.
	MaxPriority int
	Quorum      bool
	// RunsInCelery reports whether a task's pipeline passes it to Celery's own machinery, which
	// then stores its result and sends what follows it. If it is nil, none does. For the other
	// tasks lateack answers a caller on the rpc:// backend, and refuses chains, chords and callbacks.
	RunsInCelery func(task string) bool
}

// Task is the data of a Celery cast.
type Task struct {
	// Args is a list and Kwargs an object. Embed holds the callbacks, and the rest of a chain or a chord.
	Args   json.RawMessage `json:"args,omitempty"`
	Kwargs json.RawMessage `json:"kwargs,omitempty"`
	Embed  json.RawMessage `json:"embed,omitempty"`
	// Serialized has all three in their place, if the caller's serializer is not JSON.
	Serialized []byte `json:"serialized,omitempty"`
}

var _ lateack.Dialect = Server{}

// Protocol is for lateack to call. What it returns is internal.
func (s Server) Protocol() dialect.Server { return serving(s) }

type serving Server

// Policy allows for Celery's sending a task's id again, for a retry or for the task that replaces it.
func (serving) Policy() dialect.Policy { return dialect.Policy{ReusesIDs: true} }

// Sources returns the queue as Celery declares it. Each caller binds it before it sends.
func (s serving) Sources(queue string, _ []string) ([]dialect.Source, error) {
	args := amqp.Table{}
	switch {
	case s.MaxPriority < 0 || s.MaxPriority > 255:
		return nil, errors.New("the maximum priority must be from 1 to 255")
	case s.MaxPriority > 0 && s.Quorum:
		return nil, errors.New("a quorum queue has no maximum priority")
	case s.MaxPriority > 0:
		args["x-max-priority"] = int32(s.MaxPriority)
	case s.Quorum:
		args["x-queue-type"] = "quorum"
	}
	return []dialect.Source{{CastQueue: queue, Name: queue, Durable: true, Args: args}}, nil
}

// Route goes by the task's name alone.
func (serving) Route(task string, methods []string) (string, error) {
	for _, method := range methods {
		if method == task {
			return method, nil
		}
	}
	return "", fmt.Errorf("%s %q; this consumer has %q", unknownTask, task, methods)
}

// unknownTask starts the cause of a cast that no pipeline serves.
const unknownTask = "unknown task"

// Decode reads a task's message. Of one that it cannot read it keeps the body, but no method, so that a replay cannot run it.
func (s serving) Decode(p *amqp.Publishing) (dialect.Request, error) {
	header := func(name string) string {
		text, _ := p.Headers[name].(string)
		return text
	}
	r := dialect.Request{ID: header("id"), Meta: wire.MetaOf(p.Headers), Parent: header("parent_id"), Group: header("group")}
	inCelery := s.RunsInCelery != nil && s.RunsInCelery(header("task"))
	task, err := decodeTask(p, header("compression"))
	switch {
	case header("task") == "" || r.ID == "":
		err = errors.New("it lacks the headers task and id; only task_protocol 2 is supported")
	case err == nil && !inCelery:
		err = task.checkStandsAlone()
	}
	// Celery answers for the tasks that it runs, and it never sees one that we cannot read.
	if (!inCelery || err != nil) && p.Headers["ignore_result"] != true {
		r.Caller = dialect.Caller{To: p.ReplyTo, CorrelationID: cmp.Or(p.CorrelationId, r.ID)}
	}
	if err != nil {
		r.Data = p.Body
		r.ContentType = cmp.Or(p.ContentType, "application/octet-stream")
		return r, fmt.Errorf("not a Celery task that can be run: %w", err)
	}
	delete(r.Meta, "compression") // the data no longer is
	r.Method = header("task")
	r.Data, err = payload.Marshal(task)
	r.Identity = identity(r, header(senderHeader))
	r.NotBefore = parseTime(header("eta"))
	if !inCelery {
		r.Deadline = parseTime(header("expires"))
	}
	return r, err
}

// parseTime reads a time as Celery does, for which one with no zone is in UTC. It returns zero for anything else.
func parseTime(text string) time.Time {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05"} {
		parsed, err := time.Parse(layout, text)
		if year := parsed.UTC().Year(); err == nil && year >= 1 && year <= 9999 {
			return parsed.UTC()
		}
	}
	return time.Time{}
}

// senderHeader names the cast whose task sent its own id again. Our worker sets it, and Celery's does not.
const senderHeader = "lateack_sender"

// identity tells a repeat of a message from another that has the same id.
//
// A task that is killed after it has sent the next of its chain runs again, and sends that again,
// perhaps with another result as its argument. So the arguments count only if the sender is not known.
func identity(r dialect.Request, sendingCast string) string {
	retries := fmt.Sprint(r.Meta["retries"])
	switch {
	case sendingCast != "":
		return wire.Identity(retries, sendingCast)
	case r.Parent == r.ID: // a task that polls by replacing itself changes nothing but its start time
		return wire.Identity(retries, r.Parent, string(r.Data), fmt.Sprint(r.Meta["eta"]))
	case r.Parent != "":
		return wire.Identity(retries, r.Parent)
	}
	return wire.Identity(retries, r.Parent, string(r.Data))
}

func decodeTask(p *amqp.Publishing, compression string) (Task, error) {
	labels := payload.Labels{ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, KombuCompression: compression}
	if p.ContentType != "application/json" { // a serializer of the application's own may end in +json, and have its own decoder
		body, err := labels.Inflate(p.Body, wire.MaxDataSize)
		return Task{Serialized: body}, err
	}
	body, err := labels.Decode(p.Body, wire.MaxDataSize)
	if err != nil {
		return Task{}, err
	}
	var parts []json.RawMessage
	if !utf8.Valid(body) || json.Unmarshal(body, &parts) != nil { // Python writes NaN and Infinity, which only it can read
		return Task{Serialized: body}, nil
	}
	if len(parts) != 3 {
		return Task{}, errors.New("its body is not [args, kwargs, embed]")
	}
	return Task{Args: parts[0], Kwargs: parts[1], Embed: parts[2]}, nil
}

// checkStandsAlone refuses a task that only Celery could run in full.
func (t Task) checkStandsAlone() error {
	if t.Args == nil {
		return errors.New("its arguments are not JSON, and its pipeline has no worker whose command names lateack.celery")
	}
	var embed struct {
		Callbacks, Errbacks, Chain []any
		Chord                      any
	}
	_ = json.Unmarshal(t.Embed, &embed) // what makes no sense asks for nothing
	if len(embed.Callbacks)+len(embed.Errbacks)+len(embed.Chain) > 0 || embed.Chord != nil {
		return errors.New("it has a chain, a chord or callbacks, and its pipeline has no worker whose command names lateack.celery")
	}
	return nil
}

// CallersCause returns nothing, since a caller gets the stored cause.
func (serving) CallersCause(error) string { return "" }

// Reply encodes an answer as the rpc:// backend does. With another backend the queue does not exist, and the broker drops it.
func (serving) Reply(to dialect.Caller, a dialect.Answer) (amqp.Publishing, bool) {
	reply := map[string]any{"task_id": to.CorrelationID, "status": "SUCCESS", "traceback": nil, "children": []any{}}
	switch {
	case a.State == ledger.Done:
		reply["result"] = json.RawMessage(a.ResultOrNull())
	case a.State == ledger.Cancelled || a.Expired:
		reply["status"] = "REVOKED"
		reply["result"] = exception("celery.exceptions", "TaskRevokedError", a.Cause)
	default:
		reply["status"] = "FAILURE"
		reply["result"] = failure(a)
	}
	body, _ := payload.Marshal(reply) // holds only JSON values
	return amqp.Publishing{ContentType: "application/json", ContentEncoding: "utf-8", CorrelationId: to.CorrelationID, Body: body}, true
}

func failure(a dialect.Answer) map[string]any {
	switch {
	case a.Stage != "":
		return exception("builtins", "RuntimeError", "the cast is "+string(a.State)+" at stage "+strconv.Quote(a.Stage)+": "+a.Cause)
	case strings.HasPrefix(a.Cause, unknownTask):
		return exception("celery.exceptions", "NotRegistered", a.Cause)
	}
	return exception("builtins", "RuntimeError", a.Cause)
}

func exception(module, class, message string) map[string]any {
	return map[string]any{"exc_module": module, "exc_type": class, "exc_message": []string{message}}
}
