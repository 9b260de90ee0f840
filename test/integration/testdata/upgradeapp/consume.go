package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lateack/lateack"
)

const slots = 6 // upgradeSlots in the tests

// A script is a cast's data. The tests write it as upgradeScript.
type script struct {
	// Trouble is what happens at the stage TroubleAt: see actOutTrouble.
	Trouble, TroubleAt string
	// Wait is the length of a retry's backoff or of a snooze.
	Wait time.Duration
	// FailOnceAt is a stage whose first try fails in any consumer.
	FailOnceAt string
	// EmitAt is a stage that emits a follow-up.
	EmitAt string
	// Passed is the stages that have succeeded, each of which adds its name.
	Passed []string
}

// A result shows what of a cast reached its last stage. The tests read it as upgradeResult.
type result struct {
	Passed []string          // from the saved data
	ID     string            // from the first stage's output
	Note   string            // from the message's meta
	After  map[string]string // the ID in each predecessor's result
}

type cast = lateack.Cast[script]

// A worker has the stages of the pipeline. They write to the tables tries and
// effects, which the tests create.
type worker struct {
	name     string
	troubled bool
	db       *pgxpool.Pool // not the consumer's, so what it writes outlasts a failed try
}

func consume(ctx context.Context, name string) error {
	// The handler is never removed: a consumer that is already stopping by
	// itself must not die of a SIGTERM that comes just before its exit.
	ctx, _ = signal.NotifyContext(ctx, syscall.SIGTERM)
	db, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer db.Close()
	w := &worker{name: name, troubled: os.Getenv("UPGRADE_TROUBLE") != "", db: db}

	pipeline := lateack.NewPipeline("job",
		lateack.Stage[script]{Name: "first", RunTx: w.first},
		lateack.Stage[script]{Name: "middle", Run: w.try},
		lateack.Stage[script]{Name: "last", RunTx: w.last})
	pipeline.Retry.Initial = 50 * time.Millisecond
	pipeline.Ordered = true // so that a key's casts may never interleave, even across a retry
	consumer, err := lateack.NewConsumer(lateack.Config{
		BrokerURL:   brokerURL,
		DatabaseURL: databaseURL,
		Lease:       2 * time.Second,
		Queues:      []lateack.Queue{{Name: queue, Slots: slots, Pipelines: []lateack.AnyPipeline{pipeline}}},
		Trace:       lateack.Trace{Committed: func(e lateack.Event) { fmt.Println("committed", e.ID, e.Stage, e.State) }},
	})
	if err != nil {
		return err
	}
	go func() {
		for consumer.Ready() != nil {
			time.Sleep(10 * time.Millisecond)
		}
		fmt.Println("ready")
	}()
	return consumer.Run(ctx)
}

func (w *worker) first(ctx context.Context, tx pgx.Tx, c *cast) error {
	id, err := json.Marshal(c.ID)
	if err != nil {
		return err
	}
	c.Outputs["id"] = id
	return w.tryWithEffect(ctx, tx, c)
}

func (w *worker) last(ctx context.Context, tx pgx.Tx, c *cast) error {
	err := w.tryWithEffect(ctx, tx, c)
	if err != nil {
		return err
	}
	seen := result{Passed: c.Data.Passed, After: map[string]string{}}
	seen.Note, _ = c.Meta["note"].(string)
	err = json.Unmarshal(c.Outputs["id"], &seen.ID)
	if err != nil {
		return lateack.Permanent(fmt.Errorf("the first stage's output: %w", err))
	}
	for id, text := range c.After {
		var predecessor result
		err = json.Unmarshal(text, &predecessor)
		if err != nil {
			return lateack.Permanent(fmt.Errorf("the result of %s: %w", id, err))
		}
		seen.After[id] = predecessor.ID
	}
	c.SetResult(seen)
	return nil
}

// tryWithEffect inserts before anything can go wrong, so a try that commits when
// it should not leaves a second row.
func (w *worker) tryWithEffect(ctx context.Context, tx pgx.Tx, c *cast) error {
	_, err := tx.Exec(ctx, `insert into effects (id, stage, consumer, key) values ($1, $2, $3, $4)`, c.ID, c.Stage, w.name, c.Key)
	if err != nil {
		return err
	}
	return w.try(ctx, c)
}

// try is what every stage does: it records that it started, and follows the script.
func (w *worker) try(ctx context.Context, c *cast) error {
	_, err := w.db.Exec(ctx, `insert into tries (id, stage, consumer, idempotency_key) values ($1, $2, $3, $4)`,
		c.ID, c.Stage, w.name, c.IdempotencyKey())
	if err != nil {
		return err
	}
	if c.Data.EmitAt == c.Stage {
		c.Emit(lateack.Message{Method: "job", Data: script{}, Meta: c.Meta})
	}
	if c.Data.FailOnceAt == c.Stage && c.Attempt == 1 {
		return errors.New("the first try fails")
	}
	if w.troubled && c.Data.TroubleAt == c.Stage {
		err = w.actOutTrouble(ctx, c.Data)
		if err != nil {
			return err
		}
	}
	c.Data.Passed = append(c.Data.Passed, c.Stage)
	return nil
}

func (w *worker) actOutTrouble(ctx context.Context, s script) error {
	broken := errors.New("broken")
	switch s.Trouble {
	case "retry":
		return lateack.RetryAfter(broken, s.Wait)
	case "snooze":
		return lateack.Snooze(s.Wait)
	case "die":
		return lateack.Permanent(broken)
	case "fail":
		return lateack.Fail(broken)
	case "hang":
		<-ctx.Done()
		return ctx.Err()
	case "straddle":
		return w.awaitNewConsumer(ctx)
	}
	return lateack.Permanent(fmt.Errorf("unknown trouble %q", s.Trouble))
}

// awaitNewConsumer returns once the consumer named "new" has started a stage,
// which it can do only after it has migrated the ledger.
func (w *worker) awaitNewConsumer(ctx context.Context) error {
	for {
		var started bool
		err := w.db.QueryRow(ctx, `select exists (select from tries where consumer = 'new')`).Scan(&started)
		if err != nil || started {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}
