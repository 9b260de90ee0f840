package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// peerConns is the size of River's and DBOS's pools. lateack's default is 16
// for transactional stages, and a few more for the ledger.
const peerConns = 32

var peerLog = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))

func (t *turn) peerPool(ctx context.Context) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(t.databaseURL)
	if err != nil {
		return nil, err
	}
	cfg.MaxConns = peerConns
	return pgxpool.NewWithConfig(ctx, cfg)
}

// Kind makes an order a River job.
func (order) Kind() string { return method }

// A riverWorker runs the stages as River's resumable steps. River saves a step
// only when the job returns, unless ResumableSetStepTx commits it, so each but the
// last does that. The job's completion is what records the last.
type riverWorker struct {
	river.WorkerDefaults[order]
	t      *turn
	pool   *pgxpool.Pool
	client *river.Client[pgx.Tx]
	// completeTx finishes a job with JobCompleteTx. Otherwise River's batching
	// completer does, after the job has given up its slot.
	completeTx bool

	worked atomic.Int64
	idle   chan struct{} // closed when the turn's last job has been worked
}

func (t *turn) newRiver(ctx context.Context, completeTx bool) (*riverWorker, error) {
	migrator, err := rivermigrate.New(riverpgxv5.New(t.db), &rivermigrate.Config{Logger: peerLog})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	w := &riverWorker{t: t, completeTx: completeTx, idle: make(chan struct{})}
	if w.pool, err = t.peerPool(ctx); err != nil {
		return nil, err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, w)
	if w.client, err = river.NewClient(riverpgxv5.New(w.pool), &river.Config{
		// The default cooldown of 100 ms would cap the rate at ten times the slots.
		// This is the least allowed. Notifications are on; polling backs them up.
		FetchCooldown:     river.FetchCooldownMin,
		FetchPollInterval: 20 * time.Millisecond,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: t.Slots}},
		Workers:           workers,
		Logger:            peerLog,
	}); err != nil {
		w.pool.Close()
		return nil, err
	}
	return w, nil
}

func (w *riverWorker) Work(ctx context.Context, job *river.Job[order]) error {
	w.t.tally.begin()
	for i, name := range w.t.stageNames() {
		river.ResumableStep(ctx, name, nil, func(ctx context.Context) error {
			if i == w.t.Stages-1 {
				return w.lastStep(ctx, job)
			}
			return pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error {
				_, err := river.ResumableSetStepTx[*riverpgxv5.Driver](ctx, tx, job)
				return err
			})
		})
	}
	return nil
}

func (w *riverWorker) lastStep(ctx context.Context, job *river.Job[order]) error {
	if w.completeTx {
		if err := pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error {
			if w.t.Insert {
				if err := job.Args.insert(ctx, tx); err != nil {
					return err
				}
			}
			_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
			return err
		}); err != nil {
			return err
		}
		w.t.tally.finish(strconv.FormatInt(job.ID, 10))
	}
	if w.worked.Add(1) == int64(w.t.jobs) {
		close(w.idle)
	}
	return nil
}

// serve stops the client as soon as the last job has been worked. That flushes
// the completer, which would otherwise sit on a small last batch for up to 250 ms.
func (w *riverWorker) serve(ctx context.Context) error {
	events, unsubscribe := w.client.SubscribeConfig(&river.SubscribeConfig{ChanSize: w.t.jobs, Kinds: []river.EventKind{river.EventKindJobCompleted}})
	defer unsubscribe()
	lasting := context.WithoutCancel(ctx)
	if err := w.client.Start(lasting); err != nil {
		return err
	}
	stopped := make(chan error)
	go func() {
		select {
		case <-w.idle:
		case <-ctx.Done():
		}
		stopped <- w.client.Stop(lasting)
	}()
	for e := range events { // sent once the completion has committed; closed by Stop
		if !w.completeTx {
			w.t.tally.finish(strconv.FormatInt(e.Job.ID, 10))
		}
	}
	return <-stopped
}

func (w *riverWorker) expectDone(ctx context.Context) error {
	return cmp.Or(w.t.expect(ctx, w.t.jobs, "river_job where state = 'completed' and attempt = 1"), w.t.expectPayments(ctx))
}

func drainRiver(ctx context.Context, t *turn) error {
	w, err := t.newRiver(ctx, t.Insert)
	if err != nil {
		return err
	}
	defer w.pool.Close()
	jobs := make([]river.InsertManyParams, t.jobs)
	for n := range jobs {
		jobs[n].Args = t.order(n)
	}
	if _, err := w.client.InsertManyFast(ctx, jobs); err != nil {
		return err
	}
	// In service, autovacuum would have told the planner of the backlog.
	if _, err := t.db.Exec(ctx, "vacuum analyze river_job"); err != nil {
		return err
	}
	if err := t.drain(ctx, w.serve); err != nil {
		return err
	}
	if err := w.expectDone(ctx); err != nil {
		return err
	}
	t.recordRate(t.tally.read())
	return nil
}
