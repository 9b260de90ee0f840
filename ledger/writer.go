package ledger

import (
	"context"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
)

// Group commit. Slots queue their operations, and each writer sends whatever is
// waiting as one transaction in one round trip. There is no timer: a group grows
// while the one before it commits.

const (
	writers       = 2
	maxGroupOps   = 512
	maxGroupBytes = 8 << 20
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
	move    *Transition

	done chan error
	// The answer, which counts only if the commit succeeded.
	applied bool
	cancel  string
	gotKey  bool
	found   *found
}

type writeQueue struct {
	mu      sync.Mutex
	waiting []*op
	ready   chan struct{}
}

func (q *writeQueue) add(o *op) {
	q.mu.Lock()
	q.waiting = append(q.waiting, o)
	q.mu.Unlock()
	signal(q.ready)
}

// take returns the next group: one op a cast, in the order that rows are locked in.
func (q *writeQueue) take() []*op {
	q.mu.Lock()
	defer q.mu.Unlock()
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
	if q.waiting = later; len(later) > 0 {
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
		b := newBatch()
		s.queueOps(b, group)
		limited, cancel := context.WithTimeout(ctx, s.timeout())
		err := commit(limited, s.writers, b)
		cancel()
		for _, o := range group {
			o.done <- err
		}
	}
}

// write commits an op with the next group. If that group meets a locked or a
// refused row, each of its ops goes on alone, so that only the one at fault waits or fails.
func (s *Session) write(ctx context.Context, o *op) error {
	o.done = make(chan error, 1)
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
