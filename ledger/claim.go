package ledger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// Message is a cast as it arrived.
type Message struct {
	Queue, ID, Method  string
	Key, Group, Parent string
	Body               []byte
	// Envelope is the rest, as JSON.
	Envelope string
}

// Arrival is a delivery that wants to advance its cast.
type Arrival struct {
	Message
	// Stage and Progress are where a new cast starts.
	Stage, Progress string
	// Reply is where a caller waits, as JSON.
	Reply string
	// ReusedID is the id that the message came with, if another cast has it.
	ReusedID string
	// Known hints that the ledger has seen the cast, which saves a round trip.
	Known bool
	// OnlyNew leaves a known cast as it is.
	OnlyNew bool

	digest []byte
}

// Position is how far a cast has got.
type Position struct {
	Stage string
	// Attempt counts the stage's failed tries, Visit the committed runs of any
	// stage, and Crashes the owners that died since a try last finished.
	Attempt, Visit, Crashes int
	// Progress is the consumer's own bookkeeping, which a replay clears.
	Progress string
	// Error is the cause of the latest failure.
	Error string
	// Mourned reports that the follow-ups of its death have been sent. Nothing clears it.
	Mourned bool
}

// Claim is a session's fenced right to advance one cast. Its fields follow each
// commit. One goroutine uses it, and then calls Close.
type Claim struct {
	Message
	Position
	// New reports that the claim recorded the cast, so that Message is the arrival's.
	New bool
	// Data is nil while it is still the body.
	Data, Outputs []byte
	Reply         string
	// Cancel is why the cast is to be cancelled, if it is.
	Cancel string
	HasKey bool

	s      *Session
	token  int64
	seq    int32
	joined bool
	last   *op
	breaks int // connections that the current stage has lost outside an outage

	// Guarded by the session's mutex.
	granted     bool
	interrupted error
	stop        context.CancelCauseFunc
	inTx        bool
}

// Unclaimed is the error of a claim that was not granted. It says how things stand.
type Unclaimed struct {
	State State
	// Wait is how long until the cast is due.
	Wait time.Duration
	// Conflict reports that the id belongs to a cast with another method or body.
	Conflict bool
	Position
	// Reply is every caller that the ledger answers, one a line.
	Reply  string
	Result []byte
}

func (u *Unclaimed) Error() string { return "the cast is " + string(u.State) }

// Errors of a claim's methods, and causes that end the context of Watch.
var (
	// ErrLost means that the claim is no longer this session's.
	ErrLost = errors.New("another consumer has taken the cast over")
	// ErrCancelled means that the write was refused, and the cast should be ended as cancelled.
	ErrCancelled = errors.New("the cast was cancelled")
	// ErrRefused means that Postgres will never take this data.
	ErrRefused = errors.New("the ledger cannot store it")
	// ErrRerun means that a claim or a transactional stage did not commit, through no fault of its own.
	ErrRerun = errors.New("the transaction was interrupted")
)

// found is a cast's row as a resume saw it.
type found struct {
	claim Claim
	Unclaimed
}

