package integration_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lateack/lateack"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

// limited returns a pipeline of one stage.
func limited(method string, run func(context.Context, *anyCast) error, limits ...lateack.Limit) *lateack.Pipeline[any] {
	return lateack.NewPipeline(method, anyStage{Name: "call", Run: run, Limits: limits})
}

// perData gives each cast's data, which is a string, an allowance of its own.
var perData = lateack.Per(func(c *lateack.Cast[string]) (string, error) { return c.Data, nil })

// fleet starts consumers that log only errors.
func (r *rig) fleet(consumers, slots int, pipelines ...lateack.AnyPipeline) {
	r.t.Helper()
	cfg := r.config(slots, pipelines...)
	cfg.Logger = zaptest.NewLogger(r.t, zaptest.Level(zap.ErrorLevel))
	for range consumers {
		r.run(cfg)
	}
}

// limit returns how a limit stands, or the zero value if no consumer has had it.
func (r *rig) limit(name string) ledger.LimitStatus {
	r.t.Helper()
	all, err := r.ledger.Limits(r.t.Context())
	r.must(err)
	for _, limit := range all {
		if limit.Name == name {
			return limit
		}
	}
	return ledger.LimitStatus{}
}

func (r *rig) awaitLine(name string, running, waiting int) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprintf("%d casts to run and %d to wait at %s", running, waiting, name), func() bool {
		limit := r.limit(name)
		return limit.Running == running && limit.Waiting == waiting
	})
}

// awaitDone is awaitCount for thousands of casts.
func (r *rig) awaitDone(n int) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprint(n, " casts to be done"), func() bool {
		return r.number(`select count(*) from lateack.ended where state = 'done'`) == n
	})
}

// awaitNoLimitRows waits until the ledger has neither a place nor an allowance.
func (r *rig) awaitNoLimitRows() {
	r.t.Helper()
	testenv.Eventually(r.t, "the limits' rows to be gone", func() bool {
		return r.number(`select (select count(*) from lateack.places) + (select count(*) from lateack.allowances)`) == 0
	})
}

// recordGrantedStarts has the ledger note, in the table granted_starts, the time that it gives each try under a rate with no burst.
func (r *rig) recordGrantedStarts() {
	r.t.Helper()
	r.exec(`create table granted_starts (at timestamptz);
		create function record_start() returns trigger language plpgsql as $$ begin
			insert into public.granted_starts select new.next_at - spacing * n
			from lateack.limits, generate_series(1, new.starts - old.starts) n where name = new.name;
			return null;
		end $$;
		create trigger record_start after update on lateack.allowances for each row
		when (new.starts > old.starts) execute function record_start()`)
}

// startTimes collects when tries began.
type startTimes struct {
	mu    sync.Mutex
	times []time.Time
}

// add returns how many there have been.
func (s *startTimes) add() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.times = append(s.times, time.Now())
	return len(s.times)
}

func (s *startTimes) all() []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.times)
}

// busiestSecond returns the most of the sorted times that fall within any second.
func busiestSecond(times []time.Time) (most int) {
	first := 0
	for i, at := range times {
		for at.Sub(times[first]) >= time.Second {
			first++
		}
		most = max(most, i-first+1)
	}
	return most
}

// observeLogs collects the log of a consumer that has yet to start.
func observeLogs(cfg *lateack.Config) *observer.ObservedLogs {
	core, logs := observer.New(zap.InfoLevel)
	cfg.Logger = zap.New(zapcore.NewTee(cfg.Logger.Core(), core))
	return logs
}
