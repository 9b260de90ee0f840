package main

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A snapshot is what one Postgres server held at a failover.
type snapshot struct {
	casts           map[string]castRow // by id
	cancelledGroups map[string]bool
	effects         map[int64]effect // by serial, of the casts that have callers
}

type castRow struct {
	cancelled bool // it has been cancelled, or will be when its stage returns or its undo is over
	callers   string
	position  string // its state, stage and committed runs
}

func takeSnapshot(ctx context.Context, databaseURL string) (snapshot, error) {
	s := snapshot{casts: map[string]castRow{}, cancelledGroups: map[string]bool{}, effects: map[int64]effect{}}
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return s, err
	}
	defer conn.Close(ctx)

	var (
		id, group string
		row       castRow
		serial    int64
		written   effect
	)
	rows, _ := conn.Query(ctx, `
		select id, state = 'cancelled' or cancel is not null or coalesce(ending::json ->> 'state', '') = 'cancelled',
			coalesce(callers, ''), concat_ws(' ', state, stage, visit)
		from lateack.all_casts where state <> 'expected'`)
	_, err = pgx.ForEachRow(rows, []any{&id, &row.cancelled, &row.callers, &row.position}, func() error {
		s.casts[id] = row
		return nil
	})
	if err != nil {
		return s, err
	}
	rows, _ = conn.Query(ctx, `select grp from lateack.cancelled_groups`)
	_, err = pgx.ForEachRow(rows, []any{&group}, func() error {
		s.cancelledGroups[group] = true
		return nil
	})
	if err != nil {
		return s, err
	}
	rows, _ = conn.Query(ctx, `
		select serial, name, receipt from effects
		where name in (select id from lateack.all_casts where callers is not null)`)
	_, err = pgx.ForEachRow(rows, []any{&serial, &written.Name, &written.Receipt}, func() error {
		s.effects[serial] = written
		return nil
	})
	return s, err
}

// A rollback is what the promotions of lagging replicas took back. It is all that
// the auditor excuses, and each part excuses only its own consequence. A cast of which
// the replica had any row is not excused from finishing, since the ledger has its message.
type rollback struct {
	// forgotten counts, by name, the casts that only the old primary had. Their messages may
	// have been acked. A forgotten follow-up's message may also outlive the commit that sent it.
	forgotten map[string]int
	// cancels and groupCancels were committed on the old primary alone.
	cancels, groupCancels map[string]bool
	// callers has the casts of which only the old primary knew where a caller waits.
	callers map[string]bool
	// rewound has the casts that had got further on the old primary.
	rewound map[string]bool
	// receipts are those in the rows that were taken back. A caller may have been told of one.
	receipts map[string][]int
}

func newRollback() rollback {
	return rollback{
		forgotten: map[string]int{}, cancels: map[string]bool{}, groupCancels: map[string]bool{},
		callers: map[string]bool{}, rewound: map[string]bool{}, receipts: map[string][]int{},
	}
}

// add notes what a primary had written that its replica has not kept.
func (r rollback) add(written, kept snapshot) {
	for id, was := range written.casts {
		name, _, _ := strings.Cut(id, followUpSeparator)
		is, known := kept.casts[id]
		if !known {
			r.forgotten[name]++
		}
		if was.cancelled && !is.cancelled {
			r.cancels[name] = true
		}
		if was.position != is.position {
			r.rewound[name] = true
		}
		if was.callers != is.callers {
			r.callers[name] = true
		}
	}
	for group := range written.cancelledGroups {
		if !kept.cancelledGroups[group] {
			r.groupCancels[group] = true
		}
	}
	for serial, row := range written.effects {
		if _, isKept := kept.effects[serial]; !isKept {
			r.receipts[row.Name] = append(r.receipts[row.Name], row.Receipt)
		}
	}
}