// Claim records the arrival if it is new, and claims its cast unless it has
// ended, is dead, held or not due, or has a live owner: then the error is an *[Unclaimed].
// It gives up with ErrRerun when Postgres has been away for a lease.
func (s *Session) Claim(ctx context.Context, a Arrival) (*Claim, error) {
	sum := sha256.Sum256(a.Body)
	a.digest = sum[:16]
	c := &Claim{Message: a.Message, s: s, token: newToken()}
	s.mu.Lock()
	s.claims[c.token] = c
	s.mu.Unlock()
	ctx, stop := c.watch(ctx, true)
	defer stop(nil)

	for known, looked := a.Known, false; ; known, looked = !known, looked || known {
		o := c.op(opInsert)
		if o.arrival, o.adopt, o.size = &a, looked, len(a.Body)+len(a.Envelope); known {
			o.kind = opResume
		}
		if err := s.write(ctx, o); err != nil {
			c.Close()
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		switch {
		case o.applied && known:
			f := &o.found.claim
			c.Message, c.Position, c.Reply = f.Message, o.found.Position, o.found.Reply
			c.Queue, c.ID = a.Queue, a.ID
			c.Data, c.Outputs, c.HasKey, c.seq, c.joined = f.Data, f.Outputs, f.HasKey, f.seq, f.joined
		case o.applied:
			c.Position, c.Reply = Position{Stage: a.Stage, Progress: a.Progress}, a.Reply
			c.New, c.seq = true, 1
		case o.found != nil:
			c.Close()
			return nil, &o.found.Unclaimed
		default:
			continue
		}
		c.Cancel = o.cancel
		s.mu.Lock()
		c.granted = true
		s.mu.Unlock()
		return c, nil
	}
}

const groupMarker = `(select '` + groupCancelled + `' from lateack.cancelled_groups g where g.grp = `

func (s *Session) queueInserts(b *pgx.Batch, ops []*op, byToken map[int64]*op) {
	var args []any
	casts := relation{args: &args}
	casts.add(
		field{"queue", "text", column(ops, opQueue)},
		field{"id", "text", column(ops, opID)},
		field{"token", "bigint", column(ops, opToken)},
		field{"method", "text", column(ops, opMethod)},
		field{"stage", "text", column(ops, opStage)},
		field{"digest", "bytea", column(ops, opDigest)},
		field{"envelope", "text", column(ops, func(o *op) string { return o.arrival.Envelope })},
		field{"body", "bytea", column(ops, func(o *op) []byte { return o.arrival.Body })})
	casts.add(
		field{"key", "text", sparse(ops, func(o *op) string { return o.arrival.Key })},
		field{"grp", "text", sparse(ops, func(o *op) string { return o.arrival.Group })},
		field{"parent", "text", sparse(ops, func(o *op) string { return o.arrival.Parent })},
		field{"reply", "text", sparse(ops, opReply)},
		field{"reused_id", "text", sparse(ops, func(o *op) string { return o.arrival.ReusedID })},
		field{"progress", "text", sparse(ops, func(o *op) string { return o.arrival.Progress })})
	owner, conflict := casts.param(s.id), `nothing`
	if slices.ContainsFunc(ops, func(o *op) bool { return o.adopt }) {
		conflict = `update
		set (token, method, digest, body, envelope, key, grp, parent, reply, stage, progress, state, owner, seq, cancel, history, created_at, updated_at) =
			(excluded.token, excluded.method, excluded.digest, excluded.body, excluded.envelope, excluded.key, excluded.grp, excluded.parent,
			excluded.reply, excluded.stage, excluded.progress, 'running', excluded.owner, 1, excluded.cancel, excluded.history, now(), now())
		where c.state = 'expected'`
	}
	queueFenced(b, `
		insert into lateack.casts as c (queue, id, token, method, digest, body, envelope, key, grp, parent, reply, reused_id,
			stage, progress, state, owner, seq, cancel, history)
		select queue, id, token, method, digest, coalesce(body, ''), envelope, nullif(key, ''), nullif(grp, ''), nullif(parent, ''),
			nullif(reply, ''), nullif(reused_id, ''), stage, nullif(progress, ''), 'running', `+owner+`, 1,
			case when grp <> '' then `+groupMarker+`o.grp) end, lateack.noted('{}', lateack.entry('started', 0, stage, null))
		from `+casts.sql()+` o
		on conflict (id, queue) do `+conflict+`
		returning token, coalesce(cancel, '')`, args, byToken)
}

func opMethod(o *op) string { return o.arrival.Method }
func opDigest(o *op) []byte { return o.arrival.digest }
func opReply(o *op) string  { return o.arrival.Reply }
func opStage(o *op) string  { return o.arrival.Stage }

const sameMessage = `(c.digest is null or c.digest = o.digest and (o.method = '' or c.method in ('', o.method)))`

// queueResumes claims what it can, then reads every row. Finding our token there
// is the grant, so an earlier try whose answer was lost counts too.
func (s *Session) queueResumes(b *pgx.Batch, ops []*op, byToken map[int64]*op) {
	queues, ids, tokens := column(ops, opQueue), column(ops, opID), column(ops, opToken)
	methods, digests := column(ops, opMethod), column(ops, opDigest)
	if slices.ContainsFunc(ops, func(o *op) bool { return o.arrival.Reply != "" }) {
		// Each caller of an unanswered cast is remembered, up to the latest few hundred.
		b.Queue(`
			update lateack.casts c set reply = right(concat_ws(E'\n', c.reply, o.reply), 65536)
			from unnest($1::text[], $2::text[], $3::text[], $4::bytea[], $5::text[]) o (queue, id, method, digest, reply)
			where c.id = o.id and c.queue = o.queue and c.state = any('{queued,held,running,retrying}') and `+sameMessage+`
				and strpos(coalesce(c.reply, ''), o.reply) = 0`, queues, ids, methods, digests, column(ops, opReply))
	}
	b.Queue(`
		update lateack.casts c set state = 'running', owner = $8, token = o.token, seq = c.seq + 1, due_at = null, updated_at = now(),
			crashes = c.crashes + (c.state = 'running')::int, ticket = case when c.ticket = 0 then 0 end,
			method = coalesce(nullif(c.method, ''), o.method), stage = coalesce(nullif(c.stage, ''), o.stage),
			cancel = coalesce(c.cancel, case when c.grp is not null then `+groupMarker+`c.grp) end),
			history = lateack.noted(c.history, lateack.entry(case when c.seq = 0 then 'started' else 'resumed' end, c.attempt,
				coalesce(nullif(c.stage, ''), o.stage), case when c.state = 'running' then 'its owner died' end))
		from unnest($1::text[], $2::text[], $3::bigint[], $4::text[], $5::bytea[], $6::text[], $7::boolean[])
			o (queue, id, token, method, digest, stage, only_new)
		where c.id = o.id and c.queue = o.queue and not o.only_new and `+sameMessage+` and case
			when c.state = 'running' then $9 and c.owner <> $8 and not lateack.alive(c.owner)
			else c.state in ('queued', 'retrying', 'held') and c.due_at <= clock_timestamp() end`,
		queues, ids, tokens, methods, digests, column(ops, opStage),
		column(ops, func(o *op) bool { return o.arrival.OnlyNew }), s.id, s.health.mayJudge(s.cfg.Lease))

	b.Queue(`
		select o.token, mine, not `+sameMessage+`, c.state,
			coalesce(date_part('epoch', c.due_at - clock_timestamp()), 0), c.stage, c.attempt, c.visit, c.crashes, c.mourned,
			coalesce(c.progress, ''), coalesce(c.error, ''), coalesce(c.reply, ''), coalesce(c.cancel, ''),
			case when not mine then c.result end, c.seq, c.method, coalesce(c.key, ''), coalesce(c.grp, ''), coalesce(c.parent, ''),
			c.ticket is not null, coalesce(c.pending = 0, false), case when mine then c.envelope else '' end,
			case when mine then c.data end, case when mine then c.outputs end
		from unnest($1::text[], $2::text[], $3::bigint[], $4::text[], $5::bytea[]) o (queue, id, token, method, digest)
		join lateack.casts c on c.id = o.id and c.queue = o.queue and c.state <> 'expected',
		lateral (select c.token = o.token and c.state = 'running') m (mine)`,
		queues, ids, tokens, methods, digests,
	).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			var (
				f     found
				c     = &f.claim
				token int64
				mine  bool
				wait  float64
			)
			if err := rows.Scan(&token, &mine, &f.Conflict, (*string)(&f.State), &wait, &f.Stage, &f.Attempt, &f.Visit, &f.Crashes, &f.Mourned,
				&f.Progress, &f.Position.Error, &f.Reply, &c.Cancel, &f.Result, &c.seq, &c.Method, &c.Key, &c.Group, &c.Parent,
				&c.HasKey, &c.joined, &c.Envelope, &c.Data, &c.Outputs); err != nil {
				return err
			}
			o := byToken[token]
			f.Wait, c.Body = time.Duration(min(wait, 1e9)*float64(time.Second)), o.arrival.Body // the digests are equal
			o.found, o.applied, o.cancel = &f, mine, c.Cancel
		}
		return rows.Err()
	})
}

