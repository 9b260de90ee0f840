package faultproxy

import (
	"net"
	"time"
)

// A link is one client's connection and ours to the server. Proxy.mu guards the
// fields that change.
type link struct {
	client, server net.Conn
	cut            bool
	forgotten      bool
	sprung         *trap // set once the server's answer is to be lost
}

func (p *Proxy) serve(l *link) {
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.cut(l)
	}()
	if !p.passable(l) {
		return
	}
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := net.DialTimeout("tcp", target, 10*time.Second)
	if err != nil {
		return
	}
	p.mu.Lock()
	l.server = server
	p.mu.Unlock()
	defer server.Close() // the link may have been cut during the dial
	if !p.passable(l) {
		return
	}

	requestsDone := make(chan struct{})
	go func() {
		defer close(requestsDone)
		p.pump(l, l.client, server, p.onRequest)
	}()
	p.pump(l, server, l.client, p.onAnswer)
	<-requestsDone
}

// pump copies one direction, showing each chunk to inspect first, and then
// passes on the close.
func (p *Proxy) pump(l *link, from, to net.Conn, inspect func(*link, []byte)) {
	defer to.Close()
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if !p.passable(l) || err != nil {
			return
		}
		inspect(l, buf[:n])
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

// passable waits out a black hole and reports whether the link is still whole.
func (p *Proxy) passable(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for (p.mode == blackHole || l.forgotten) && !l.cut {
		p.changed.Wait()
	}
	return !l.cut
}

// cut needs p.mu held.
func (p *Proxy) cut(l *link) {
	if l.cut {
		return
	}
	l.cut = true
	delete(p.links, l)
	reset(l.client)
	reset(l.server)
	if l.sprung != nil {
		close(l.sprung.lost)
	}
	p.changed.Broadcast()
}

func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // fails only if it is closed already
		tcp.Close()
	}
}
