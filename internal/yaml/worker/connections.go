package worker

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
)

// A connection is one that has said hello.
type connection struct {
	conn    net.Conn
	process *process
	hello   hello

	// These are guarded by the pool's mutex.
	tries   map[int64]*try
	leaving bool // it takes no more tries, and is closed after its last
}

// serve reads one connection until it or ctx ends. Unless that is harmless, it then ends the process.
func (p *process) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	lines := newReader(conn)
	h, err := lines.hello()
	if errors.Is(err, io.EOF) {
		return
	}
	if err != nil {
		p.end(ending{reason: err.Error(), crashed: true})
		return
	}
	c := &connection{conn: conn, process: p, hello: h, tries: map[int64]*try{}}
	p.sayHello.Do(func() { close(p.connected) })
	p.pool.add(c)
	err = p.readMessages(c, lines)

	wasIdle, othersLeft := p.pool.remove(c)
	switch {
	case !errors.Is(err, io.EOF):
		p.end(ending{reason: err.Error(), crashed: true})
	case wasIdle && othersLeft:
	case wasIdle && c.leaving:
		p.end(ending{reason: "it asked to leave", patience: p.pool.StopTimeout})
	default:
		// A try may go on without its connection, so only the process's death makes it safe to run again.
		p.end(ending{crashed: true, patience: exitFollowsClose})
	}
}

func (p *process) readMessages(c *connection, lines reader) error {
	for {
		m, err := lines.message()
		switch {
		case err != nil:
			return err
		case m.Type == "log":
			p.output.logText(m.Text, p.pool.tryOf(c, m.Try))
		case m.Type == "checkpoint":
			if !p.pool.tryOf(c, m.Try).offerCheckpoint(m.Answer) {
				return nonsense("a checkpoint of the try %d, which it does not have, or before the last was saved", m.Try)
			}
		case m.Type == "leave":
			p.pool.letLeave(c)
		case !p.pool.deliver(c, m.Answer):
			return nonsense("an answer to the try %d, which it does not have", m.Try)
		}
	}
}

func (p *Pool) add(c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.process.retired {
		_ = c.conn.Close()
		return
	}
	c.process.open++
	p.connections = append(p.connections, c)
	p.trouble = ""
	p.assignWaiting()
}

// remove reports whether the connection had no tries, and whether its process has others.
func (p *Pool) remove(c *connection) (wasIdle, othersLeft bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.connections = slices.DeleteFunc(p.connections, func(other *connection) bool { return other == c })
	c.process.open--
	return len(c.tries) == 0, c.process.open > 0
}

func (p *Pool) letLeave(c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dismiss(c)
}

// retire is for a process that is about to end.
func (p *Pool) retire(proc *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	proc.retired = true
	for _, c := range slices.Clone(p.connections) {
		if c.process == proc {
			p.dismiss(c)
		}
	}
}

// dismiss gives a connection no more tries. The mutex is held.
func (p *Pool) dismiss(c *connection) {
	c.leaving = true
	p.connections = slices.DeleteFunc(p.connections, func(other *connection) bool { return other == c })
	c.closeIfDone()
}

// closeIfDone tells a connection that is leaving that it has answered its last try. The pool's mutex is held.
func (c *connection) closeIfDone() {
	if c.leaving && len(c.tries) == 0 {
		_ = c.conn.Close()
	}
}

// tryOf returns nil if the connection has no such try.
func (p *Pool) tryOf(c *connection, number int64) *try {
	p.mu.Lock()
	defer p.mu.Unlock()
	return c.tries[number]
}

// assignWaiting gives each waiting try the least busy connection that can run it and has room. The mutex is held.
func (p *Pool) assignWaiting() {
	hasRoom := func(c *connection) bool { return len(c.tries) < c.hello.Concurrency }
	for i := 0; i < len(p.waiting) && slices.ContainsFunc(p.connections, hasRoom); {
		t := p.waiting[i]
		var best *connection
		for _, c := range p.connections {
			if hasRoom(c) && c.hello.serves(t.request.Queue, t.request.Function) && (best == nil || len(c.tries) < len(best.tries)) {
				best = c
			}
		}
		if best == nil {
			i++
			continue
		}
		best.tries[t.number] = t
		t.assigned <- best
		p.waiting = slices.Delete(p.waiting, i, i+1)
	}
}

// withdraw takes back a try that has not been sent, even if it has just been given a connection.
func (p *Pool) withdraw(t *try) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(other *try) bool { return other == t })
	select {
	case c := <-t.assigned:
		delete(c.tries, t.number)
		c.closeIfDone()
		p.assignWaiting()
	default:
	}
}

// deliver passes an answer to its try, and reports whether the connection had that.
func (p *Pool) deliver(c *connection, answer Answer) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := c.tries[answer.Try]
	if t == nil {
		return false
	}
	delete(c.tries, answer.Try)
	t.answered <- answer
	c.closeIfDone()
	p.assignWaiting()
	return true
}
