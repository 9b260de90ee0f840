package ledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack/migrations"
)

// ErrNewerSchema means that a later release has changed the ledger in a way that this one cannot work with.
var ErrNewerSchema = errors.New("the ledger's schema is too new for this release; upgrade it")

func migrationFiles() []string {
	files, _ := fs.Glob(migrations.FS, "*.sql") // fails only on a bad pattern
	return files
}

const versionSQL = `select max(version), max(works_from) from lateack.migrations`

// schemaVersion reads the answer to versionSQL, and fails if this release cannot work with that schema.
func schemaVersion(row pgx.Row) (version int, err error) {
	var worksFrom int
	if err = row.Scan(&version, &worksFrom); err == nil && worksFrom > len(migrationFiles()) {
		err = fmt.Errorf("%w: the schema is at version %d and needs a release that knows version %d; this one knows %d",
			ErrNewerSchema, version, worksFrom, len(migrationFiles()))
	}
	return version, err
}

// refuseNewerSchema leaves any other trouble to the statement that the connection is for.
func refuseNewerSchema(ctx context.Context, conn *pgx.Conn) error {
	if _, err := schemaVersion(conn.QueryRow(ctx, versionSQL)); errors.Is(err, ErrNewerSchema) {
		return err
	}
	return nil
}

// Migrate applies the migrations that the database lacks, and returns how many.
// Any number of processes may call it at once. With none to apply, it needs no
// right to create anything.
func (l *Ledger) Migrate(ctx context.Context) (applied int, err error) {
	files := migrationFiles()
	err = pgx.BeginTxFunc(ctx, l.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		// The timeout frees the lock of a process that freezes here.
		if _, err := tx.Exec(ctx, `set local idle_in_transaction_session_timeout = '20s'; select pg_advisory_xact_lock(`+migrateLock+`)`); err != nil {
			return err
		}
		var exists bool
		var version int
		err := tx.QueryRow(ctx, `select exists (select from pg_tables where schemaname = 'lateack' and tablename = 'migrations')`).Scan(&exists)
		if err == nil && exists {
			version, err = schemaVersion(tx.QueryRow(ctx, versionSQL))
		}
		if err != nil {
			return err
		}
		for _, name := range files[min(version, len(files)):] {
			sql, err := migrations.FS.ReadFile(name)
			if err == nil {
				_, err = tx.Exec(ctx, string(sql))
			}
			if err != nil {
				return fmt.Errorf("migration %s: %w", name, err)
			}
			applied++
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return applied, nil
}
