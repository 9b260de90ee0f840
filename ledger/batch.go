package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"math/rand/v2"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lateack/lateack/internal/outage"
)

// Advisory locks, as the two numbers that the lock functions take. The
// migrations use the first class for keys.
const (
	keyLockClass  = "1818326117"
	joinLockClass = "1818326118"
	groupsLock    = "1818326119, 1"
	migrateLock   = "1818326119, 2"
)

// planSettings keeps statements on their indexes: a plan is cached, and one made
// while a table was empty would go on scanning it as it grows. It also sees that
// a commit is durable before the ack that relies on it.
const planSettings = `set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
	set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true),
	set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)`

const beginSQL = `begin isolation level read committed`

// txSettings also gives up on a lock soon, so that one row cannot stall a batch.
const txSettings = `select set_config('lock_timeout', '250ms', true), ` + planSettings

// newBatch begins a transaction that commit sends in one round trip.
func newBatch() *pgx.Batch {
	b := &pgx.Batch{}
	b.Queue(beginSQL)
	b.Queue(txSettings)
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

// patiently repeats write for as long as it loses to other transactions' locks.
func patiently(ctx context.Context, write func() error) error {
	for {
		if err := write(); !contended(err) || !outage.Sleep(ctx, rand.N(100*time.Millisecond)) {
			return err
		}
	}
}

// each calls fn after scanning each row of a batched query into dest.
func each(q *pgx.QueuedQuery, dest []any, fn func()) {
	q.Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, dest, func() error { fn(); return nil })
		return err
	})
}

// A ref names a cast. Rows are locked in the order of compare.
type ref struct{ Queue, ID string }

func (a ref) compare(b ref) int {
	return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Queue, b.Queue))
}

func isJSON(data []byte) bool { return json.Valid(data) && utf8.Valid(data) }
