// Package executor runs tasks in a fixed number of slots. It has no queue of its
// own: a task is running, or its caller still has it.
package executor

import (
	"context"
	"sync"
)

// Executor is a fixed number of slots. It is safe for concurrent use.
type Executor struct {
	slots   chan struct{} // one element for each worker started
	tasks   chan func()
	workers sync.WaitGroup
}

// New returns an executor with the given number of slots. It starts no goroutine.
func New(slots int) *Executor {
	return &Executor{slots: make(chan struct{}, slots), tasks: make(chan func())}
}

// Go waits for a free slot and starts task in it. If ctx ends first, the task
// does not run and Go returns the context's error.
func (e *Executor) Go(ctx context.Context, task func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case e.tasks <- task: // an idle worker's stack has already grown
		return nil
	default:
	}
	select {
	case e.tasks <- task:
	case e.slots <- struct{}{}:
		e.workers.Go(func() {
			task()
			for next := range e.tasks {
				next()
			}
		})
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// Drain waits for the running tasks. Call it once, after the last call of Go has returned.
func (e *Executor) Drain() {
	close(e.tasks)
	e.workers.Wait()
}
