package ledger

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// Group commit. Slots queue their operations, and each writer sends whatever is
// waiting as one transaction in one round trip. There is no timer: a group grows
// while the one before it commits.

const (
	writers       = 2
	maxGroupOps   = 512
	maxGroupBytes = 8 << 20
	// Fewer ops than this are better left for the writer that is busy, unless that is slow.
	minSecondGroup = 64
	slowCommit     = 20 * time.Millisecond
)

type opKind int

const (
	opInsert  opKind = iota // claim a cast that the ledger has not seen
	opResume                // claim, or look at, one that it has
	opMove                  // a transition
	opTakeKey               // the key, or a place in its line
	opKinds
)

// An op is one write for one cast. Sending it twice does no more than sending it once.
type op struct {
	kind opKind
	ref
	token   int64
	seq     int32
	key     string // whose lock the op needs
	size    int
	arrival *Arrival
	adopt   bool // an insert may replace the row that a join left in expectation
	move    Transition

	done      chan error
	abandoned bool // its slot stopped waiting for done
	// The answer, which counts only if the commit succeeded.
	applied bool
	cancel  string
	gotKey  bool
	found   *found
}

type writeQueue struct {
	mu      sync.Mutex
	waiting []*op
	busy    int // writers
	ready   chan struct{}
}

func (q *writeQueue) add(o *op) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting = append(q.waiting, o); q.due() {
		signal(q.ready)
	}
}

// due reports whether an idle writer should take what is waiting.
func (q *writeQueue) due() bool {
	return len(q.waiting) >= minSecondGroup || len(q.waiting) > 0 && q.busy == 0
}

// finish stops counting a writer as busy, once for each take that returned a group.
func (q *writeQueue) finish() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.busy--; q.due() {
		signal(q.ready)
	}
}

// take returns the next group: one op a cast, in the order that rows are locked in.
func (q *writeQueue) take() []*op {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.due() {
		return nil
	}
	q.busy++
	n, size := 0, 0
	for ; n < min(len(q.waiting), maxGroupOps) && size < maxGroupBytes; n++ {
		size += q.waiting[n].size
	}
	group, later := q.waiting[:n:n], slices.Clone(q.waiting[n:])
	slices.SortStableFunc(group, func(a, b *op) int { return a.compare(b.ref) })
	distinct := group[:0]
	for _, o := range group {
		if len(distinct) > 0 && distinct[len(distinct)-1].ref == o.ref {
			later = append(later, o)
		} else {
			distinct = append(distinct, o)
		}
	}
	if q.waiting = later; q.due() {
		signal(q.ready)
	}
	return distinct
}

func (s *Session) writeGroups(ctx context.Context) {
	for {
		select {
		case <-s.writes.ready:
		case <-ctx.Done():
			return
		}
		group := s.writes.take()
		if len(group) == 0 {
			continue
		}
		finish := sync.OnceFunc(s.writes.finish)
		slow := time.AfterFunc(slowCommit, finish)
		b := newBatch()
		s.queueOps(b, group)
		limited, cancel := context.WithTimeout(ctx, s.timeout())
		err := commit(limited, s.writers, b)
		cancel()
		for _, o := range group {
			o.done <- err
		}
		runtime.Gosched() // lets those with quick stages join the next group
		slow.Stop()
		finish()
	}
}

// write commits an op with the next group. If that group meets a locked or a
// refused row, each of its ops goes on alone, so that only the one at fault waits or fails.
func (s *Session) write(ctx context.Context, o *op) error {
	for {
		s.writes.add(o)
		select {
		case err := <-o.done:
			if err == nil {
				s.away.Over()
				return nil
			} else if contended(err) || refused(err) {
				return s.persist(ctx, func(ctx context.Context) error {
					b := newBatch()
					s.queueOps(b, []*op{o})
					return commit(ctx, s.chores, b)
				})
			} else if !s.away.Wait(ctx, err) {
				return ctx.Err()
			}
		case <-ctx.Done():
			o.abandoned = true
			return ctx.Err()
		}
	}
}

// queueOps adds the statements for a group: its locks, then one for each kind of op.
func (s *Session) queueOps(b *pgx.Batch, group []*op) {
	var (
		byKind [opKinds][]*op
		keyed  []*op
		groups bool
	)
	byToken := make(map[int64]*op, len(group))
	for _, o := range group {
		o.applied, o.cancel, o.gotKey, o.found = false, "", false, nil
		byKind[o.kind], byToken[o.token] = append(byKind[o.kind], o), o
		if o.key != "" {
			keyed = append(keyed, o)
		}
		groups = groups || o.kind == opResume || o.kind == opInsert && o.arrival.Group != ""
	}
	if groups {
		b.Queue(`select pg_advisory_xact_lock_shared(` + groupsLock + `)`)
	}
	if len(keyed) > 0 {
		b.Queue(`select count(pg_advisory_xact_lock(`+keyLockClass+`, lock))
			from (select distinct lateack.key_lock(q, k) lock from unnest($1::text[], $2::text[]) o (q, k) order by 1) locks`,
			column(keyed, opQueue), column(keyed, opKey))
	}
	for kind, queue := range [opKinds]func(*pgx.Batch, []*op, map[int64]*op){
		opInsert: s.queueInserts, opResume: s.queueResumes, opMove: queueMoves, opTakeKey: queueKeys,
	} {
		if len(byKind[kind]) > 0 {
			queue(b, byKind[kind], byToken)
		}
	}
}

func opQueue(o *op) string { return o.Queue }
func opID(o *op) string    { return o.ID }
func opKey(o *op) string   { return o.key }
func opToken(o *op) int64  { return o.token }
func opSeq(o *op) int32    { return o.seq }
