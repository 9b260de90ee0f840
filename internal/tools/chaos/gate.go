package main

import (
	"context"
	"sync"
)

// A gate keeps all of a cast's calls waiting until it is opened. Unlike a stall it
// also holds the calls after a takeover, so no fault lets the cast get past it.
type gate struct {
	reached chan struct{} // closed by the first call
	open    func()

	markReached func()
	opened      chan struct{}
}

func (s *service) gate(name string) *gate {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.markReached = sync.OnceFunc(func() { close(g.reached) })
	g.open = sync.OnceFunc(func() { close(g.opened) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gates[name] = g
	return g
}

// pass returns once the gate is open, or the caller has given up.
func (g *gate) pass(ctx context.Context) {
	g.markReached()
	select {
	case <-g.opened:
	case <-ctx.Done():
	}
}
