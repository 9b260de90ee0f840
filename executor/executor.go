// Package executor runs tasks in a fixed number of slots. It has no queue of its
// own: a task is running, or its caller still has it.
package executor

import (
	"context"
	"runtime"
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
		e.workers.Go(func() { e.work(task) })
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// work runs a slot's tasks. The collector halves a stack that is less than a
// quarter used, as that of a waiting task is, and the next deep call grows it
// again. The floor stops that, which would take a fifth of a busy consumer's CPU.
func (e *Executor) work(first func()) {
	var floor [8 << 10]byte
	first()
	for next := range e.tasks {
		next()
	}
	runtime.KeepAlive(&floor)
}

// Drain waits for the running tasks. Call it once, after the last call of Go has returned.
func (e *Executor) Drain() {
	close(e.tasks)
	e.workers.Wait()
}
