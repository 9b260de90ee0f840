package main

import (
	"context"
	"maps"
	"regexp"

	"github.com/jackc/pgx/v5"
)

// An ending is how a cast is meant to end. Only one that is done writes the row of its last stage.
type ending string

const (
	endsDone         ending = ""
	endsDead         ending = "dead"
	endsFailed       ending = "failed"
	endsCancelled    ending = "cancelled"
	endsDoneOrFailed ending = "done or failed" // its deadline is close
)

// An expectation is what must become of a cast that was confirmed, or that a confirmed one emits.
type expectation struct {
	ending                 ending
	enters                 bool // writes a row in its first stage as well as in its last
	key, group             string
	after                  []string
	parent                 string
	undoes                 bool // is sent when its parent fails, and not when that commits
	hasDeadline, hasCaller bool
	isSaga                 bool // its stages have undos

	evolving      bool // runs the pipeline that deploys edit
	oldestRelease int  // the oldest that was running when it was sent
}

// An effect is a row of the business table.
type effect struct {
	Name, Stage string
	Receipt     int
	Saw         []string
	Release     int
}

// An answer is what a caller was told. text is the result, or else the cause.
type answer struct{ state, stage, text string }

// A leftover is a cast that the ledger does not call done.
type leftover struct{ state, detail string }

// Evidence is all that the auditor sees.
type evidence struct {
	expected     map[string]expectation
	effects      []effect // in the order written
	calls        []call
	seconds      []secondTry
	lastOverlaps map[int]int // as the service has them
	answers      map[string]answer
	releases     []release // by number
	rollback     rollback
	// The ledger and the broker can add violations and name them, but cannot vouch for any work.
	leftovers map[string]leftover
	waiting   int
}

var nameInBody = regexp.MustCompile(`"name":"([^"]+)"`)

func (r *run) gather(ctx context.Context) (e evidence, err error) {
	r.mu.Lock()
	e = evidence{
		expected: maps.Clone(r.expected), answers: maps.Clone(r.answers), calls: r.service.received(),
		releases: r.releases, rollback: r.rollback, seconds: r.service.sawSecondTries(), leftovers: map[string]leftover{},
		lastOverlaps: r.service.overlaps(),
	}
	r.mu.Unlock()
	rows, _ := r.db.Query(ctx, `select name, stage, receipt, saw, release from effects order by serial`)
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
