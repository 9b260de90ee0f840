package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// Cast is what the ledger knows of a cast. Its text came from users: escape it
// for wherever it is shown.
type Cast struct {
	Queue  string `json:"queue"`
	ID     string `json:"id"`
	Method string `json:"method"`
	State  State  `json:"state"`
	Stage  string `json:"stage"`
	// Attempt is the number of the stage's last try that failed, or 0 if none has.
	Attempt int    `json:"attempt"`
	Error   string `json:"error,omitempty"`
	Key     string `json:"key,omitempty"`
	Group   string `json:"group,omitempty"`
	Parent  string `json:"parent,omitempty"`
	// WaitingFor says in words what keeps a cast that has not ended from running.
	WaitingFor string `json:"waiting_for,omitempty"`
	// ReusedID is set on a dead letter whose message had the id of another cast.
	ReusedID  string    `json:"reused_id,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	DueAt     time.Time `json:"due_at,omitzero"`

	// The rest is filled by Get, and by List with Filter.Whole. An ending clears
	// all of it but the result and the history.

	// Data is the saved data if that is JSON. Otherwise RawData has it.
	Data    json.RawMessage `json:"data,omitempty"`
	RawData []byte          `json:"data_base64,omitempty"`
	// Body is the message as it arrived, if the data has since been changed.
	Body        []byte          `json:"body_base64,omitempty"`
	ContentType string          `json:"content_type,omitempty"`
	Deadline    time.Time       `json:"deadline,omitzero"`
	Outputs     json.RawMessage `json:"outputs,omitempty"`
	Result      json.RawMessage `json:"result,omitempty"`
	Meta        json.RawMessage `json:"meta,omitempty"`
	After       []string        `json:"after,omitempty"`
	// History is the last 100 events, oldest first.
	History []Entry `json:"history,omitempty"`
}

// Entry is one event of a cast's history.
type Entry struct {
	At time.Time `json:"at"`
	// Event is a state that the cast entered, or one of started, resumed,
	// committed, snoozed, released (by its consumer), woken (from a hold),
	// resent, replayed, retried and discarded.
	Event   string `json:"event"`
	Stage   string `json:"stage,omitempty"`
	Attempt int    `json:"attempt,omitempty"` // as in [Cast], after the event
	Detail  string `json:"detail,omitempty"`
}

// Filter selects casts. Every field that is set must match.
type Filter struct {
	Queue              string
	IDs                []string
	State              State
	Method, Stage      string
	Key, Group, Parent string
	// CauseID selects the dead letters of one [Cause].
	CauseID string
	// Text is looked for in the id and the error, whatever its case.
	Text string
	// Since and Until bound the time of the latest transition.
	Since, Until time.Time
	// Limit caps the number of casts. The default is no cap.
	Limit int
	// Newest puts the newest casts first.
	Newest bool
	// Whole makes List fill in everything that Get does.
	Whole bool
}

// ErrNotFound means that the ledger has no such cast. It may still be on the
// broker, or have ended longer ago than the retention period.
var ErrNotFound = errors.New("no such cast in the ledger")

// where returns the filter as a condition on lateack.casts c.
func (f Filter) where(args pgx.NamedArgs) string {
	conds := []string{"c.state <> 'expected'"}
	add := func(set bool, name, cond string, value any) {
		if set {
			conds = append(conds, cond)
			args[name] = value
		}
	}
	add(f.Queue != "", "queue", "c.queue = @queue", f.Queue)
	add(f.IDs != nil, "ids", "c.id = any(@ids::text[])", f.IDs)
	add(f.Method != "", "method", "c.method = @method", f.Method)
	add(f.Stage != "", "stage", "c.stage = @stage", f.Stage)
	add(f.Key != "", "key", "c.key = @key", f.Key)
	add(f.Group != "", "grp", "c.grp = @grp", f.Group)
	add(f.Parent != "", "parent", "c.parent = @parent", f.Parent)
	add(f.CauseID != "", "cause", "c.state = 'dead' and c.ended_at is null and "+causeID+" = @cause", f.CauseID)
	add(f.Text != "", "text", `strpos(lower(c.id collate "default" || E'\n' || coalesce(c.error, '')), lower(@text)) > 0`, f.Text)
	add(!f.Since.IsZero(), "since", "c.updated_at >= @since", f.Since)
	add(!f.Until.IsZero(), "until", "c.updated_at < @until", f.Until)
	add(f.State != "" && f.State.Ended(), "state", "c.state = @state and c.ended_at is not null", string(f.State))
	add(f.State != "" && !f.State.Ended(), "state", "c.state = @state and c.ended_at is null", string(f.State))
	return strings.Join(conds, " and ")
}

// tail returns the order and the limit. Dead letters and endings go by when they
// happened, so that a letter that dies again goes to the back.
func (f Filter) tail(args pgx.NamedArgs) string {
	by := "c.created_at"
	if f.State == Dead {
		by = "c.updated_at"
	} else if f.State.Ended() {
		by = "c.ended_at"
	}
	if args["limit"] = f.Limit; f.Newest {
		by += " desc"
	}
	return " order by " + by + ", c.id limit nullif(@limit::int, 0)"
}

const summaryColumns = `c.queue, c.id, c.method, c.state, c.stage, c.attempt, coalesce(c.error, ''),
	coalesce(c.key, ''), coalesce(c.grp, ''), coalesce(c.parent, ''), coalesce(c.reused_id, ''),
	c.created_at, c.updated_at, c.due_at, coalesce(case
		when c.state = 'held' and c.ticket > 0 then 'its key, held by ' ||
			(select h.id from lateack.casts h where h.key = c.key and h.queue = c.queue and h.ticket = 0)
		when c.state = 'held' then c.pending || ' of its predecessors, such as ' || (
			select p.id || ' (' || replace(p.state, 'expected', 'not seen yet') || ')'
			from lateack.waits w join lateack.casts p on p.id = w.id and p.queue = w.queue
			where w.waiter = c.id and w.queue = c.queue and p.state <> 'done' limit 1)
		when c.state = 'retrying' and c.due_at > now() then 'its next try'
		when c.state = 'queued' and c.due_at > now() then 'its start time'
		when c.state in ('queued', 'retrying') then case
			when (select paused from lateack.queues where name = c.queue) then 'its queue to be resumed' else 'a free slot' end
		when c.state = 'dead' then coalesce('a discard, since ' || ` + doomed + `, 'a replay or a discard')
	end, '')`

const wholeColumns = `, coalesce(c.data, c.body), case when c.data <> c.body then c.body end, c.outputs, c.result, c.envelope, c.history`

// Get returns one cast with its data and history, or ErrNotFound.
func (l *Ledger) Get(ctx context.Context, queue, id string) (Cast, error) {
	for c, err := range l.List(ctx, Filter{Queue: queue, IDs: []string{id}, Whole: true}) {
		return c, err
	}
	return Cast{}, ErrNotFound
}

// List streams the matching casts, oldest first, in constant memory. It changes nothing.
func (l *Ledger) List(ctx context.Context, f Filter) iter.Seq2[Cast, error] {
	return func(yield func(Cast, error) bool) {
		args, columns := pgx.NamedArgs{}, summaryColumns
		if f.Whole {
			columns += wholeColumns
		}
		ctx, cancel := context.WithCancel(ctx)
		rows, _ := l.pool.Query(ctx, `select `+columns+` from lateack.casts c where `+f.where(args)+f.tail(args), pgx.QueryExecModeExec, args)
		defer rows.Close()
		defer cancel() // first, or Close would read every row that the caller did not want
		for rows.Next() {
			c, err := scanCast(rows, f.Whole)
			if !yield(c, err) || err != nil {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield(Cast{}, explain(err))
		}
	}
}

func scanCast(rows pgx.Rows, whole bool) (Cast, error) {
	var (
		c                     Cast
		due                   *time.Time
		data, outputs, result []byte
		envelope              *string
		history               []string
	)
	into := []any{&c.Queue, &c.ID, &c.Method, &c.State, &c.Stage, &c.Attempt, &c.Error,
		&c.Key, &c.Group, &c.Parent, &c.ReusedID, &c.CreatedAt, &c.UpdatedAt, &due, &c.WaitingFor}
	if whole {
		into = append(into, &data, &c.Body, &outputs, &result, &envelope, &history)
	}
	if err := rows.Scan(into...); err != nil {
		return c, err
	}
	if due != nil {
		c.DueAt = *due
	}
	c.Outputs, c.Result = outputs, result
	if isJSON(data) {
		c.Data = data
	} else {
		c.RawData = data
	}
	if envelope != nil {
		var e struct {
			Meta        *json.RawMessage
			After       []string
			ContentType string `json:"content_type"`
			Deadline    time.Time
		}
		if err := json.Unmarshal([]byte(*envelope), &e); err != nil {
			return c, fmt.Errorf("cast %q: its stored message is unreadable: %w", c.ID, err)
		}
		if c.After, c.ContentType, c.Deadline = e.After, e.ContentType, e.Deadline; e.Meta != nil {
			c.Meta = *e.Meta
		}
	}
	for _, entry := range history {
		c.History = append(c.History, parseEntry(entry))
	}
	return c, nil
}

// entry is a history entry without its time, which the database adds.
func entry(event string, attempt int, stage, detail string) string {
	return event + "\t" + strconv.Itoa(attempt) + "\t" + stage + "\t" + detail
}

func parseEntry(entry string) Entry {
	var f [5]string
	copy(f[:], strings.SplitN(entry, "\t", len(f)))
	ms, _ := strconv.ParseInt(f[0], 10, 64)
	attempt, _ := strconv.Atoi(f[2])
	return Entry{At: time.UnixMilli(ms), Event: f[1], Attempt: attempt, Stage: f[3], Detail: f[4]}
}
