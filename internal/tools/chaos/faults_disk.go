package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/internal/tools/servers"
)

// canFillDisk returns why this system has no way to fill a disk, or nil.
func canFillDisk() error {
	volume, err := servers.MountVolume()
	if err != nil {
		return err
	}
	return volume.Close()
}

// fillDisk moves the ledger to a volume, and leaves that with no free space for a while.
// The business table stays where it is, since an error in a stage's own SQL rightly costs an attempt.
func fillDisk(ctx context.Context, r *run, s step) error {
	volume, err := servers.MountVolume()
	if err != nil {
		return err
	}
	r.onClose(func() { volume.Close() }) // after a failure, the audit still needs the ledger
	if err := r.execute(ctx, fmt.Sprintf(`create tablespace small location '%s'`, volume.Path)); err != nil {
		return err
	}
	if err := r.moveLedger(ctx, "small"); err != nil {
		return err
	}

	refusals := func() int { return strings.Count(r.postgres.Log(), "No space left on device") }
	before := refusals()
	fill := func() error {
		if err := volume.Fill(); err != nil {
			return err
		}
		return until(ctx, "Postgres to run out of space", func() (bool, error) { return refusals() > before, nil })
	}
	s.length += 2 * time.Second
	if err := r.outage(ctx, s, fill, volume.Free); err != nil {
		return err
	}
	// Moving the tables disturbs the consumers, so they must first recover without that.
	freed := time.Now()
	if err := r.awaitWork(ctx, workers); err != nil {
		return err
	}
	r.timed("work after space is freed", time.Since(freed))

	if err := r.moveLedger(ctx, "pg_default"); err != nil {
		return err
	}
	// Without the checkpoint, recovery from a later kill would look for the volume.
	if err := errors.Join(r.execute(ctx, `drop tablespace small`), r.execute(ctx, `checkpoint`)); err != nil {
		return err
	}
	return volume.Close()
}

// moveLedger moves the ledger's tables and indexes, each in a transaction of its own so that it causes no deadlock.
func (r *run) moveLedger(ctx context.Context, tablespace string) error {
	var statements []string
	err := until(ctx, "the list of the ledger's tables", func() (_ bool, err error) {
		rows, _ := r.db.Query(ctx, `
			select format('alter %s %s set tablespace %I', case relkind when 'r' then 'table' else 'index' end, oid::regclass, $1::text)
			from pg_class where relnamespace = 'lateack'::regnamespace and relkind in ('r', 'i')`, tablespace)
		statements, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return true, err
	})
	if err != nil {
		return err
	}
	for _, statement := range statements {
		if err := r.execute(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// execute repeats a statement until it succeeds, since the pool may hold connections that an earlier fault broke.
func (r *run) execute(ctx context.Context, statement string) error {
	return until(ctx, statement, func() (bool, error) {
		_, err := r.db.Exec(ctx, statement)
		return true, err
	})
}
