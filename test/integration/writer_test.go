package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// onWrite has Postgres run some PL/pgSQL for each row of a cast that is written.
func (r *rig) onWrite(body string) {
	_, err := r.ledger.Migrate(r.t.Context())
	r.must(err)
	r.exec(`create function on_write() returns trigger language plpgsql as $$ begin ` + body + `; return new; end $$`)
	r.triggerOnUnfinishedWrites("on_write")
	r.triggerOnEndedWrites("on_write")
}

func TestCommitsAreDurableWhateverTheDatabaseDefaultsTo(t *testing.T) {
	r := newRig(t)
	r.exec(`create table writes (synchronous text);
		do $$ begin execute format('alter database %I set synchronous_commit = off', current_database()); end $$`)
	r.onWrite(`insert into writes values (current_setting('synchronous_commit'))`)
	r.consume(1, lateack.NewPipeline("m", stage("plain", succeed),
		anyStage{Name: "transactional", RunTx: func(context.Context, pgx.Tx, *anyCast) error { return nil }}))
	r.cast(lateack.Message{ID: "a"})
	r.await("a", ledger.Done)
	equal(t, "durable writes", r.number(`select count(*) from writes where synchronous = 'on'`), 3)
	equal(t, "other writes", r.number(`select count(*) from writes where synchronous <> 'on'`), 0)
}

func TestAStalledWriteHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	r.exec(`create table go_on ()`)
	r.onWrite(`while new.id = 'stalled' and not exists (select from go_on) loop perform pg_sleep(0.01); end loop`)
	cfg := r.config(2, lateack.NewPipeline("m", stage("only", succeed)))
	cfg.Lease = time.Hour // so that the write is never given up
	r.run(cfg)
	r.cast(lateack.Message{ID: "stalled"})
	testenv.Eventually(t, "the write to stall", func() bool {
		return r.number(`select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'`) == 1
	})
	r.cast(lateack.Message{ID: "other"})
	r.await("other", ledger.Done)
	r.exec(`insert into go_on default values`)
	r.await("stalled", ledger.Done)
}
