package ledger

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// On Postgres 13, a cast that an application records while the ledger is being upgraded fails.
const oldestPostgres = 14

// errUnfit marks a reason why a consumer cannot work with this database, which waiting will not cure.
var errUnfit = errors.New("the database is not fit for a consumer")

// refusesToStart tells an error that a person has to mend from an outage.
func refusesToStart(err error) bool {
	if errors.Is(err, ErrNewerSchema) || errors.Is(err, errOtherVirtualHost) || errors.Is(err, errUnfit) {
		return true
	}
	class := sqlState(err)[:2]
	return class == "28" || class == "3D" || class == "42" || class == "0A" // login, no such database, rights and syntax, unsupported
}

// A server is what a Postgres says of itself.
type server struct {
	versionNumber       int
	version, encoding   string
	durable, autovacuum bool
	readOnly            bool
	replicasMayLag      bool
	role                string
}

func readServer(ctx context.Context, db querier) (s server, err error) {
	err = db.QueryRow(ctx, sql("read_server")).Scan(
		&s.versionNumber, &s.version, &s.encoding, &s.durable, &s.autovacuum, &s.readOnly, &s.replicasMayLag, &s.role)
	return s, err
}

// unsupported returns why no ledger can be kept on the server, or nil.
func (s server) unsupported() error {
	switch {
	case s.versionNumber < oldestPostgres*10000:
		return fmt.Errorf("%w: it is Postgres %s, and lateack needs %d or later", errUnfit, s.version, oldestPostgres)
	case s.encoding != "UTF8" && s.encoding != "SQL_ASCII": // the second keeps bytes as they are
		return fmt.Errorf("%w: its encoding is %s, which cannot hold every message; lateack needs UTF8", errUnfit, s.encoding)
	}
	return nil
}

// warnings lists the settings under which a promise does not hold.
func (s server) warnings() (warnings []string) {
	if !s.durable {
		warnings = append(warnings, "fsync or full_page_writes is off, so a crash of its machine can lose casts that were acknowledged")
	}
	if !s.autovacuum {
		warnings = append(warnings, "autovacuum is off, so the ledger will grow and slow down")
	}
	if s.replicasMayLag {
		warnings = append(warnings, "its replicas are not synchronous, so a failover can lose casts or run their stages again")
	}
	return warnings
}

func (s server) checkRights(ctx context.Context, db querier) error {
	rows, _ := db.Query(ctx, sql("find_missing_rights"))
	missing, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil || len(missing) == 0 {
		return err
	}
	return fmt.Errorf("%w: the role %s lacks %s", errUnfit, s.role, strings.Join(missing, "; "))
}

// checkServer is for a migrated ledger.
func (s *Session) checkServer(ctx context.Context) error {
	server, err := readServer(ctx, s.chores)
	if err != nil {
		return err
	}
	for _, warning := range server.warnings() {
		s.cfg.Logger.Warn("Postgres: " + warning)
	}
	return server.checkRights(ctx, s.chores)
}

// Check looks at the database as a starting consumer would, and changes nothing. It
// returns what the server is, what might go wrong, and why a consumer could not start.
func (l *Ledger) Check(ctx context.Context) (description string, warnings []string, err error) {
	conn, err := l.pool.Acquire(ctx)
	if err != nil {
		return "", nil, err
	}
	defer conn.Release()
	server, err := readServer(ctx, conn)
	if err != nil {
		return "", nil, err
	}
	description = fmt.Sprintf("Postgres %s, %s, as the role %s", server.version, server.encoding, server.role)
	warnings = server.warnings()
	direct, err := isDirect(ctx, conn.Conn())
	if err != nil {
		return description, warnings, err
	}
	if !direct {
		warnings = append(warnings, "it is behind a pooler, so a dead consumer's casts wait for its lease, and the outbox is polled")
	}
	if server.readOnly {
		return description, warnings, errors.New("it is read-only")
	}
	if err := server.unsupported(); err != nil {
		return description, warnings, err
	}
	return description, warnings, server.checkLedger(ctx, conn)
}

func (s server) checkLedger(ctx context.Context, db querier) error {
	lacking, _, err := lackingMigrations(ctx, db)
	if err != nil {
		return err
	}
	if len(lacking) == 0 {
		return s.checkRights(ctx, db)
	}
	var mayMigrate bool
	if err := db.QueryRow(ctx, sql("may_migrate")).Scan(&mayMigrate); err != nil || mayMigrate {
		return err
	}
	return fmt.Errorf("the ledger needs migrating, which the role %s may not do; run consumer migrate as the owner of the schema lateack", s.role)
}
