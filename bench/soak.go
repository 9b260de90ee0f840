package main

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const fullSoak = 10 * time.Minute

var soakTime = fullSoak

const soakSamples = 15

// A sample is the rate since the one before, and the size of the ledger's tables and indexes.
type sample struct {
	Seconds float64 `json:"seconds"`
	Rate    float64 `json:"rate"`
	MB      float64 `json:"mb"`
}

// soak consumes at full rate while a publisher keeps the turn's jobs waiting.
// Ended casts are kept for a twentieth of its length.
func soak(ctx context.Context, t *turn) error {
	t.Retention = soakTime / 20
	if err := t.preload(ctx); err != nil {
		return err
	}
	var timeline []sample
	if err := t.while(ctx, t.consumer().serving(t.pipeline(0), &t.tally), func(ctx context.Context) (err error) {
		if timeline, err = t.feed(ctx); err != nil {
			return err
		}
		return await(ctx, t.jobs, t.tally.read)
	}); err != nil {
		return err
	}
	// Most rows have been pruned, which only happens to ended casts.
	if err := cmp.Or(t.expect(ctx, 0, "lateack.all_casts where state <> 'done'"), t.expectQueue(ctx, 0)); err != nil {
		return err
	}
	t.result.Timeline = timeline
	thirds := slices.Collect(slices.Chunk(timeline, soakSamples/3))
	for i, name := range []string{"middle third", "last third"} {
		var rate, size float64
		for _, s := range thirds[i+1] {
			rate, size = rate+s.Rate/(soakSamples/3), max(size, s.MB)
		}
		t.record("rate, "+name, rate, "jobs/s")
		t.record("size, "+name, size, "MB")
	}
	return nil
}

// feed tops the backlog up until the soak is over, and counts what it sends in t.jobs.
func (t *turn) feed(ctx context.Context) (timeline []sample, err error) {
	p, err := t.publisher()
	if err != nil {
		return nil, err
	}
	defer p.Close()
	if err := await(ctx, 1, t.tally.read); err != nil {
		return nil, err
	}
	backlog, batch := t.jobs, max(t.jobs/30, 1)
	began := time.Now()
	since, before := began, t.tally.read().Done
	for len(timeline) < soakSamples && err == nil {
		switch now, done := time.Now(), t.tally.read().Done; {
		case now.Sub(began) >= soakTime/soakSamples*time.Duration(len(timeline)+1):
			s := sample{Seconds: now.Sub(began).Round(100 * time.Millisecond).Seconds(), Rate: rounded(float64(done-before) / now.Sub(since).Seconds())}
			err = t.db.QueryRow(ctx, `select round(sum(pg_total_relation_size(oid)) / 1e6, 1) from pg_class
				where relnamespace = 'lateack'::regnamespace and relkind = 'r'`).Scan(&s.MB)
			timeline, since, before = append(timeline, s), now, done
			say("%s: at %.0f s: %s jobs/s, %s MB", t.label, s.Seconds, number(s.Rate), number(s.MB))
		case t.jobs-done <= backlog-batch:
			err = t.cast(ctx, p, t.jobs, t.jobs+batch)
			t.jobs += batch
		default:
			err = sleep(ctx, 20*time.Millisecond)
		}
	}
	return timeline, err
}
