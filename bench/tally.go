package main

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// progress is how far a drain has got. For every contender the clock runs from
// the start of the first job, so migrating and connecting are left out, until the
// last job is durably finished.
type progress struct {
	First, Last time.Time
	Done        int
}

func (p progress) rate() float64 { return float64(p.Done) / p.Last.Sub(p.First).Seconds() }

// plus combines the progress of two consumers of one queue.
func (p progress) plus(q progress) progress {
	if p.First.IsZero() || !q.First.IsZero() && q.First.Before(p.First) {
		p.First = q.First
	}
	if q.Last.After(p.Last) {
		p.Last = q.Last
	}
	p.Done += q.Done
	return p
}

// A tally is progress that many goroutines report to.
type tally struct {
	begun sync.Once
	mu    sync.Mutex
	p     progress
	// each, if set, is told the id of every finished job.
	each func(id string)
}

func (t *tally) begin() {
	t.begun.Do(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.p.First = time.Now()
	})
}

func (t *tally) finish(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.p.Last = time.Now()
	t.p.Done++
	if t.each != nil {
		t.each(id)
	}
}

func (t *tally) read() progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.p
}

const patience = time.Minute

// await returns once the jobs are done, and fails if they stop finishing.
func await(ctx context.Context, jobs int, read func() progress) error {
	for seen, at := 0, time.Now(); ; {
		switch done := read().Done; {
		case done >= jobs:
			return nil
		case done > seen:
			seen, at = done, time.Now()
		case time.Since(at) > patience:
			return fmt.Errorf("STUCK: %d of %d jobs finished, and none in the last %v", done, jobs, patience)
		}
		if err := sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
