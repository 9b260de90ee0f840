package jq

import (
	"context"
	"errors"
	"fmt"
	"runtime/metrics"
	"time"
)

const (
	maxTime   = 5 * time.Second
	maxMemory = 256 << 20
	maxOutput = 64 << 20
	maxDepth  = 20_000 // twice what encoding/json reads

	tick = 10 * time.Millisecond
)

// ErrRunaway means that an expression was stopped at a limit.
var ErrRunaway = errors.New("the expression was stopped")

var (
	errTime   = fmt.Errorf("%w: it ran for over %v", ErrRunaway, maxTime)
	errMemory = fmt.Errorf("%w: it took over %d MiB of memory", ErrRunaway, maxMemory>>20)
	errOutput = fmt.Errorf("%w: it gave over %d MiB, or values nested over %d deep", ErrRunaway, maxOutput>>20, maxDepth)
)

// watch returns a context that ends when a run has gone on too long, or the heap
// has grown too much during it. A run shorter than a tick costs only a timer.
func watch(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := time.AfterFunc(tick, func() {
		// Go has no figure for one goroutine. Garbage alone can double the heap.
		ceiling := 2*heap() + maxMemory
		ticker := time.NewTicker(tick)
		defer ticker.Stop()
		// Ticks are counted, not the clock read, so that a paused process blames no expression.
		for range maxTime / tick {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			if heap() > ceiling {
				cancel(errMemory)
			}
		}
		cancel(errTime)
	})
	return ctx, func() { timer.Stop(); cancel(nil) }
}

func heap() uint64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// spend subtracts about the size of v as JSON, and stops once room is negative.
// A value that shares its parts can be far larger than the memory that it takes.
func spend(room int, v any, depth int) int {
	if depth > maxDepth {
		return -1
	}
	switch v := v.(type) {
	case string:
		room -= len(v)
	case []any:
		for _, item := range v {
			if room = spend(room, item, depth+1); room < 0 {
				break
			}
		}
	case map[string]any:
		for key, item := range v {
			if room = spend(room-len(key), item, depth+1); room < 0 {
				break
			}
		}
	}
	return room - 2
}
