package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lateack/lateack/internal/tools/servers"
)

// promoteSynchronous fails over to a replica that has every commit that was answered. Nothing is excused.
func promoteSynchronous(ctx context.Context, r *run, s step) error {
	replica, err := r.startReplica(ctx)
	if err != nil {
		return err
	}
	if err := replica.MakeSynchronous(ctx); err != nil {
		return err
	}
	release, err := r.straddle(ctx, s, func() error { return sleep(ctx, s.length/4) })
	if err != nil {
		return err
	}
	defer release()
	// Cutting the replica off first leaves some commits, unanswered, on the primary alone.
	if err := replica.StopReceiving(ctx); err != nil {
		return err
	}
	if err := r.promote(ctx, replica); err != nil {
		return err
	}
	former, err := r.switchTo(replica)
	return errors.Join(err, former.Close())
}

// promoteLagging fails over to a replica that has received nothing for a while. It
// then starts the old primary, out of the consumers' reach, to see exactly what was lost.
func promoteLagging(ctx context.Context, r *run, s step) error {
	replica, err := r.startReplica(ctx)
	if err != nil {
		return err
	}
	release, err := r.straddle(ctx, s, func() error {
		return errors.Join(replica.CatchUp(ctx), replica.StopReceiving(ctx), sleep(ctx, s.length/2))
	})
	if err != nil {
		return err
	}
	defer release()
	if err := r.promote(ctx, replica); err != nil {
		return err
	}
	kept, err := takeSnapshot(ctx, replica.URL)
	if err != nil {
		return err
	}
	former, err := r.switchTo(replica)
	if err != nil {
		return err
	}
	release()

	if err := former.Start(ctx); err != nil {
		return err
	}
	written, err := takeSnapshot(ctx, former.URL)
	if err != nil {
		return err
	}
	r.rollback.add(written, kept)
	return former.Close()
}

func (r *run) startReplica(ctx context.Context) (*servers.Replica, error) {
	replica, err := servers.StartReplica(ctx, r.postgres)
	if err != nil {
		return nil, err
	}
	r.onClose(func() { replica.Close() })
	return replica, nil
}

// straddle sends a cast, calls afterClaim while that is in its first stage, and returns
// once it is stalled in the transaction of its second. A replica that stops receiving
// in afterClaim has the claim and not the commit, so the cast's owner is ahead of it.
func (r *run) straddle(ctx context.Context, s step, afterClaim func() error) (release func(), err error) {
	name := fmt.Sprint(s.name, "-", s.number)
	first := r.service.gate(name)
	defer first.open()
	second := r.service.stall(callOf(name, "record"))
	if err := r.send(ctx, newMessage(straddlingMethod, job{Name: name})); err != nil {
		return nil, err
	}
	if _, err := receive(ctx, patience, name+" to start", first.reached); err != nil {
		return nil, err
	}
	if err := afterClaim(); err != nil {
		return nil, err
	}
	first.open()
	_, err = receive(ctx, patience, name+" to reach its second stage", second.callers)
	return second.release, err
}

func (r *run) promote(ctx context.Context, replica *servers.Replica) error {
	if err := r.postgres.Kill(); err != nil {
		return err
	}
	began := time.Now()
	if err := replica.Promote(ctx); err != nil {
		return err
	}
	r.timed("promotion of a replica", time.Since(began))
	return nil
}

// switchTo points every client at a promoted replica, and returns the former primary.
func (r *run) switchTo(replica *servers.Replica) (former *servers.Server, err error) {
	former = r.postgres
	r.formerPostgresLogs += former.Log()
	r.postgres = replica.Server
	err = r.toPrimary.Redirect(replica.URL)
	for _, w := range r.workers[:pooledWorker] { // PgBouncer follows toPrimary
		err = errors.Join(err, w.database.Redirect(replica.URL))
	}
	return former, err
}
