package ledger

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Database says how to reach the ledger's Postgres.
type Database struct {
	// URL may name several hosts. Unless it sets target_session_attrs, the primary is used.
	URL string
	// Pool stands in for an empty URL. Its settings are copied, and its connections are not used.
	Pool *pgxpool.Pool
	// Dial, if set, opens the connections, and is given host names as they are.
	Dial pgconn.DialFunc
}

// errBadURL quotes nothing, since in a malformed URL any part may be the password.
var errBadURL = errors.New("the database URL is not valid: expected postgres://USER:PASSWORD@HOST:PORT/DATABASE " +
	"with special characters percent-encoded, valid options, and readable certificate files")

func (db Database) poolConfig() (*pgxpool.Config, error) {
	cfg, err := db.parse()
	if err != nil {
		return nil, err
	}
	conn := cfg.ConnConfig
	if db.Dial != nil { // it may lead to a network whose names cannot be looked up here
		conn.DialFunc = db.Dial
		conn.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	}
	several := countHosts(conn) > 1
	chosen := strings.Contains(cfg.ConnString(), "target_session_attrs") || os.Getenv("PGTARGETSESSIONATTRS") != ""
	if several && conn.ValidateConnect == nil && !chosen {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	if several {
		preferLatestHost(cfg)
	}
	if conn.ConnectTimeout == 0 { // for each host
		conn.ConnectTimeout = 10 * time.Second
		if several {
			conn.ConnectTimeout = 2 * time.Second
		}
	}
	// Go's strings are UTF-8, whatever the role or the database has as its default.
	conn.RuntimeParams["client_encoding"] = "UTF8"
	return cfg, nil
}

func (db Database) parse() (*pgxpool.Config, error) {
	if db.URL == "" && db.Pool != nil {
		return db.Pool.Config(), nil
	}
	cfg, err := pgxpool.ParseConfig(db.URL)
	if err != nil || passwordSpillsOver(db.URL) {
		return nil, errBadURL
	}
	// A URL with another scheme, or in quotes, is read as the name of a setting, which Postgres's refusal would quote.
	for name := range cfg.ConnConfig.RuntimeParams {
		if !settingName.MatchString(name) {
			return nil, errBadURL
		}
	}
	return cfg, nil
}

var (
	settingName = regexp.MustCompile(`^[\pL\d_.$]+$`)
	// optionWithAt matches the options of a URL whose values may well have an @ in them.
	optionWithAt = regexp.MustCompile(`(^|&)(user|password|passfile|application_name|options|role|ssl\w+)=[^&]*`)
)

// passwordSpillsOver reports a URL whose password has an @ or a / that is not escaped.
// The rest of the password would be taken for the host or the database, and be printed with them.
func passwordSpillsOver(url string) bool {
	rest, isURL := strings.CutPrefix(url, "postgres://")
	if !isURL {
		rest, isURL = strings.CutPrefix(url, "postgresql://")
	}
	if i := strings.IndexAny(rest, "@/"); i >= 0 && rest[i] == '@' {
		rest = rest[i+1:]
	}
	location, query, _ := strings.Cut(rest, "?")
	return isURL && strings.Contains(location+optionWithAt.ReplaceAllString(query, ""), "@")
}

func timeToTryEveryHost(cfg *pgx.ConnConfig) time.Duration {
	return max(time.Duration(countHosts(cfg))*cfg.ConnectTimeout*2, 10*time.Second)
}

// pingTimeout is how long an idle connection gets to show that it is still there.
const pingTimeout = 2 * time.Second

// newPool returns a pool that works through a transaction pooler too, and
// that recovers quickly when something has silently dropped its connections.
func newPool(cfg *pgxpool.Config, name string, size int32) (pool *pgxpool.Pool, err error) {
	cfg = cfg.Copy()
	cfg.MaxConns = size
	cfg.MinConns = 0
	cfg.MinIdleConns = 0
	cfg.ConnConfig.RuntimeParams["application_name"] = name
	cfg.BeforeConnect = withExecMode(cfg.BeforeConnect)
	cfg.ShouldPing = func(ctx context.Context, idle pgxpool.ShouldPingParams) bool {
		if idle.IdleDuration < time.Second {
			return false
		}
		limited, cancel := context.WithTimeout(ctx, pingTimeout)
		defer cancel()
		if idle.Conn.Ping(limited) == nil {
			return false
		}
		// The other idle ones have probably gone the same way. Closing the socket spares the wait for a goodbye.
		_ = idle.Conn.PgConn().Conn().Close()
		pool.Reset()
		return true // the pool's own ping fails at once, and it takes another
	}
	pool, err = pgxpool.NewWithConfig(context.Background(), cfg)
	return pool, err
}

// withExecMode adds to a BeforeConnect hook, so that connections name their statements only if there is no pooler.
func withExecMode(before func(context.Context, *pgx.ConnConfig) error) func(context.Context, *pgx.ConnConfig) error {
	var mode atomic.Int32 // a pgx.QueryExecMode, once known
	if before == nil {
		before = func(context.Context, *pgx.ConnConfig) error { return nil }
	}
	return func(ctx context.Context, cfg *pgx.ConnConfig) error {
		if mode.Load() == 0 {
			probe := cfg.Copy()
			if err := before(ctx, probe); err != nil {
				return err
			}
			found, err := findExecMode(ctx, probe)
			if err != nil {
				return err
			}
			mode.Store(int32(found))
		}
		err := before(ctx, cfg)
		cfg.DefaultQueryExecMode = pgx.QueryExecMode(mode.Load())
		return err
	}
}

func findExecMode(ctx context.Context, cfg *pgx.ConnConfig) (pgx.QueryExecMode, error) {
	ctx, cancel := context.WithTimeout(ctx, timeToTryEveryHost(cfg))
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	direct, err := isDirect(ctx, conn)
	if direct {
		return pgx.QueryExecModeCacheStatement, nil
	}
	return pgx.QueryExecModeCacheDescribe, err
}

// isDirect reports whether conn has a server session to itself. A pooler makes
// up the process id that it gives its clients.
func isDirect(ctx context.Context, conn *pgx.Conn) (direct bool, err error) {
	err = conn.QueryRow(ctx, `select pg_backend_pid() = $1::bigint`, pgx.QueryExecModeExec, int64(conn.PgConn().PID())).Scan(&direct)
	return direct, err
}
