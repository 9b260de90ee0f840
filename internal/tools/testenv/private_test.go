package testenv_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/lateack/lateack/internal/tools/testenv"
)

// runSQL runs a statement on a new connection, and returns how many rows it found or changed.
func runSQL(t *testing.T, databaseURL, statement string) (int64, error) {
	conn, err := pgx.Connect(t.Context(), databaseURL)
	if err != nil {
		return 0, err
	}
	defer conn.Close(t.Context())
	tag, err := conn.Exec(t.Context(), statement)
	return tag.RowsAffected(), err
}

func TestAPromotedReplicaHasWhatItReceived(t *testing.T) {
	t.Parallel()
	succeed := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	primary := testenv.Postgres(t)
	proxy := testenv.Proxy(t, primary.URL)
	run := func(statement string) int64 {
		t.Helper()
		rows, err := runSQL(t, proxy.URL(), statement)
		succeed(err)
		return rows
	}
	run("create table notes (note text)")

	synchronous := testenv.Replica(t, primary)
	succeed(synchronous.MakeSynchronous(t.Context()))
	run("insert into notes values ('kept')")
	succeed(primary.Kill())
	succeed(synchronous.Promote(t.Context()))
	succeed(proxy.Redirect(synchronous.URL))

	lagging := testenv.Replica(t, synchronous.Server)
	succeed(lagging.StopReceiving(t.Context()))
	run("insert into notes values ('lost')")
	succeed(synchronous.Kill())
	succeed(lagging.Promote(t.Context()))
	succeed(proxy.Redirect(lagging.URL))

	kept := run("delete from notes where note = 'kept'")
	others := run("delete from notes")
	if kept != 1 || others != 0 {
		t.Errorf("%d rows from before the lag and %d from during it, want 1 and 0", kept, others)
	}
}

func TestAFullVolumeRefusesRowsUntilItIsFreed(t *testing.T) {
	t.Parallel()
	volume := testenv.Volume(t)
	postgres := testenv.Postgres(t)
	run := func(statement string) error {
		_, err := runSQL(t, postgres.URL, statement)
		return err
	}
	err := errors.Join(
		run(fmt.Sprintf("create tablespace small location '%s'", volume.Path)),
		run("create table numbers (n int) tablespace small"),
		volume.Fill())
	if err != nil {
		t.Fatal(err)
	}

	const insert, diskFull = "insert into numbers values (1)", "53100"
	var refusal *pgconn.PgError
	if err := run(insert); !errors.As(err, &refusal) || refusal.Code != diskFull {
		t.Errorf("an insert on the full volume gave %v", err)
	}
	if err := errors.Join(volume.Free(), run(insert)); err != nil {
		t.Error(err)
	}
}
