package ledger

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"

	"github.com/lateack/lateack/internal/outage"
)

// SessionConfig configures a [Session].
type SessionConfig struct {
	URL string
	// Pool serves transactional stages, and stands in for an empty URL. By default
	// the session opens its own, whose size the URL's pool_max_conns sets.
	Pool   *pgxpool.Pool
	Dial   pgconn.DialFunc
	Lease  time.Duration
	Queues map[string]Served
	Logger *zap.Logger
	// OnPause is told at every heartbeat which queues are paused: all of them,
	// once Postgres has been away for a lease.
	OnPause func(queues []string)
	// OnNewerSchema is told when a later release has migrated the ledger past this one.
	OnNewerSchema func(error)
}

// Served describes a queue of a session, for operators.
type Served struct {
	// Home is the broker queue that its casts are sent to.
	Home      string
	Slots     int
	Pipelines map[string][]string // each method's stages
}

// Session is one consumer process's presence in the ledger: its heartbeat, its
// claims, and the writers that commit them in groups.
//
// A method that takes a claim or advances one keeps trying through an outage, until its context ends.
type Session struct {
	cfg    SessionConfig
	conn   *pgxpool.Config
	id     int64
	name   string
	queues []string

	chores, writers, beats, stages *pgxpool.Pool
	stop                           context.CancelFunc
	running                        sync.WaitGroup

	writes      writeQueue
	health      health
	activity    tally
	away        *outage.Tracker
	outboxReady chan struct{}

	mu     sync.Mutex
	claims map[int64]*Claim // by token, from before the claim is sent until Close
}

// NewSession checks the configuration. It does not connect.
func NewSession(cfg SessionConfig) (*Session, error) {
	host, _ := os.Hostname()
	s := &Session{
		cfg: cfg, id: newToken(), name: fmt.Sprintf("%s:%d", host, os.Getpid()),
		away: outage.New(cfg.Logger, "writing to Postgres"), outboxReady: make(chan struct{}, 1),
		claims: map[int64]*Claim{}, writes: writeQueue{ready: make(chan struct{}, 1)},
	}
	var err error
	if cfg.URL == "" && cfg.Pool != nil {
		s.conn = cfg.Pool.Config()
	} else if s.conn, err = parseURL(cfg.URL); err != nil {
		return nil, err
	}
	if cfg.Dial != nil {
		s.conn.ConnConfig.DialFunc = cfg.Dial
	}
	for name := range cfg.Queues {
		s.queues = append(s.queues, name)
	}
	return s, nil
}

func newToken() int64 { return rand.Int64() | 1 }

// tag names the session's connections, so that others can end its transactions if it freezes.
func (s *Session) tag() string { return fmt.Sprint("lateack ", s.id) }

// Start migrates the database and returns once other consumers can see this one
// alive. It waits for Postgres until ctx ends. Call Close whatever it returns.
func (s *Session) Start(ctx context.Context) error {
	if err := s.openPools(); err != nil {
		return err
	}
	for {
		err := s.register(ctx)
		if err == nil {
			break
		}
		s.health.failed()
		s.chores.Reset() // a demoted primary would stay in the pool
		if errors.Is(err, ErrNewerSchema) || !s.away.Wait(ctx, err) {
			return err
		}
	}
	s.away.Over()
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	s.running.Go(func() { s.heartbeat(life) })
	for range writers {
		s.running.Go(func() { s.writeGroups(life) })
	}
	return s.health.awaitBeatAfter(ctx, time.Time{})
}

func (s *Session) register(ctx context.Context) error {
	probe, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := s.chores.Ping(probe); err != nil {
		return err
	}
	ctx, cancel = context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	if applied, err := (&Ledger{s.chores}).Migrate(ctx); err != nil {
		return err
	} else if applied > 0 {
		s.cfg.Logger.Info("migrated the ledger", zap.Int("migrations", applied))
	}
	for name, q := range s.cfg.Queues {
		if _, err := s.chores.Exec(ctx, `insert into lateack.queues (name, home, pipelines) values ($1, $2, $3)
			on conflict (name) do update set home = excluded.home, pipelines = excluded.pipelines`, name, q.Home, q.Pipelines); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) openPools() (err error) {
	open := func(size int32) *pgxpool.Pool {
		pool, failed := newPool(s.conn, s.tag(), size)
		err = errors.Join(err, failed)
		return pool
	}
	s.chores, s.writers, s.beats = open(4), open(writers), open(1)
	if s.stages = s.cfg.Pool; s.stages == nil {
		size := int32(16)
		if plain, err := pgconn.ParseConfig(s.cfg.URL); err == nil && plain.RuntimeParams["pool_max_conns"] != "" {
			size = s.conn.MaxConns
		}
		s.stages = open(size)
	}
	return err
}

// Close gives up whatever the session still holds, so that it does not count as
// a crash, and closes its connections. It takes a few seconds at most.
func (s *Session) Close() {
	if s.stop != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		b := newBatch()
		b.Queue(releaseSQL(`c.owner = $2`, "0", "its consumer stopped"), s.queues, s.id)
		if err := commit(ctx, s.chores, b); err != nil {
			s.cfg.Logger.Warn("could not sign off in the ledger; any claims left will be taken over", zap.Error(err))
		}
		s.stop()
		s.running.Wait()
		_, _ = s.chores.Exec(ctx, `delete from lateack.consumers where id = $1`, s.id) // else it expires
	}
	// A pool waits for a handler that keeps its connection, and for a silent server.
	var pools sync.WaitGroup
	for _, pool := range []*pgxpool.Pool{s.chores, s.writers, s.beats, s.stages} {
		if pool != nil && pool != s.cfg.Pool {
			pools.Go(pool.Close)
		}
	}
	closed := make(chan struct{})
	go func() { pools.Wait(); close(closed) }()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}

// timeout bounds one exchange with Postgres, after which it is taken to be away.
func (s *Session) timeout() time.Duration { return max(s.cfg.Lease, 5*time.Second) }

// persist repeats an idempotent write until Postgres has answered it.
func (s *Session) persist(ctx context.Context, write func(context.Context) error) error {
	for {
		err := patiently(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, s.timeout())
			defer cancel()
			return write(ctx)
		})
		if err == nil {
			s.away.Over()
			return nil
		} else if refused(err) {
			return fmt.Errorf("%w: %w", ErrRefused, err)
		}
		if !s.away.Wait(ctx, err) {
			return ctx.Err()
		}
	}
}
