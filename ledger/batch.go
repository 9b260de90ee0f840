package ledger

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lateack/lateack/internal/outage"
)

const (
	beginSQL = `begin isolation level read committed`
	// batchLockTimeout is short, so that one locked row cannot stall a batch.
	batchLockTimeout = "250ms"

	// What a transaction does with its announcements. See lateack.announce.
	notifyAll   = ""
	collectNews = "\n"
)

// newBatch begins a transaction that commit sends in one round trip.
func newBatch() *pgx.Batch { return beginBatch(notifyAll) }

func beginBatch(news string) *pgx.Batch {
	b := &pgx.Batch{}
	b.Queue(beginSQL)
	b.Queue(sql("plan_settings"), batchLockTimeout, news)
	return b
}

// commit runs the batch. What its callbacks read counts only if it returns nil.
func commit(ctx context.Context, pool *pgxpool.Pool, b *pgx.Batch) error {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	b.Queue(`commit`)
	err = conn.SendBatch(ctx, b).Close()
	switch {
	case unavailable(err):
		pool.Reset() // a demoted primary would stay in the pool for good
	case err != nil && conn.Conn().PgConn().TxStatus() != 'I':
		_, _ = conn.Exec(ctx, `rollback`) // if this fails, the pool drops the connection
	}
	return err
}

// retryContended repeats write for as long as it loses to other transactions' locks.
func retryContended(ctx context.Context, write func() error) error {
	for {
		err := write()
		if !contended(err) || !outage.Sleep(ctx, rand.N(100*time.Millisecond)) {
			return err
		}
	}
}

// forEachRow calls use after scanning each row of a batched query into dest.
func forEachRow(q *pgx.QueuedQuery, dest []any, use func()) {
	q.Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, dest, func() error {
			use()
			return nil
		})
		return err
	})
}

// scanInto scans the row of a batched query into dest. If there is none, it leaves dest as it is.
func scanInto(q *pgx.QueuedQuery, dest ...any) { forEachRow(q, dest, func() {}) }

// A ref names a cast. Rows are locked in the order of compare.
type ref struct{ Queue, ID string }

func (a ref) compare(b ref) int {
	return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Queue, b.Queue))
}

func refQueue(r ref) string { return r.Queue }
func refID(r ref) string    { return r.ID }
