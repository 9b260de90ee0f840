package main

import (
	"context"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5"
)

// drainDBOS runs each job as a workflow with a RunAsStep for each stage, from a
// DBOS queue whose worker concurrency is the slots.
func drainDBOS(ctx context.Context, t *turn) error {
	pool, err := t.peerPool(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	app, err := dbos.NewContext(ctx, dbos.Config{AppName: "bench", ApplicationVersion: "1", SystemDBPool: pool, Logger: peerLog})
	if err != nil {
		return err
	}
	defer func() { _ = dbos.Shutdown(app, 10*time.Second) }() // the outcome is known by then

	dbos.RegisterWorkflow(app, func(ctx dbos.Context, o order) (bool, error) {
		t.tally.begin()
		for _, name := range t.stageNames() {
			if _, err := dbos.RunAsStep(ctx, func(context.Context) (bool, error) { return true, nil }, dbos.WithStepName(name)); err != nil {
				return false, err
			}
		}
		t.tally.finish("")
		return true, nil
	}, dbos.WithWorkflowName(method))
	// The default of one poll a second would cap the rate at the slots.
	if _, err := dbos.RegisterQueue(app, t.queue, dbos.WithWorkerConcurrency(t.Slots), dbos.WithQueueBasePollingInterval(5*time.Millisecond)); err != nil {
		return err
	}
	if err := pgx.BeginFunc(ctx, t.db, func(tx pgx.Tx) (err error) {
		for n := 0; n < t.jobs && err == nil; n++ {
			_, err = dbos.Enqueue[bool](app, t.queue, method, t.order(n), dbos.WithEnqueueTransaction(tx))
		}
		return err
	}); err != nil {
		return err
	}
	if _, err := t.db.Exec(ctx, "vacuum analyze dbos.workflow_status"); err != nil {
		return err
	}
	if err := t.drain(ctx, func(context.Context) error { return dbos.Launch(app) }); err != nil {
		return err
	}

	// DBOS records a workflow's end after it returns, and tells no one. The rows say when.
	const succeeded = "dbos.workflow_status where status = 'SUCCESS'"
	for began := time.Now(); ; {
		if err = t.expect(ctx, t.jobs, succeeded); err == nil {
			break
		} else if time.Since(began) > 10*time.Second || sleep(ctx, 20*time.Millisecond) != nil {
			return err
		}
	}
	p := t.tally.read()
	if err := t.db.QueryRow(ctx, "select to_timestamp(max(updated_at) / 1000.0) from "+succeeded).Scan(&p.Last); err != nil {
		return err
	}
	if err := t.expect(ctx, t.jobs*t.Stages, "dbos.operation_outputs"); err != nil {
		return err
	}
	t.recordRate(p)
	return nil
}