// Close forgets the claim. If it is still running in the ledger, the next sweep releases it.
func (c *Claim) Close() {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	delete(c.s.claims, c.token)
}

// Watch returns the context for one try. It ends, with ErrCancelled or ErrLost
// as its cause, when the session learns that the try is of no use.
func (c *Claim) Watch(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	return c.watch(ctx, false)
}

func (c *Claim) watch(ctx context.Context, inTx bool) (context.Context, context.CancelCauseFunc) {
	ctx, stop := context.WithCancelCause(ctx)
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	if c.stop, c.inTx = stop, inTx; c.interrupted != nil {
		stop(c.interrupted)
	}
	return ctx, stop
}

// Interrupted returns ErrCancelled or ErrLost once the session has learned that further tries are of no use.
func (c *Claim) Interrupted() error {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	return c.interrupted
}

// interrupt ends the current try. ErrRerun concerns only a transaction; any other cause is for good,
// and waits for the first try if the claim's answer is still on its way.
func (c *Claim) interrupt(cause error) {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	rerun := errors.Is(cause, ErrRerun)
	if !rerun {
		c.interrupted = cause
	}
	if c.stop != nil && (rerun && c.inTx || !rerun && c.granted) {
		c.stop(cause)
	}
}

func (s *Session) claim(token int64) *Claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.claims[token]
}

// open returns the claims that have not been closed, or only those known to have been committed.
func (s *Session) open(onlyGranted bool) (claims []*Claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.claims {
		if c.granted || !onlyGranted {
			claims = append(claims, c)
		}
	}
	return claims
}
