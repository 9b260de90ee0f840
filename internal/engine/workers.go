package engine

import (
	"context"
	"sync"
	"time"

	"github.com/lateack/lateack/internal/host"
	"github.com/lateack/lateack/internal/intake"
	"github.com/lateack/lateack/internal/outage"
)

// startWorkers starts the processes of every queue that has some.
func (e *Engine) startWorkers() (stop func(), err error) {
	var stops []func()
	stopAll := func() {
		var stopping sync.WaitGroup
		for _, stop := range stops {
			stopping.Go(stop)
		}
		stopping.Wait()
	}
	for _, q := range e.cfg.Queues {
		if q.Workers == nil {
			continue
		}
		stop, err := q.Workers.Start(e.cfg.Log)
		if err != nil {
			stopAll()
			return nil, err
		}
		stops = append(stops, stop)
	}
	return stopAll, nil
}

// followWorkers returns a chore that lets a pool take casts only while its stages have processes to run in.
func followWorkers(pool *intake.Pool, workers host.Processes) func(context.Context) {
	pool.SetBlocked(workers.Ready())
	return func(ctx context.Context) {
		for outage.Sleep(ctx, 50*time.Millisecond) {
			pool.SetBlocked(workers.Ready())
		}
	}
}
