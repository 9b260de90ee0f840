package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// Replica is a Postgres that streams another's changes until it is promoted.
// After that its Server can have replicas of its own.
type Replica struct {
	*Server

	primaryURL string
	// slot is the name of its replication slot, and the name that the primary knows it by.
	slot string
}

// StartReplica copies a server from [StartPostgres], and returns once the copy
// is streaming from it, asynchronously. The primary must have no extra tablespaces.
func StartReplica(ctx context.Context, primary *Server) (_ *Replica, err error) {
	r := &Replica{primaryURL: primary.URL, slot: "replica_" + strings.ToLower(rand.Text()[:12])}
	r.Server, err = startPostgres(ctx, primary.settings, "pg_basebackup",
		"--pgdata=data", "--dbname="+primary.URL+"&application_name="+r.slot,
		"--create-slot", "--slot="+r.slot, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	if err != nil {
		return nil, err
	}
	defer r.closeOnError(&err)
	return r, r.CatchUp(ctx)
}

// CatchUp returns once the replica has all that the primary had committed when it was called.
func (r *Replica) CatchUp(ctx context.Context) error {
	var position string
	if err := queryValue(ctx, r.primaryURL, &position, `select pg_current_wal_flush_lsn()::text`); err != nil {
		return err
	}
	return awaitSQL(ctx, r.primaryURL, "the replica to catch up", `
		select exists (select from pg_stat_replication
			where application_name = $1 and state = 'streaming' and replay_lsn >= $2::text::pg_lsn)`, r.slot, position)
}

// MakeSynchronous has the primary answer a commit only once this replica has it.
// When it returns, the replica also has every commit that was answered before.
func (r *Replica) MakeSynchronous(ctx context.Context) error {
	if err := changeSetting(ctx, r.primaryURL, "synchronous_standby_names", r.slot); err != nil {
		return err
	}
	err := awaitSQL(ctx, r.primaryURL, "the replica to be synchronous",
		`select exists (select from pg_stat_replication where application_name = $1 and sync_state = 'sync')`, r.slot)
	if err != nil {
		return err
	}
	// Commits begin to wait only once the checkpointer has read the setting, which it does before a checkpoint.
	if err := execSQL(ctx, r.primaryURL, "checkpoint"); err != nil {
		return err
	}
	return r.CatchUp(ctx)
}

// StopReceiving cuts the replica off for good. If it is synchronous, the primary's
// commits hang from then on. Otherwise they succeed, and a promotion loses them.
func (r *Replica) StopReceiving(ctx context.Context) error {
	if err := changeSetting(ctx, r.URL, "primary_conninfo", ""); err != nil {
		return err
	}
	return awaitSQL(ctx, r.URL, "the replica to stop receiving", `select not exists (select from pg_stat_wal_receiver)`)
}

// Promote makes the replica a primary, with all that it has received, and returns once it takes writes.
func (r *Replica) Promote(ctx context.Context) error {
	// The setting may have come with the copy. Commits would then wait for a replica that this server lacks.
	if err := changeSetting(ctx, r.URL, "synchronous_standby_names", ""); err != nil {
		return err
	}
	if err := execSQL(ctx, r.URL, `select pg_promote(wait => false)`); err != nil {
		return err
	}
	return awaitSQL(ctx, r.URL, "the replica to be promoted", `select not pg_is_in_recovery()`)
}

func changeSetting(ctx context.Context, serverURL, name, value string) error {
	if err := execSQL(ctx, serverURL, fmt.Sprintf("alter system set %s = '%s'", name, value)); err != nil {
		return err
	}
	return execSQL(ctx, serverURL, "select pg_reload_conf()")
}

// awaitSQL repeats a query until it returns true.
func awaitSQL(ctx context.Context, serverURL, what, query string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		var holds bool
		if err := queryValue(ctx, serverURL, &holds, query, args...); err != nil {
			return fmt.Errorf("wait for %s: %w", what, err)
		}
		if holds {
			return nil
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func queryValue(ctx context.Context, serverURL string, into any, query string, args ...any) error {
	conn, err := pgx.Connect(ctx, serverURL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.QueryRow(ctx, query, args...).Scan(into)
}
