package main

import (
	"context"
	"regexp"

	"github.com/jackc/pgx/v5"
)

// An expectation is what must become of a cast that was confirmed, or that a confirmed one emits.
type expectation struct {
	enters bool // writes a row in its first stage as well as in its last
	dies   bool // must be a dead letter, and write nothing
	key    string
	after  []string
	parent string
}

// An effect is a row of the business table.
type effect struct {
	Name, Stage string
	Receipt     int
	Saw         []string
}

// A leftover is a cast that the ledger does not call done.
type leftover struct{ state, detail string }

// Evidence is all that the auditor sees.
type evidence struct {
	expected map[string]expectation
	effects  []effect // in the order written
	calls    []call
	// The ledger and the broker can add violations and name them, but cannot vouch for any work.
	leftovers map[string]leftover
	waiting   int
}

var nameInBody = regexp.MustCompile(`"name":"([^"]+)"`)

func (r *run) gather(ctx context.Context) (e evidence, err error) {
	e = evidence{expected: r.expected, calls: r.service.received(), leftovers: map[string]leftover{}}
	rows, _ := r.db.Query(ctx, `select name, stage, receipt, saw from effects order by serial`)
	if e.effects, err = pgx.CollectRows(rows, pgx.RowToStructByPos[effect]); err != nil {
		return e, err
	}
	var (
		name string
		body []byte
		left leftover
	)
	rows, _ = r.db.Query(ctx, `
		select id, substr(body, 1, 100), state, format('%s: %s', left(error, 200), history[cardinality(history) - 5:])
		from lateack.all_casts where state not in ('done', 'expected')`)
	_, err = pgx.ForEachRow(rows, []any{&name, &body, &left.state, &left.detail}, func() error {
		if found := nameInBody.FindSubmatch(body); found != nil {
			name = string(found[1])
		}
		e.leftovers[name] = left
		return nil
	})
	return e, err
}
