package ledger_test

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/lateack/lateack/ledger"
)

// sqlCast calls lateack.cast with the fixture's queue and method, and then the
// arguments given as SQL, whose parameters start at $3.
func (f *fixture) sqlCast(arguments string, parameters ...any) (id string, err error) {
	parameters = append([]any{f.queue, method}, parameters...)
	err = f.db.QueryRow(f.ctx, "select lateack.cast($1, $2, "+arguments+")", parameters...).Scan(&id)
	return id, err
}

func wantSQLState(t *testing.T, err error, code string) {
	t.Helper()
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || refusal.Code != code {
		t.Errorf("got the error %v, want SQLSTATE %s", err, code)
	}
}

func TestSQLCastQueuesACast(t *testing.T) {
	t.Parallel()
	f := newIsolatedFixture(t)
	body := f.message("a").Body
	deadline := time.Now().Add(longWait).Truncate(time.Second)

	id, err := f.sqlCast(`data => $3, id => 'a', key => 'customer', group_name => 'batch', after => '{p,q}',
		deadline => $4, meta => '{"tenant": "acme"}'`, body, deadline)

	must(t, err)
	equal(t, "id", id, "a")
	cast := f.get("a")
	equal(t, "state", cast.State, ledger.Queued)
	equal(t, "method", cast.Method, method)
	equal(t, "data", string(cast.Data), string(body))
	equal(t, "key", cast.Key, "customer")
	equal(t, "group", cast.Group, "batch")
	equal(t, "content type", cast.ContentType, "application/json")
	equal(t, "deadline", cast.Deadline.Unix(), deadline.Unix())
	wantList(t, "predecessors", cast.After, "p", "q")
	var meta map[string]string
	must(t, json.Unmarshal(cast.Meta, &meta))
	equal(t, "tenant", meta["tenant"], "acme")

	equal(t, "body relayed", string(f.relayOne().Body), string(body))
	equal(t, "the claim is new", f.claim("a").New, false)
}

func TestSQLCastIDs(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	first, err := f.sqlCast(`'1'`)
	must(t, err)
	second, err := f.sqlCast(`'1'`)
	must(t, err)
	wantList(t, "casts with generated ids", f.listIDs(ledger.Filter{Queue: f.queue}), first, second)
	before := f.get(first)

	repeated, err := f.sqlCast(`'1', id => $3`, first)
	must(t, err)
	equal(t, "id of a repeat", repeated, first)

	const uniqueViolation = "23505"
	_, err = f.sqlCast(`'2', id => $3`, first)
	wantSQLState(t, err, uniqueViolation)
	f.wantUnchanged(first, before)
}

func TestSQLCastDelay(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const delayed = "data => $3, id => $4, delay => $5"
	_, err := f.sqlCast(delayed, f.message("plain").Body, "plain", longWait)
	must(t, err)
	wantLongWait(t, "wait", f.cannotClaim("plain").Wait)

	// A consumer has to see a join before the delay is over, so the delay goes in the message.
	began := time.Now()
	_, err = f.sqlCast(delayed+", after => '{p}'", f.message("join").Body, "join", longWait)
	must(t, err)
	var sent struct {
		NotBefore time.Time `json:"not_before"`
	}
	must(t, json.Unmarshal([]byte(f.claim("join").Envelope), &sent))
	wantBetween(t, "not before", sent.NotBefore, began.Add(longWait), time.Now().Add(longWait))
}

func TestSQLCastIsPartOfItsTransaction(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	tx, err := f.db.Begin(f.ctx)
	must(t, err)
	_, castErr := tx.Exec(f.ctx, "select lateack.cast($1, $2, id => 'a')", f.queue, method)
	must(t, tx.Rollback(f.ctx))

	must(t, castErr)
	f.wantState("a", notFound)
}

func TestSQLCastRefusesBadArguments(t *testing.T) {
	t.Parallel()
	const invalidParameterValue = "22023"
	f := newFixture(t)
	cases := map[string]string{
		"an empty id":             `id => ''`,
		"a long id":               `id => repeat('x', 256)`,
		"a control character":     `key => E'a\nb'`,
		"a long group":            `group_name => repeat('x', 256)`,
		"a null predecessor":      `after => array[null]::text[]`,
		"a large body":            `data => to_jsonb(repeat('x', 4194304))`,
		"meta that is no object":  `meta => '[]'`,
		"a reserved header":       `meta => '{"lateack-stage": "x"}'`,
		"a negative delay":        `delay => '-1 second'`,
		"a deadline out of range": `deadline => 'infinity'`,
	}
	for name, arguments := range cases {
		f.run(name, func(t *testing.T, f *fixture) {
			_, err := f.sqlCast(arguments)
			wantSQLState(t, err, invalidParameterValue)
		})
	}
	for _, queue := range []string{"", "amq.reserved"} {
		_, err := f.db.Exec(f.ctx, "select lateack.cast($1, $2)", queue, method)
		wantSQLState(t, err, invalidParameterValue)
	}
	wantList(t, "casts", f.listIDs(ledger.Filter{Queue: f.queue}))
}
